"""Sorts rows, and asks for what breaks a tie only where there is one: that can mean reading names from disk."""

from collections.abc import Callable, Sequence

import numpy as np

TieRanks = Callable[[np.ndarray], np.ndarray]
"""From some rows to numbers that put those rows in order."""


def ordered(rows: np.ndarray, keys: Sequence[np.ndarray], tie_ranks: TieRanks | None) -> np.ndarray:
    """As ``np.lexsort(keys)``, with ties by ``tie_ranks`` or else by row. A first key of infinity marks no real row."""
    order = np.lexsort((rows, *keys))
    tied = np.all([key[order[1:]] == key[order[:-1]] for key in keys], 0) & (keys[0][order[1:]] < np.inf)
    if tie_ranks is None or not tied.any():
        return order
    involved, ranks = order[np.append(tied, False) | np.append(False, tied)], np.zeros(len(rows), np.int64)
    ranks[involved] = tie_ranks(rows[involved])
    return np.lexsort((ranks, *keys))


def least(values: np.ndarray, rows: np.ndarray, top: int, tie_ranks: TieRanks | None) -> np.ndarray:
    """Up to ``top`` of ``rows``, by their ``values``."""
    if top < len(rows):
        close = np.flatnonzero(values <= np.partition(values, top - 1)[top - 1])
        values, rows = values[close], rows[close]
    return rows[ordered(rows, [values], tie_ranks)[:top]]
