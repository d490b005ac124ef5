"""The stages that can run on a GPU. Each must pass a self-check on a GPU before it is used there."""

import os
from enum import StrEnum

from gpu_hcp.core.errors import UsageError


class Stage(StrEnum):
    """A unit of the self-check. Its value is the name that users see."""

    COPYING = "copying"
    DECODING = "decoding"
    RESIZING = "resizing"
    LAYER_NORMS = "layer norms"
    """The CuPy kernel that fuses SigLIP's layer norms with the additions of biases."""
    BACKBONES = "backbones"
    PRESETS = "presets"
    """The int8 OpenVINO runtime, which runs only on a CPU."""
    REGIONS = "regions"
    SMALL_MATRICES = "small matrices"
    """The CuPy kernels that save the patch code most of its launches."""
    SKETCHES = "sketches"
    PIXEL_STATISTICS = "pixel statistics"
    PATCH_EVIDENCE = "patch evidence"
    """The CuPy kernels that reduce each word's probabilities over a photo's patches."""
    SCORERS = "scorers"
    CONTEXT = "context"
    GRAPHS = "graphs"
    GREY_PLANES = "grey planes"
    MEAN_SHIFT = "mean shift"
    EDGES = "edges"
    GIST_CROPS = "GIST crops"
    GIST_FILTERS = "GIST filters"
    SELF_SIMILARITY = "self-similarity"
    SIFT = "SIFT"
    VISUAL_WORDS = "visual words"
    POOLING = "pooling"
    EXEMPLAR_TRAINING = "exemplar training"
    SUPPORT_COUNTING = "support counting"
    EMD = "EMD"
    SINKHORN = "Sinkhorn"
    SEARCH = "search"


IMAGE_KERNELS = {
    "planes": Stage.GREY_PLANES,
    "meanshift": Stage.MEAN_SHIFT,
    "canny": Stage.EDGES,
    "gist": Stage.GIST_CROPS,
    "selfsim": Stage.SELF_SIMILARITY,
    "sift": Stage.SIFT,
    "pooling": Stage.POOLING,
}
"""The stages of CuPy kernels, by kernel package. Without CuPy, a GPU runs their reference implementations in torch."""
NUMBA_KERNELS = {
    "support": Stage.SUPPORT_COUNTING,
    "emd": Stage.EMD,
    "sinkhorn": Stage.SINKHORN,
    "bounds": Stage.SEARCH,
}
"""The stages of numba kernels, by kernel package."""
GPU_DECODING = Stage.DECODING, Stage.RESIZING
FUSED_KERNELS = {
    Stage.LAYER_NORMS: "the backbone runs on torch alone",
    Stage.SMALL_MATRICES: "patch codes are made by torch alone",
    Stage.PATCH_EVIDENCE: "patches are scored by torch alone",
}
"""The CuPy kernels that speed up a model with a backbone."""
OPTIMISATIONS = {Stage.GRAPHS: "kernels are launched one by one", **FUSED_KERNELS}
"""Stages without which the same work still runs on the GPU, each with what happens instead."""
VITAL = (
    Stage.COPYING,
    Stage.REGIONS,
    Stage.SKETCHES,
    Stage.PIXEL_STATISTICS,
    Stage.SCORERS,
    Stage.CONTEXT,
    Stage.GIST_FILTERS,
    Stage.VISUAL_WORDS,
)
"""Stages in plain torch. If a GPU fails one of them, the whole model runs on the CPU."""


def may_gpu_decode() -> bool:
    """Return whether ``GPU_HCP_DECODE`` lets a GPU decode JPEG files."""
    if (name := os.environ.get("GPU_HCP_DECODE") or "auto") not in ("auto", "cores", "card"):
        raise UsageError(f"GPU_HCP_DECODE is {name!r}: use auto, cores, card")
    return name != "cores"


def stages_of_a_model(has_backbone: bool, has_image_kernels: bool) -> list[Stage]:
    """Return the stages that tagging with a model goes through."""
    stages = [Stage.COPYING]
    if may_gpu_decode():
        stages += GPU_DECODING
    if has_backbone:
        stages += [*FUSED_KERNELS, Stage.BACKBONES, Stage.REGIONS]
    if has_image_kernels:
        stages += [*IMAGE_KERNELS.values(), Stage.GIST_FILTERS, Stage.VISUAL_WORDS]
    return [*stages, Stage.SKETCHES, Stage.PIXEL_STATISTICS, Stage.SCORERS, Stage.CONTEXT, Stage.GRAPHS]
