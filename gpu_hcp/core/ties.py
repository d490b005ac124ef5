"""Sorts rows, and computes the tie-breaker only for tied rows, since that can mean reading names from disk."""

from collections.abc import Callable, Sequence

import numpy as np

TieRanks = Callable[[np.ndarray], np.ndarray]
"""A function from row numbers to ranks that put those rows in order."""


def ordered(rows: np.ndarray, keys: Sequence[np.ndarray], tie_ranks: TieRanks | None) -> np.ndarray:
    """Return ``np.lexsort(keys)``, with ties broken by ``tie_ranks`` or else by ``rows``.

    Entries whose ``keys[0]`` is infinite are padding, and are never passed to ``tie_ranks``.
    """
    order = np.lexsort((rows, *keys))
    tied = np.all([key[order[1:]] == key[order[:-1]] for key in keys], 0) & (keys[0][order[1:]] < np.inf)
    if tie_ranks is None or not tied.any():
        return order
    involved, ranks = order[np.append(tied, False) | np.append(False, tied)], np.zeros(len(rows), np.int64)
    ranks[involved] = tie_ranks(rows[involved])
    return np.lexsort((ranks, *keys))


def least(values: np.ndarray, rows: np.ndarray, top: int, tie_ranks: TieRanks | None) -> np.ndarray:
    """Return the ``top`` of ``rows`` with the smallest ``values``, in ascending order."""
    if top < len(rows):
        close = np.flatnonzero(values <= np.partition(values, top - 1)[top - 1])
        values, rows = values[close], rows[close]
    return rows[ordered(rows, [values], tie_ranks)[:top]]
