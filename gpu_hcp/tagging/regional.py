"""Gives the papers' scorers a backbone's own regions: each photo's cells, clustered, from its code.

So such a model is trained from an index and applied to one with no photo read.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.arrays import on_host
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.pca import principal_axes
from gpu_hcp.features.scorer import Examples, Options, Scorer
from gpu_hcp.tagging.boxes import Box, box_around
from gpu_hcp.tagging.lexicon import Names, everyday_names
from gpu_hcp.tagging.patch_codes import PatchCodec, Patches
from gpu_hcp.tagging.zero_shot import ZeroShot

TILES, ROUNDS, AXES = 3, 6, 256
"""k-means starts from so many tiles a side, and takes so many rounds. Stored models depend on both."""
SAMPLE_PHOTOS = 1000
_CPU_PHOTOS, _GPU_PHOTOS = 64, 1024
_ARRAYS = "mean", "region_mean", "axes"


class Blob(NamedTuple):
    number: int
    name: str
    """The built-in word that is nearest to its centre."""
    box: Box


class Reason(NamedTuple):
    """The blobset that gave a tag its score, and its confidence or diverse density."""

    blobs: list[Blob]
    measure: float


def clustered(patches: Patches) -> tuple[Tensor, Tensor]:
    """The regions' mean cells [n, k, d], and their members, bool [n, k, C]. A region may be empty."""
    vectors, shares, _ = patches
    # Distances between cells are found in the code's few dimensions.
    gram, grid = vectors @ vectors.mT, round(shares.shape[1] ** 0.5)
    mapped, tiles = shares @ gram, torch.arange(grid, device=shares.device) * TILES // grid
    nearest = (TILES * tiles[:, None] + tiles).flatten().expand(len(shares), 1, -1)
    for _ in range(ROUNDS):
        members = nearest == torch.arange(TILES**2, device=shares.device)[:, None]
        sizes = members.sum(2, keepdim=True)
        centres = members.float() @ shares / sizes.clamp(min=1)
        distances = (centres @ gram * centres).sum(2, keepdim=True) - 2 * centres @ mapped.mT
        nearest = distances.masked_fill(sizes == 0, torch.inf).argmin(1, keepdim=True)
    return centres @ vectors, members


@dataclass(frozen=True, eq=False)
class Projection:
    """Whole photos and regions lie apart, so each kind has its own centre."""

    names: ZeroShot
    mean: Tensor
    region_mean: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, names: ZeroShot, features: Features, seed: int) -> "Projection":
        sample = features[:: -(-len(features) // SAMPLE_PHOTOS)]
        regions, used = _regions(names.coding, sample.codes)
        mean, region_mean = sample.whole.mean(0), regions[used].mean(0)
        rows = F.normalize(torch.cat([sample.whole - mean, regions[used] - region_mean]))
        return cls(names, mean, region_mean, principal_axes(rows, AXES, torch.Generator().manual_seed(seed))[1])

    def __call__(self, features: Features) -> Features:
        whole, step = torch.as_tensor(features.whole), _CPU_PHOTOS if self.mean.is_cpu else _GPU_PHOTOS
        parts = (_regions(self.names.coding, codes) for codes in torch.as_tensor(features.codes).split(step))
        values, used = map(torch.cat, zip(*((self.of_regions(regions), used) for regions, used in parts), strict=True))
        first = F.normalize((whole - self.mean) @ self.axes)
        return Features(torch.cat([first[:, None], values], 1), F.pad(used, (1, 0), value=True))

    def of_regions(self, regions: Tensor) -> Tensor:
        return F.normalize((regions - self.region_mean) @ self.axes, dim=-1)

    def name_of(self, centre: np.ndarray) -> str:
        """The built-in word that is nearest to a projected point."""
        words, along = self._words
        nearest = int((along @ centre).argmax())
        return words[nearest][0] if nearest < len(words) else ""

    @cached_property
    def _words(self) -> tuple[list[Names], np.ndarray]:
        texts = self.names.lexicon.texts[: self.names.lexicon.background].astype(np.float32)
        return everyday_names(), (texts - texts.mean(0)) @ on_host(self.axes)


class OnRegions(NamedTuple):
    """In the place of the scorer's class ``kind``."""

    kind: type[Scorer]

    def prepared(self, examples: Examples, options: Options) -> Examples:
        projection = Projection.fit(ZeroShot.fit(examples, options), examples.features, options.seed)
        boxes = examples.boxes._replace(values=projection.of_regions(examples.boxes.values))
        return replace(examples, features=projection(examples.features), boxes=boxes, names=projection)

    def fit(self, examples: Examples, options: Options) -> "RegionScorer":
        assert isinstance(examples.names, Projection)
        return RegionScorer(examples.names, self.kind.fit(examples, options))

    def from_state(self, tree: Tree, device: str) -> "RegionScorer":
        names: Any = ZeroShot.from_state(tree["names"], device)
        parts = (torch.from_numpy(tree[name]).to(device) for name in _ARRAYS)
        return RegionScorer(Projection(names, *parts), self.kind.from_state(tree["on_regions"], device))


class RegionScorer(NamedTuple):
    projection: Projection
    inner: Any

    @property
    def names(self) -> ZeroShot:
        return self.projection.names

    def state(self) -> Tree:
        arrays = {name: on_host(getattr(self.projection, name)) for name in _ARRAYS}
        return arrays | {"names": self.names.state(), "on_regions": self.inner.state()}

    def score(self, features: Features) -> Tensor:
        """Training's features are projected already, and have no codes."""
        return self.inner.score(features if features.codes is None else self.projection(features))

    def heat(self, patches: Patches, concepts: list[int]) -> np.ndarray:
        return self.names.heat(patches, concepts)

    def reasons(
        self, embedding: np.ndarray, code: np.ndarray, concepts: list[int], size: tuple[int, int]
    ) -> list[Reason]:
        """For one photo, and a scorer of blobsets."""
        whole, codes = (torch.tensor(part[None], device=self.projection.mean.device) for part in (embedding, code))
        assert self.names.coding is not None
        members = on_host(F.pad(clustered(self.names.coding.decode(codes))[1][0], (0, 0, 1, 0), value=True))
        slots, centres, found = self.inner.matches(self.projection(Features.of_whole(whole.float(), codes)), concepts)

        def blob(number: int) -> Blob:
            box = box_around(members[slots == number].any(0), size)
            return Blob(number, self.projection.name_of(centres[number]), box)

        return [Reason(list(map(blob, blobs)), measure) for blobs, measure in found]


def _regions(coding: PatchCodec | None, codes: Tensor | None) -> tuple[Tensor, Tensor]:
    assert coding is not None
    regions, members = clustered(coding.decode(codes))
    return regions, members.any(2)
