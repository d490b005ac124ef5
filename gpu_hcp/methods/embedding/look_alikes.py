"""Carries a correction's no photos over to their look-alikes, and to no other photo.

One wrong photo says little about where a concept ends. Shifting the concept's scores to exclude it would cost many
right photos their tag. So each no photo only excludes a small ball around its own embedding.
The constants were chosen on training photos, for a loss of well under 1% of the right photos.
"""

from typing import NamedTuple, Self

import numpy as np

from gpu_hcp.core.arrays import unit

SHARE_OF_MEDIAN = 0.4
"""A ball's radius is at most this share of the median distance from its no photo to the collection."""
SHARE_OF_NEAREST_YES = 0.7
"""And at most this share of the distance to the nearest photo that surely shows the concept."""
SURER_BY = 1.0
"""A photo surely shows the concept if it is a yes photo, or its log-odds exceed the no photo's by this much."""
DROP = 4.0
"""Inside a ball, the log-odds fall by this much, and to at least this far below the threshold."""


class LookAlikes(NamedTuple):
    """One ball for each no photo. Log-odds are the untaught model's, measured from the concept's threshold."""

    centres: np.ndarray
    """float32 [k, d], of length 1."""
    radii: np.ndarray
    """float32 [k], as cosine distances."""
    limits: np.ndarray
    """float32 [k]: a photo with higher log-odds keeps its tag, even inside the ball."""

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.empty((0, width), np.float32), np.empty(0, np.float32), np.empty(0, np.float32))

    @classmethod
    def around(cls, no: np.ndarray, log_odds: np.ndarray, yes: np.ndarray, sample: np.ndarray) -> Self:
        """Make balls for the embeddings ``no`` [k, d], given the yes photos' and a sample of the collection's."""
        centres = unit(no.astype(np.float32))
        radii = SHARE_OF_MEDIAN * np.median(_distances(sample, centres), 0)
        radii = np.minimum(radii, SHARE_OF_NEAREST_YES * _distances(yes, centres).min(0, initial=2))
        return cls(centres, radii.astype(np.float32), (log_odds + SURER_BY).astype(np.float32))

    def radii_sparing(self, embeddings: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Return the largest radii [k] that stay clear of those among these photos that surely show the concept."""
        surer = log_odds[:, None] > self.limits.clip(0)
        return SHARE_OF_NEAREST_YES * _distances(embeddings, self.centres).min(0, where=surer, initial=2)

    def contain(self, embeddings: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Return bool [n]: which of these photos lie in a ball, and are not much surer than its no photo."""
        inside = (_distances(embeddings, self.centres) < self.radii) & (log_odds[:, None] <= self.limits)
        return np.asarray(inside.any(1))


def _distances(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return 1 - unit(embeddings.astype(np.float32)) @ centres.T
