"""Chooses which of a photo's scores are its tags, alike for ``annotate`` and for an index's rows."""

from dataclasses import dataclass

import numpy as np

from gpu_hcp.methods.embedding.repeats import CANDIDATES, Repeats

RULED_OUT = np.float32(2e-38)
"""The score of a concept that the user has ruled out, which is no tag. It is not 0, so a signature remains."""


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

    def kept(self, concepts: np.ndarray, scores: np.ndarray, pinned: np.ndarray | None = None) -> np.ndarray:
        """bool [n, w], for ``concepts`` and their ``scores`` [n, w], best first.

        Other names of a thing that is tagged already are taken only if the count needs them, or if they are ``pinned``
        (bool [n, w]), as the user's own yes is. A ``top`` of 16 or more that covers all concepts asks for every score,
        and so is the one case in which a concept that is ruled out is listed.
        """
        allowed = scores != RULED_OUT
        if self.confident:
            return allowed & (scores >= self.thresholds[concepts])
        if self.top >= max(CANDIDATES, len(self.thresholds)):
            return np.ones_like(allowed)
        places = np.broadcast_to(np.arange(concepts.shape[1]), concepts.shape)
        if self.repeats is not None and self.top < concepts.shape[1]:
            first = allowed & self.repeats.distinct(concepts, scores, self.thresholds)
            if pinned is not None:
                first |= pinned
            places = np.argsort(np.argsort(~first, axis=1, kind="stable"), axis=1)
        return allowed & (places < self.top)
