"""Tan and Ngo's annotation: a word's score is that of its best frequent blobset in the picture."""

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
"""A small training set gets fewer blobs, or no two pictures would share one."""
KMEANS_POINTS = 200_000
MAX_LEVEL = 5
MIN_COUNT = 2
MIN_SUPPORT_PER_MILLE = 15
"""Of a word's pictures."""


class Apriori(ABC):
    """The state holds ``blobsets`` [m, MAX_LEVEL], and the ``word`` and ``measure`` [m] of each."""

    def __init__(self, tree: Tree, device: str) -> None:
        self._tree = tree
        self._centres = torch.from_numpy(tree["centres"]).to(device) if "centres" in tree else None
        # The root keeps diverse densities, which can be 1e-9, apart in float32 when a level is added.
        values = tree["measure"] ** 0.25
        if tree["levels"]:
            values = (blobset_levels(tree["blobsets"]) - 1 + values) / MAX_LEVEL
        self._values = values
        self._matcher = Matcher(tree["blobsets"], tree["word"], values, tree["words"], device)

    @staticmethod
    @abstractmethod
    def measure(positive: np.ndarray, overall: np.ndarray, positives: np.ndarray, pictures: int) -> np.ndarray:
        """Of sets held by ``positive`` of their word's ``positives``, and by ``overall`` of all ``pictures``."""

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        from gpu_hcp.core.itemsets import mine_words  # Scoring needs no mining kernel.

        device = str(examples.truth.device)
        centres = None if examples.extractor is None else _cluster(examples.features, options.seed)
        blobs, truth = _blobs(examples.features, centres).cpu().numpy(), examples.truth.cpu().numpy()
        positives = truth.sum(0)
        min_counts = np.maximum(MIN_COUNT, -(-MIN_SUPPORT_PER_MILLE * positives // 1000))
        found = mine_words(blobs, truth, min_counts, MAX_LEVEL, device)
        tree = {
            "blobsets": found.blobs,
            "word": found.word,
            "measure": cls.measure(found.positive, found.overall, positives[found.word], len(truth)),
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
        """Equations 3 and 4, mapped into [0, 1] in the same order. 0 where no blobset of a word matches."""
        return self._matcher.best(_blobs(features, self._centres))

    def matches(
        self, features: Features, words: list[int]
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[list[int], float]]]:
        """For one picture: each slot's blob or -1, the blobs' centres, and each word's best blobset and measure."""
        assert self._centres is not None
        slots = _nearest(features, self._centres).where(features.used, -1)[0].cpu().numpy()
        blobsets, found = self._tree["blobsets"], []
        for word in words:
            own = np.flatnonzero(self._tree["word"] == word)
            own = own[np.isin(blobsets[own], slots).all(1)]
            best = own[self._values[own].argmax()] if len(own) else None
            found.append(
                ([], 0.0) if best is None else (np.unique(blobsets[best]).tolist(), float(self._tree["measure"][best]))
            )
        return slots, self._tree["centres"], found


class AprioriConfidence(Apriori):
    @staticmethod
    def measure(positive: np.ndarray, overall: np.ndarray, positives: np.ndarray, pictures: int) -> np.ndarray:
        """Equation 1."""
        return positive / overall


class AprioriDiverseDensity(Apriori):
    @staticmethod
    def measure(positive: np.ndarray, overall: np.ndarray, positives: np.ndarray, pictures: int) -> np.ndarray:
        """Equation 2, in which P(c|w,+)·P(w) is ``positive / pictures``."""
        absent_from_negatives = 1 - (overall - positive) / np.maximum(pictures - positives, 1)
        return positive / max(pictures, 1) * absent_from_negatives * positive / overall


def blobset_levels(blobsets: np.ndarray) -> np.ndarray:
    """The number of distinct blobs in each stored set."""
    return 1 + np.count_nonzero(np.diff(blobsets), axis=1)


def _cluster(features: Features, seed: int) -> Tensor:
    regions = features.used.flatten().nonzero()[:, 0]
    chosen = torch.randperm(len(regions), generator=torch.Generator().manual_seed(seed))[:KMEANS_POINTS]
    count = min(BLOBS, max(1, len(regions) // REGIONS_PER_BLOB))
    return kmeans(features.values.flatten(0, 1)[regions[chosen]], count, seed)


def _nearest(features: Features, centres: Tensor) -> Tensor:
    points = features.values.flatten(0, 1).contiguous()
    return nearest_centres(points, centres, fused=points.is_cpu).view(features.used.shape)


def _blobs(features: Features, centres: Tensor | None) -> Tensor:
    """bool [n, blobs]. Without ``centres`` the blobs are ready-made."""
    if centres is None:
        return features.whole > 0
    nearest, present = _nearest(features, centres), features.used.new_zeros(len(features), len(centres) + 1)
    return present.scatter_(1, torch.where(features.used, nearest, len(centres)), True)[:, :-1]
