"""Chooses which of a photo's scores are its tags, alike for ``annotate`` and for an index's rows."""

from dataclasses import dataclass

import numpy as np

from gpu_hcp.methods.embedding.repeats import CANDIDATES, Repeats


@dataclass(frozen=True, eq=False)
class TagChoice:
    """``top`` tags or, if ``confident``, all that reach their ``thresholds`` [V]."""

    top: int
    confident: bool
    thresholds: np.ndarray
    repeats: Repeats | None

    @property
    def width(self) -> int:
        """How many of a photo's best concepts the choice can depend on."""
        return len(self.thresholds) if self.confident else min(max(self.top, CANDIDATES), len(self.thresholds))

    def kept(self, concepts: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """bool [n, w], for ``concepts`` and their ``scores`` [n, w], best first.

        Other names of a thing that is tagged already are taken only if the count needs them.
        """
        if self.confident:
            return scores >= self.thresholds[concepts]
        places = np.broadcast_to(np.arange(concepts.shape[1]), concepts.shape)
        if self.repeats is not None and self.top < concepts.shape[1]:
            order = np.argsort(~self.repeats.distinct(concepts, scores, self.thresholds), axis=1, kind="stable")
            places = np.argsort(order, axis=1)
        return places < self.top
