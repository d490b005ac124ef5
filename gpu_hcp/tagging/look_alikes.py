"""Extends a correction's no photos to the photos that closely resemble them, and to no others.

One wrong photo says little about where a concept ends. Shifting the concept's scores to exclude it would cost many
correct photos their tag. So each no photo only excludes a small ball around its own embedding.
The constants were chosen on training photos, for a loss of well under 1% of the correct photos.
"""

from typing import NamedTuple, Self

import numpy as np

from gpu_hcp.core.arrays import unit

FRACTION_OF_MEDIAN = 0.4
"""A ball's radius is at most this fraction of the median distance from its no photo to the collection."""
FRACTION_OF_NEAREST_YES = 0.7
"""The radius is also at most this fraction of the distance to the nearest photo that surely shows the concept."""
SURE_MARGIN = 1.0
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
        """Return an empty set of balls, for embeddings of that width."""
        return cls(np.empty((0, width), np.float32), np.empty(0, np.float32), np.empty(0, np.float32))

    @classmethod
    def around(cls, no: np.ndarray, log_odds: np.ndarray, yes: np.ndarray, sample: np.ndarray) -> Self:
        """Make a ball around each no photo, from their embeddings ``no`` [k, d] and their ``log_odds`` [k].

        ``yes`` and ``sample`` are the embeddings of the yes photos and of a sample of the collection.
        """
        centres = unit(no.astype(np.float32))
        radii = FRACTION_OF_MEDIAN * np.median(_distances(sample, centres), 0)
        radii = np.minimum(radii, FRACTION_OF_NEAREST_YES * _distances(yes, centres).min(0, initial=2))
        return cls(centres, radii.astype(np.float32), (log_odds + SURE_MARGIN).astype(np.float32))

    def radii_avoiding(self, embeddings: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Return the largest radii [k] that stay clear of those among these photos that surely show the concept."""
        surer = log_odds[:, None] > self.limits.clip(0)
        return FRACTION_OF_NEAREST_YES * _distances(embeddings, self.centres).min(0, where=surer, initial=2)

    def contain(self, embeddings: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Return bool [n]: which photos lie in a ball, and do not score much higher than its no photo."""
        inside = (_distances(embeddings, self.centres) < self.radii) & (log_odds[:, None] <= self.limits)
        return np.asarray(inside.any(1))


def _distances(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the cosine distances [n, k] from ``embeddings`` [n, d] to the unit vectors ``centres`` [k, d]."""
    return 1 - unit(embeddings.astype(np.float32)) @ centres.T
