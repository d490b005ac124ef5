"""Tan and Ngo's annotation: a word's score is that of its best frequent blobset in the photo.

In the paper's terms, a word is a concept, a blob is a k-means cluster of region features, and a blobset is a set of
blobs. A blobset's level is its size.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.kmeans import kmeans, nearest_centres
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.papers.tan_ngo.apriori_matching import Matcher

BLOBS = 500
REGIONS_PER_BLOB = 10
"""A small training set gets fewer blobs, because otherwise no two photos would share one."""
KMEANS_POINTS = 200_000
MAX_LEVEL = 5
MIN_COUNT = 2
MIN_SUPPORT_PER_MILLE = 15
"""A blobset is frequent if it occurs in at least this many per thousand of a word's photos."""


class Apriori(ABC):
    """A scorer that matches mined blobsets. Subclasses define the measure that ranks them.

    The state holds ``blobsets`` [m, MAX_LEVEL], and the ``word`` [m] and ``measure`` [m] of each.
    """

    def __init__(self, tree: Tree, device: str) -> None:
        self._tree = tree
        self._centres = torch.from_numpy(tree["centres"]).to(device) if "centres" in tree else None
        # Diverse densities can be 1e-9. The fourth root keeps them distinct in float32 when the level is added.
        values = tree["measure"] ** 0.25
        if tree["levels"]:
            values = (blobset_levels(tree["blobsets"]) - 1 + values) / MAX_LEVEL
        self._values = values
        self._matcher = Matcher(tree["blobsets"], tree["word"], values, tree["words"], device)

    @staticmethod
    @abstractmethod
    def measure(positive: np.ndarray, overall: np.ndarray, positives: np.ndarray, pictures: int) -> np.ndarray:
        """Return the measure of each blobset.

        A blobset occurs in ``positive`` of the ``positives`` photos that have its word, and in ``overall`` of all the
        ``pictures``.
        """

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        from gpu_hcp.core.itemsets import mine_words  # Scoring needs no mining kernel.

        device = str(examples.truth.device)
        centres = None if examples.extractor is None else _cluster(examples.features, options.seed)
        blobs, truth = _blobs(examples.features, centres).cpu().numpy(), examples.truth.cpu().numpy()
        positives = truth.sum(0)
        min_counts = np.maximum(MIN_COUNT, -(-MIN_SUPPORT_PER_MILLE * positives // 1000))
        mined = mine_words(blobs, truth, min_counts, MAX_LEVEL, device)
        tree = {
            "blobsets": mined.blobs,
            "word": mined.word,
            "measure": cls.measure(mined.positive, mined.overall, positives[mined.word], len(truth)),
            "words": truth.shape[1],
            "levels": options.levels,
        }
        return cls(tree if centres is None else tree | {"centres": centres.cpu().numpy()}, device)

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        return cls(tree, device)

    def state(self) -> Tree:
        return self._tree

    def score(self, features: Features) -> Tensor:
        """Return equations 3 and 4, mapped monotonically into [0, 1]. A word with no matching blobset scores 0."""
        return self._matcher.best(_blobs(features, self._centres))

    def matches(
        self, features: Features, words: list[int]
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[list[int], float]]]:
        """Explain the scores of one photo.

        Return the blob of each region slot (-1 if it is unused), the blobs' centres, and for each of ``words`` its best
        matching blobset with that set's measure.
        """
        assert self._centres is not None
        slots = _nearest(features, self._centres).where(features.used, -1)[0].cpu().numpy()
        blobsets, best_matches = self._tree["blobsets"], []
        for word in words:
            candidates = np.flatnonzero(self._tree["word"] == word)
            candidates = candidates[np.isin(blobsets[candidates], slots).all(1)]
            if len(candidates):
                best = candidates[self._values[candidates].argmax()]
                best_matches.append((np.unique(blobsets[best]).tolist(), float(self._tree["measure"][best])))
            else:
                best_matches.append(([], 0.0))
        return slots, self._tree["centres"], best_matches


class AprioriConfidence(Apriori):
    """Ranks blobsets by the confidence of the rule from blobset to word."""

    @staticmethod
    def measure(positive: np.ndarray, overall: np.ndarray, positives: np.ndarray, pictures: int) -> np.ndarray:
        """Return equation 1."""
        return positive / overall


class AprioriDiverseDensity(Apriori):
    """Ranks blobsets by their diverse density."""

    @staticmethod
    def measure(positive: np.ndarray, overall: np.ndarray, positives: np.ndarray, pictures: int) -> np.ndarray:
        """Return equation 2, in which P(c|w,+)·P(w) is ``positive / pictures``."""
        absent_from_negatives = 1 - (overall - positive) / np.maximum(pictures - positives, 1)
        return positive / max(pictures, 1) * absent_from_negatives * positive / overall


def blobset_levels(blobsets: np.ndarray) -> np.ndarray:
    """Return the number of distinct blobs in each stored set."""
    return 1 + np.count_nonzero(np.diff(blobsets), axis=1)


def _cluster(features: Features, seed: int) -> Tensor:
    """Return the blobs' centres, by k-means on a sample of the regions."""
    regions = features.used.flatten().nonzero()[:, 0]
    chosen = torch.randperm(len(regions), generator=torch.Generator().manual_seed(seed))[:KMEANS_POINTS]
    count = min(BLOBS, max(1, len(regions) // REGIONS_PER_BLOB))
    return kmeans(features.values.flatten(0, 1)[regions[chosen]], count, seed)


def _nearest(features: Features, centres: Tensor) -> Tensor:
    """Return the nearest blob to each region slot, int64 [n, slots]."""
    points = features.values.flatten(0, 1).contiguous()
    return nearest_centres(points, centres, fused=points.is_cpu).view(features.used.shape)


def _blobs(features: Features, centres: Tensor | None) -> Tensor:
    """Return which blobs each photo contains, bool [n, blobs]. Without ``centres`` the features are blobs already."""
    if centres is None:
        return features.whole > 0
    nearest, present = _nearest(features, centres), features.used.new_zeros(len(features), len(centres) + 1)
    return present.scatter_(1, torch.where(features.used, nearest, len(centres)), True)[:, :-1]
