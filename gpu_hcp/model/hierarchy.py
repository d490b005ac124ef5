"""Which of a model's concepts are narrower or broader than which: a beagle is a dog, and a dog is an animal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gpu_hcp.methods.embedding.lessons import log_odds_of, probability
from gpu_hcp.model.record import ModelRecord


class Hierarchy:
    """Concepts are positions in the model's list. Both methods reach to any depth, and leave out the concept itself."""

    def __init__(self, record: ModelRecord) -> None:
        self._record = record
        self.narrower, self.broader = cache(self._narrower), cache(self._broader)

    def _narrower(self, concept: int) -> list[int]:
        parents, children = self._pairs
        return children[parents == concept].tolist()

    def _broader(self, concept: int) -> list[int]:
        parents, children = self._pairs
        return parents[children == concept].tolist()

    @cached_property
    def _pairs(self) -> np.ndarray:
        """int [2, pairs]: parents and children, from the user's vocabulary and from the built-in words."""
        record, pairs = self._record, set[tuple[int, int]]()
        columns = {concept: column for column, concept in enumerate(record.concepts)}
        for vocabulary in filter(None, (record.vocabulary, record.label_kinds)):
            for parent in vocabulary.kinds.keys() & columns.keys():
                pairs |= {(columns[parent], columns[each]) for each in vocabulary.all_kinds(parent) if each in columns}
        if lexicon := record.lexicon:
            pairs.update(lexicon.narrower_pairs())
        return np.array(sorted(pair for pair in pairs if pair[0] != pair[1]), int).reshape(-1, 2).T


class Link(NamedTuple):
    """A corrected concept, with the untaught concepts that depend on it."""

    position: int
    """Among the taught concepts."""
    threshold: float
    narrower: list[int]
    broader: list[int]


@dataclass(frozen=True, eq=False)
class Propagation:
    """Passes a correction on, so that a photo that is no longer a dog is no beagle, and a new dog is an animal."""

    links: Sequence[Link]
    thresholds: np.ndarray

    @property
    def broader(self) -> list[int]:
        """The concepts whose scores may rise."""
        return sorted({concept for link in self.links for concept in link.broader})

    def applied(self, concepts: np.ndarray, scores: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return the ``scores`` [n, w] of ``concepts`` [n, w] as the corrections leave them.

        ``before`` and ``after`` [n, taught concepts] are those concepts' scores without and with teaching.
        Everywhere, -1 stands for a score that is too low to have been kept.
        """
        scores = scores.copy()
        for position, threshold, narrower, broader in self.links:
            old, new = before[:, position], after[:, position]
            rows = np.flatnonzero(new < old)
            shift = (log_odds_of(new[rows]) - log_odds_of(old[rows]))[:, None]
            lowered = np.isin(concepts[rows], narrower) & (scores[rows] > 0)
            scores[rows] = np.where(lowered, probability(log_odds_of(scores[rows]) + shift), scores[rows])

            rows = np.flatnonzero((old < threshold) & (new >= threshold))
            least = np.maximum(new[rows, None], self.thresholds[concepts[rows]])
            scores[rows] = np.where(np.isin(concepts[rows], broader), np.maximum(scores[rows], least), scores[rows])
        return scores
