"""The feature extractor that embeds each photo and its patches with a pretrained network, in one forward pass."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Self

import numpy as np

from gpu_hcp.backbones.runtime_choice import ChosenRuntime
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.arrays import Array, DeviceCopies, beside, cast, in_parts, library, on_host
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.kernels import device_for_stage
from gpu_hcp.core.stages import Stage
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.names import REGIONS
from gpu_hcp.tagging.patch_codes import CodeBasis, PatchCodec

if TYPE_CHECKING:
    from gpu_hcp.features.regions.pictures import Pictures, Regions

_CPU_CODES = 4
"""How many photos' codes a CPU thread makes at once. Their arrays then fit its cache."""


class Backbone:
    """A pretrained image and text encoder, used as a feature extractor.

    The network loads when it is first needed, and on a CPU nothing here imports torch.
    """

    def __init__(self, spec: ModelSpec, device: str) -> None:
        self.spec, self.device = spec, device
        self.runtime = ChosenRuntime(spec, device)
        self._basis: DeviceCopies | None = None

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        return cls(ModelSpec.from_state(tree), device)

    def state(self) -> Tree:
        return self.spec.state() | {"regional": False}

    @property
    def side(self) -> int:
        """The width and height of the network's input, in pixels."""
        return self.spec.input_side

    def coding(self, width: int, regions: int = REGIONS) -> PatchCodec:
        """Return the codec for this backbone's patch grid, with at most ``regions`` region embeddings."""
        return PatchCodec(self.spec.grid**2, width).keeping(regions)

    def fit_code_basis(self, background: np.ndarray) -> None:
        """Set the text embeddings [t, d] whose logits patch codes should preserve. Call it before ``encode``."""
        self._background, self._basis = background, None

    def encode(self, patches: Array, regions: int = REGIONS) -> Array:
        """Compress patch embeddings [n, C, d] into patch codes, uint8 [n, bytes]."""
        self._basis = self._basis or DeviceCopies(*CodeBasis.at(self._background))
        coding, basis = self.coding(patches.shape[2], regions), CodeBasis(*self._basis.beside(patches))
        if isinstance(patches, np.ndarray):
            return in_parts(lambda rows: coding.encode(patches[rows], basis), patches, _CPU_CODES)
        if device_for_stage(Stage.SMALL_MATRICES, self.device) == "cpu":
            return coding.encode(patches, basis)
        return coding.encode(patches, basis, import_module("gpu_hcp_kernels.small_matrices.cuda"))

    def extract(self, pictures: "Pictures", marked: "Regions | None" = None) -> tuple[Features, Array]:
        """Return the features for training, and the mean patch embedding [b, d] of each ``marked`` box.

        The features are what an index would store: embeddings rounded to float16, and patch codes.
        """
        pixels = pictures.pixels
        whole, patches = self.runtime.encode_image(on_host(pixels) if pixels.is_cpu else pixels)
        whole = cast(cast(whole, "float16"), "float32")
        codes = None if patches is None else self.encode(patches)
        if pixels.is_cpu:
            whole, codes = beside(whole, pixels), None if codes is None else beside(codes, pixels)
        if patches is None or not marked:
            return Features.of_whole(whole, codes), whole[:0]
        return Features.of_whole(whole, codes), self.box_means(library(pixels).as_tensor(patches).float(), marked)

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit-length embeddings, float32 [n, d]. Raise UsageError if the backbone has no text encoder."""
        return self.runtime.encode_text(texts)

    def box_means(self, patches: Array, marked: "Regions") -> Array:
        """Return the mean [b, d] of ``patches`` [n, C, d] in each box, weighted by each patch's overlap with it."""
        xp, grid = library(patches), self.spec.grid
        starts = xp.arange(grid, device=patches.device)
        top_left, bottom_right = (marked.boxes[..., None] * grid / self.side).split(2, 1)
        lengths = xp.minimum(bottom_right, starts + 1) - xp.maximum(top_left, starts)
        overlap_x, overlap_y = lengths.clamp(min=0).unbind(1)
        overlap = (overlap_y[:, :, None] * overlap_x[:, None]).flatten(1)
        overlap /= overlap.sum(1, keepdim=True)
        return xp.cat([overlap[marked.owner == photo] @ patches[photo] for photo in range(len(patches))])
