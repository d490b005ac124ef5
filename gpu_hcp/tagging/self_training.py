"""Self-training: learns from a collection's own confident tags, with no labels, which photos show each concept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array

SAMPLE_PHOTOS, LEAST_PHOTOS = 10_000, 50
RIDGE, STRENGTH = 3.0, 0.4
"""The ridge, in multiples of the embeddings' mean variance; and the size of the correction.

The size is its standard deviation, relative to that of the concept's log-odds. Both were chosen on training photos.
"""
FEW_CONFIDENT = 1
"""A concept with this many confident photos gets half of ``STRENGTH``. One with none gets no correction."""


class SelfTraining(NamedTuple):
    """A linear correction of zero-shot scores: ``embedding @ weights + biases`` is added to the log-odds."""

    weights: Array
    """float16 [d, V]."""
    biases: Array
    """float32 [V]."""

    @classmethod
    def fit(cls, embeddings: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> "SelfTraining":
        """Fit a ridge regression from ``embeddings`` [n, d] to the squares of ``scores`` [n, V].

        The biases are set so that as many photos reach each of the ``thresholds`` [V] as before.
        """
        values = embeddings.astype(np.float32)
        centred, targets = values - values.mean(0), scores**2
        covariance = centred.T @ centred
        ridge = (RIDGE * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance), dtype=np.float32)
        weights = np.linalg.solve(covariance + ridge, centred.T @ (targets - targets.mean(0)))
        log_odds, confident = _log_odds(scores), (scores >= thresholds).sum(0)
        scale = STRENGTH * log_odds.std(0) / ((centred @ weights).std(0) + 1e-12)
        weights = (weights * scale * confident / (confident + FEW_CONFIDENT)).astype(np.float16)
        ranked = -np.sort(-(log_odds + values @ weights.astype(np.float32)), axis=0)
        last_confident, first_unconfident = (
            np.take_along_axis(ranked, rank.clip(0, len(ranked) - 1)[None], 0)[0] for rank in (confident - 1, confident)
        )
        middle = np.where(confident < len(ranked), (last_confident + first_unconfident) / 2, last_confident - 1)
        return cls(weights, np.where(confident > 0, _log_odds(thresholds) - middle, 0).astype(np.float32))

    def among(self, concepts: Sequence[str], new_concepts: Sequence[str]) -> "SelfTraining":
        """Carry it over from ``concepts`` to ``new_concepts``. Those that are new get no correction."""
        old_columns = {concept: column for column, concept in enumerate(concepts)}
        columns = [old_columns.get(concept, -1) for concept in new_concepts]
        return SelfTraining(np.pad(self.weights, ((0, 0), (0, 1)))[:, columns], np.pad(self.biases, (0, 1))[columns])


def _log_odds(scores: np.ndarray) -> np.ndarray:
    clipped = scores.clip(1e-9, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))
