"""Context with no labels: what the photos look like in which a collection's own tags are confident."""

from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array

SAMPLE_PHOTOS, LEAST_PHOTOS = 10_000, 50
RIDGE, STRENGTH = 3.0, 0.4
"""In mean variances of the embeddings; and in deviations of a concept's log-odds. Chosen on training photos."""
FEW_CONFIDENT = 1
"""A concept with so many confident photos gets half of the strength. One with none gets none."""


class SelfTraining(NamedTuple):
    """``embedding @ weights + biases`` is added to the log-odds."""

    weights: Array
    """float16 [d, V]."""
    biases: Array

    @classmethod
    def fit(cls, embeddings: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> "SelfTraining":
        """A ridge regression of the squared ``scores`` [n, V]. As many photos stay confident as were."""
        values = embeddings.astype(np.float32)
        centred, targets = values - values.mean(0), scores**2
        spread = centred.T @ centred
        ridge = (RIDGE * spread.diagonal().mean() + 1e-9) * np.eye(len(spread), dtype=np.float32)
        weights = np.linalg.solve(spread + ridge, centred.T @ (targets - targets.mean(0)))
        log_odds, confident = _log_odds(scores), (scores >= thresholds).sum(0)
        scale = STRENGTH * log_odds.std(0) / ((centred @ weights).std(0) + 1e-12)
        weights = (weights * scale * confident / (confident + FEW_CONFIDENT)).astype(np.float16)
        ranked = -np.sort(-(log_odds + values @ weights.astype(np.float32)), axis=0)
        last, first = (
            np.take_along_axis(ranked, at.clip(0, len(ranked) - 1)[None], 0)[0] for at in (confident - 1, confident)
        )
        middle = np.where(confident < len(ranked), (last + first) / 2, last - 1)
        return cls(weights, np.where(confident > 0, _log_odds(thresholds) - middle, 0).astype(np.float32))

    def among(self, count: int) -> "SelfTraining":
        """For more concepts, of which the later ones get none."""
        more = count - len(self.biases)
        return SelfTraining(np.pad(self.weights, ((0, 0), (0, more))), np.pad(self.biases, (0, more)))


def _log_odds(scores: np.ndarray) -> np.ndarray:
    inside = scores.clip(1e-9, 1 - 1e-6)
    return np.log(inside / (1 - inside))
