"""Chooses photos that cover many concepts and are unlike each other, by a stochastic greedy search.

A photo's gain is the sum of its scores, each divided by a power of one plus the total score that the chosen photos have
for that concept. So a concept counts for far less each time it is covered, and a rare one stays valuable. The gain is
then divided by one plus the number of chosen photos in the photo's hash buckets, which keeps out near-duplicates.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

NO_BUCKET = 0
_POWER = 4
"""With a lower power, crowded photos of concepts that are already covered beat plain photos of new ones."""
_MAX_STEPS = 10_000
"""For a larger sample, each step chooses several photos."""
_EVALUATIONS = 10_000_000
"""About how many gains are computed in all. It decides the size of a window."""
_PASSES = 2
"""Every candidate is considered at least this many times."""


class Candidates(NamedTuple):
    """The photos to choose from, in random order."""

    concepts: np.ndarray
    """Unsigned [n, w]: each photo's best concepts."""
    scores: np.ndarray
    """float32 [n, w]: their scores, and 0 in any unused place."""
    buckets: np.ndarray
    """uint32 [n, tables]: similar photos are likely to share some. ``NO_BUCKET`` for a photo with no embedding."""
    flagged: np.ndarray
    """bool [n]: which photos have a quality flag."""


def covering(candidates: Candidates, count: int) -> np.ndarray:
    """Return the positions of ``count`` candidates, of which no larger a fraction is flagged than of them all.

    Each step chooses the best of a window of the candidates, and the next step takes the next window. ``count`` must
    not exceed their number.
    """
    concepts, scores, buckets, flagged = candidates
    total, per_step = len(flagged), ceil(count / _MAX_STEPS)
    steps = ceil(count / per_step)
    windows = max(1, min(ceil(total * steps / _EVALUATIONS), steps // _PASSES))
    covered = np.zeros(int(concepts.max()) + 1, np.float32)
    in_bucket = np.zeros(int(buckets.max()) + 1, np.float32)
    chosen, flagged_left, step = np.zeros(total, bool), count * np.count_nonzero(flagged) // total, 0
    while count:
        start, end = (total * edge // windows for edge in (step % windows, step % windows + 1))
        window, step = slice(start, end), step + 1
        gains = np.einsum("ij,ij->i", scores[window], ((1 + covered) ** -_POWER)[concepts[window]])
        gains /= 1 + in_bucket[buckets[window]].sum(1)
        allowed = np.flatnonzero(~chosen[window] & ~(flagged[window] & (flagged_left == 0)))
        best = start + allowed[np.argsort(-gains[allowed], kind="stable")[: min(per_step, count)]]
        best = best[~flagged[best] | (flagged[best].cumsum() <= flagged_left)]
        chosen[best] = True
        count -= len(best)
        flagged_left -= np.count_nonzero(flagged[best])
        np.add.at(covered, concepts[best], scores[best])
        np.add.at(in_bucket, buckets[best], 1)
        in_bucket[NO_BUCKET] = 0
    return np.flatnonzero(chosen)
