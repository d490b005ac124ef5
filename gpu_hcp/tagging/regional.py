"""Runs the papers' scorers on a backbone's regions, which are k-means clusters of each photo's patches.

The regions are computed from patch codes, so such a model can be trained from an index, and applied to one, without
reading any photo.
"""

from dataclasses import dataclass, replace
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
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.boxes import Box, box_around
from gpu_hcp.tagging.everyday import SENSITIVE, everyday
from gpu_hcp.tagging.patch_codes import PatchCodec, Patches
from gpu_hcp.tagging.text_embeddings import everyday_embeddings
from gpu_hcp.tagging.zero_shot import ZeroShot

TILES, ROUNDS, AXES = 3, 6, 256
"""k-means starts from ``TILES`` tiles a side and runs ``ROUNDS`` iterations. Stored models depend on both.

``AXES`` is the number of principal components that are kept.
"""
SAMPLE_PHOTOS = 1000
_CPU_PHOTOS, _GPU_PHOTOS = 64, 1024
_ARRAYS = "mean", "region_mean", "axes"


class Blob(NamedTuple):
    """A cluster of similar regions in the training photos, with the box where it appears in one photo."""

    number: int
    name: str
    """The built-in word that is nearest to its centre."""
    box: Box


class Reason(NamedTuple):
    """The set of blobs that gave a tag its score, and that set's confidence or diverse density."""

    blobs: list[Blob]
    measure: float


def clustered(patches: Patches) -> tuple[Tensor, Tensor]:
    """Cluster each photo's patches into k regions by k-means. A region may be empty.

    Return the regions' mean patch embeddings [n, k, d], and which patches belong to each, bool [n, k, C].
    """
    vectors, coefficients, _ = patches
    # Distances between patches are computed in the code's low-rank space, through its Gram matrix.
    gram, grid = vectors @ vectors.mT, round(coefficients.shape[1] ** 0.5)
    mapped, tiles = coefficients @ gram, torch.arange(grid, device=coefficients.device) * TILES // grid
    nearest = (TILES * tiles[:, None] + tiles).flatten().expand(len(coefficients), 1, -1)
    for _ in range(ROUNDS):
        members = nearest == torch.arange(TILES**2, device=coefficients.device)[:, None]
        sizes = members.sum(2, keepdim=True)
        centres = members.float() @ coefficients / sizes.clamp(min=1)
        distances = (centres @ gram * centres).sum(2, keepdim=True) - 2 * centres @ mapped.mT
        nearest = distances.masked_fill(sizes == 0, torch.inf).argmin(1, keepdim=True)
    return centres @ vectors, members


@dataclass(frozen=True, eq=False)
class Projection:
    """Projects the embeddings of whole photos and of their regions onto shared principal axes.

    The two lie in different parts of the embedding space, so each is centred on its own mean.
    """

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
        """Turn embeddings and patch codes into features [n, 1 + k, axes]: the whole photo, then its regions."""
        whole = torch.as_tensor(features.whole)
        step = _CPU_PHOTOS if self.mean.is_cpu else _GPU_PHOTOS
        parts = (_regions(self.names.coding, codes) for codes in torch.as_tensor(features.codes).split(step))
        values, used = map(torch.cat, zip(*((self.of_regions(regions), used) for regions, used in parts), strict=True))
        first = F.normalize((whole - self.mean) @ self.axes)
        return Features(torch.cat([first[:, None], values], 1), F.pad(used, (1, 0), value=True))

    def of_regions(self, regions: Tensor) -> Tensor:
        """Project region embeddings [..., d] to unit vectors [..., axes]."""
        return F.normalize((regions - self.region_mean) @ self.axes, dim=-1)


class BlobNames:
    """Names each blob after the default tag that is nearest to its centre."""

    def __init__(self, projection: Projection, backbone: Backbone) -> None:
        texts, words = everyday_embeddings(backbone).astype(np.float32), everyday().concepts
        allowed = [row for row, word in enumerate(words) if word not in SENSITIVE]
        self._words = [words[row] for row in allowed]
        self._projected = (texts - texts.mean(0))[allowed] @ on_host(projection.axes)

    def __call__(self, centre: np.ndarray) -> str:
        return self._words[int((self._projected @ centre).argmax())]


class OnRegions(NamedTuple):
    """Stands in for the scorer class ``kind``, and trains or loads it on projected regions."""

    kind: type[Scorer]

    def prepared(self, examples: Examples, options: Options) -> Examples:
        """Fit the projection, and apply it to the examples and their boxes."""
        projection = Projection.fit(ZeroShot.fit(examples, options).first_stage(), examples.features, options.seed)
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
    """One of the papers' scorers, ``inner``, with the projection that makes its features."""

    projection: Projection
    inner: Any

    @property
    def names(self) -> ZeroShot:
        return self.projection.names

    def state(self) -> Tree:
        arrays = {name: on_host(getattr(self.projection, name)) for name in _ARRAYS}
        return arrays | {"names": self.names.state(), "on_regions": self.inner.state()}

    def score(self, features: Features) -> Tensor:
        """Return scores [n, V]. Features without patch codes come from training, and are already projected."""
        return self.inner.score(features if features.codes is None else self.projection(features))

    def heat(self, patches: Patches, concepts: list[int]) -> np.ndarray:
        return self.names.heat(patches, concepts)

    def reasons(
        self, embedding: np.ndarray, code: np.ndarray, concepts: list[int], size: tuple[int, int], name_of: BlobNames
    ) -> list[Reason]:
        """Explain the scores of ``concepts`` in one photo of that width and height. Only Apriori scorers can."""
        whole, codes = (torch.tensor(part[None], device=self.projection.mean.device) for part in (embedding, code))
        assert self.names.coding is not None
        _, in_regions = clustered(self.names.coding.decode(codes))
        members = on_host(F.pad(in_regions[0], (0, 0, 1, 0), value=True))  # The first slot is the whole photo.
        slots, centres, matches = self.inner.matches(self.projection(Features.of_whole(whole.float(), codes)), concepts)

        def blob(number: int) -> Blob:
            box = box_around(members[slots == number].any(0), size)
            return Blob(number, name_of(centres[number]), box)

        return [Reason(list(map(blob, blobs)), measure) for blobs, measure in matches]


def _regions(coding: PatchCodec | None, codes: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the regions' mean embeddings [n, k, d], and which regions are not empty, bool [n, k]."""
    assert coding is not None
    regions, members = clustered(coding.decode(codes))
    return regions, members.any(2)
