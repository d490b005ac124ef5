"""The stages that can run on a GPU, each of which is checked before a card is trusted with it."""

from enum import StrEnum


class Stage(StrEnum):
    COPYING = "copying"
    DECODING = "decoding"
    RESIZING = "resizing"
    BACKBONES = "backbones"
    PRESETS = "presets"
    """The tuned runtime, which only a CPU has."""
    REGIONS = "regions"
    SKETCHES = "sketches"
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
"""By their packages. They are CuPy's, and have twins in torch for a card without it."""
NUMBA_KERNELS = {
    "support": Stage.SUPPORT_COUNTING,
    "emd": Stage.EMD,
    "sinkhorn": Stage.SINKHORN,
    "bounds": Stage.SEARCH,
}
GPU_DECODING = Stage.DECODING, Stage.RESIZING
VITAL = (
    Stage.COPYING,
    Stage.REGIONS,
    Stage.SKETCHES,
    Stage.SCORERS,
    Stage.CONTEXT,
    Stage.GIST_FILTERS,
    Stage.VISUAL_WORDS,
)
"""These are plain torch. A card that gets one wrong is given no part of a model."""


def stages_of_a_model(has_backbone: bool, has_image_kernels: bool) -> list[Stage]:
    image = *IMAGE_KERNELS.values(), Stage.GIST_FILTERS, Stage.VISUAL_WORDS
    own = *(Stage.BACKBONES, Stage.REGIONS) * has_backbone, *image * has_image_kernels
    return [Stage.COPYING, *GPU_DECODING, *own, Stage.SKETCHES, Stage.SCORERS, Stage.CONTEXT, Stage.GRAPHS]
