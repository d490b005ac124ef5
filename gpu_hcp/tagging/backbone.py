"""Embeddings from a pretrained network, of the whole photo and of its cells, in one forward pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from gpu_hcp.backbones.runtime_choice import ChosenRuntime
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.arrays import Array, DeviceCopies, beside, cast, in_parts, library, on_host
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.names import REGIONS
from gpu_hcp.tagging.patch_codes import CodeBasis, PatchCodec

if TYPE_CHECKING:
    from gpu_hcp.features.regions.pictures import Pictures, Regions


class Backbone:
    """The network loads when it is first needed, and on a CPU nothing here imports torch."""

    def __init__(self, spec: ModelSpec, device: str) -> None:
        self.spec, self.device = spec, device
        self.runtime = ChosenRuntime(spec, device)
        self._aim: DeviceCopies | None = None

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        return cls(ModelSpec.from_state(tree), device)

    def state(self) -> Tree:
        return self.spec.state() | {"regional": False}

    @property
    def side(self) -> int:
        return self.spec.input_side

    def coding(self, width: int, regions: int = REGIONS) -> PatchCodec:
        return PatchCodec(self.spec.grid**2, width).keeping(regions)

    def fit_code_basis(self, background: np.ndarray) -> None:
        """Codes are to keep what the text embeddings ``background`` tell apart. It comes before ``encode``."""
        self._background, self._aim = background, None

    def encode(self, patches: Array, regions: int = REGIONS) -> Array:
        """The codes, uint8 [n, bytes], of ``patches`` [n, C, d]."""
        self._aim = self._aim or DeviceCopies(*CodeBasis.at(self._background))
        coding, aim = self.coding(patches.shape[2], regions), CodeBasis(*self._aim.beside(patches))
        size = 4 if isinstance(patches, np.ndarray) else len(patches)
        return in_parts(lambda rows: coding.encode(patches[rows], aim), patches, size)

    def extract(self, pictures: "Pictures", marked: "Regions | None" = None) -> tuple[Features, Array]:
        """For training, which keeps what an index would, and the mean cell of each box."""
        pixels = pictures.pixels
        whole, patches = self.runtime.encode_image(on_host(pixels) if pixels.is_cpu else pixels)
        whole, codes = cast(cast(whole, "float16"), "float32"), None if patches is None else self.encode(patches)
        if pixels.is_cpu:
            whole, codes = beside(whole, pixels), None if codes is None else beside(codes, pixels)
        if patches is None or not marked:
            return Features.of_whole(whole, codes), whole[:0]
        return Features.of_whole(whole, codes), self.box_means(library(pixels).as_tensor(patches), marked)

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        """float32 [n, d], of length 1. A UsageError if the backbone does not read text."""
        return self.runtime.encode_text(texts)

    def box_means(self, patches: Array, marked: "Regions") -> Array:
        """[b, d], with each cell weighed by how much of it the box covers."""
        xp, grid = library(patches), self.spec.grid
        starts = xp.arange(grid, device=patches.device)
        near, far = (marked.boxes[..., None] * grid / self.side).split(2, 1)
        across, down = (xp.minimum(far, starts + 1) - xp.maximum(near, starts)).clamp(min=0).unbind(1)
        covered = (down[:, :, None] * across[:, None]).flatten(1)
        covered /= covered.sum(1, keepdim=True)
        return xp.cat([covered[marked.owner == photo] @ patches[photo] for photo in range(len(patches))])
