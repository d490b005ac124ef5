"""The five features of Feng and Bhanu's section 4.2, each projected onto its principal axes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Features, Sample
from gpu_hcp.features.kmeans import kmeans
from gpu_hcp.features.names import classic_parts
from gpu_hcp.features.pca import principal_axes, project
from gpu_hcp.features.regions.meanshift import salient_regions
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.papers.feng_bhanu.features.gist import gist
from gpu_hcp.papers.feng_bhanu.features.phog import phog, phog360
from gpu_hcp.papers.feng_bhanu.features.self_similarity import self_similarity
from gpu_hcp.papers.feng_bhanu.features.sift import sift
from gpu_hcp.papers.feng_bhanu.features.words import BagOfWords
from gpu_hcp_kernels.planes import SIDE

DIRECT: dict[str, Callable[[Pictures, Regions], Tensor]] = {"gist": gist, "phog": phog, "phog360": phog360}
BAGS = {"self-similarity": BagOfWords(self_similarity, 300, 3), "sift": BagOfWords(sift, 1000, 1)}

CODEBOOK_PHOTOS = 400
CODEBOOK_POINTS = 60_000
PROJECTION_PHOTOS = 800
AXES = 64
"""The number of principal axes that are kept for each feature."""


@dataclass(eq=False)
class Classic:
    """The extractor of the classic features.

    ``parts`` holds each feature's PCA ``mean`` and ``axes``, and its ``codebook`` if it is a bag of words.
    """

    side: ClassVar[int] = SIDE
    parts: dict[str, dict[str, Tensor]]
    regional: bool

    @classmethod
    def fit(cls, name: str, sample: Sample, regional: bool, device: str, seed: int) -> Self:
        """Fit the codebooks, and then the projections, of the features that ``name`` lists."""
        fitted = cls({part: {} for part in classic_parts(name)}, regional)
        generator = torch.Generator().manual_seed(seed)
        fitted._fit_codebooks(sample, generator, seed)
        rows: dict[str, list[Tensor]] = {part: [] for part in fitted.parts}
        for pictures in sample(SIDE, PROJECTION_PHOTOS):
            regions, used = fitted.regions(pictures)
            for part, batches in rows.items():
                batches.append(fitted.raw(part, pictures, regions)[used.flatten()])
        for part, fields in fitted.parts.items():
            fields["mean"], fields["axes"] = principal_axes(torch.cat(rows.pop(part)), AXES, generator)
        return fitted

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        parts = {
            part: {field: torch.from_numpy(array).to(device) for field, array in tree[part].items()}
            for part in tree["parts"]
        }
        return cls(parts, tree["regional"])

    def state(self) -> Tree:
        arrays = {
            part: {field: tensor.cpu().numpy() for field, tensor in fields.items()}
            for part, fields in self.parts.items()
        }
        return {"parts": list(self.parts), "regional": self.regional, **arrays}

    def extract(self, pictures: Pictures, marked: Regions | None = None) -> tuple[Features, Tensor]:
        """Return unit-length features of the regions and the ``marked`` boxes, whose parts have equal norms."""
        regions, used = self.regions(pictures)
        if marked is not None:
            regions += marked
        blocks = [
            project(self.raw(part, pictures, regions), fields["mean"], fields["axes"], pictures.fused)
            for part, fields in self.parts.items()
        ]
        values = torch.cat([F.normalize(block, eps=1e-6) / len(blocks) ** 0.5 for block in blocks], 1)
        return Features(values[: used.numel()].unflatten(0, used.shape), used), values[used.numel() :]

    def regions(self, pictures: Pictures) -> tuple[Regions, Tensor]:
        """Return the regions to describe, and bool [n, slots] that marks the real ones."""
        if self.regional:
            return salient_regions(pictures)
        owner = torch.arange(len(pictures), device=pictures.pixels.device)
        boxes = F.pad(owner.new_zeros(len(owner), 2), (0, 2), value=SIDE)
        return Regions(boxes, owner), owner[:, None] >= 0

    def raw(self, part: str, pictures: Pictures, regions: Regions) -> Tensor:
        """Return one feature of each region before projection, with the paper's full number of dimensions."""
        if part in DIRECT:
            return DIRECT[part](pictures, regions)
        return BAGS[part].pool(pictures, regions, self.parts[part]["codebook"])

    def _fit_codebooks(self, sample: Sample, generator: torch.Generator, seed: int) -> None:
        descriptors: dict[str, list[Tensor]] = {part: [] for part in self.parts if part in BAGS}
        if not descriptors:
            return
        for pictures in sample(SIDE, CODEBOOK_PHOTOS):
            for part, batches in descriptors.items():
                batches.append(BAGS[part].describe(pictures).real())
        for part, batches in descriptors.items():
            points = torch.cat(batches)
            chosen = torch.randperm(len(points), generator=generator)[:CODEBOOK_POINTS]
            self.parts[part]["codebook"] = kmeans(points[chosen], BAGS[part].words, seed)
