"""From sketches to groups in which every two are near, so that a chain of near ones is no group."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from gpu_hcp.search.duplicates.comparing import distances, outlines
from gpu_hcp.search.duplicates.forest import near_pairs

LEAST_COSINE = 0.62
"""Of two copies' outlines."""
ROUNDS = 4
ALL_PAIRS = 24
"""In a larger group, each is compared with its first and with this many others."""
_PAIRS_AT_ONCE = 1 << 15


def grouped(sketches: np.ndarray, limit: float, bar: tqdm) -> tuple[np.ndarray, np.ndarray]:
    """For each sketch: the first of its group, which may be itself, and its distance from that."""
    points, firsts, found = outlines(sketches), np.arange(len(sketches)), np.zeros(len(sketches), np.float32)
    heads = _linked(sketches, points, limit, bar)
    waiting = np.flatnonzero(np.bincount(heads)[heads] > 1)
    # In turn, the first that is left of each linked set takes those that it can.
    while len(waiting):
        _, places, owners = np.unique(heads[waiting], return_index=True, return_inverse=True)
        pairs = np.stack([waiting[places][owners], waiting], 1)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        others = pairs[np.einsum("pd,pd->p", *points[pairs.T]) >= LEAST_COSINE / 2]
        apart = distances(sketches, others, limit)
        near, apart = others[apart <= limit], apart[apart <= limit]
        taken = _agreeing(sketches, near, apart, limit)
        firsts[near[taken, 1]], found[near[taken, 1]] = near[taken, 0], apart[taken]
        waiting = np.setdiff1d(pairs[:, 1], near[taken, 1], assume_unique=True)
    return firsts, found


def _linked(sketches: np.ndarray, points: np.ndarray, limit: float, bar: tqdm) -> np.ndarray:
    """For each, the first of all that near pairs join it to.

    A photo's nearest neighbours may all be its closest copies, so each set then looks again, by its first alone.
    """
    heads = np.arange(len(points))
    asked = np.einsum("nd,nd->n", points, points) > 0
    for _ in range(ROUNDS):
        if not asked.any():
            break
        alone = np.flatnonzero(heads == np.arange(len(heads)))
        pairs = alone[near_pairs(points[alone] if len(alone) < len(points) else points, asked[alone], LEAST_COSINE)]
        bar.total, links = bar.n + len(pairs), [np.empty((0, 2), np.int64)]
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            some = pairs[start : start + _PAIRS_AT_ONCE]
            links.append(some[distances(sketches, some, limit) <= limit])
            bar.update(len(some))
        ends = np.concatenate(links).T
        labels = connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(heads),) * 2), directed=False)[1]
        heads = np.unique(labels, return_index=True)[1][labels][heads]
        asked = np.zeros(len(heads), bool)
        asked[heads[ends[0]]] = True
    return heads


def _agreeing(sketches: np.ndarray, near: np.ndarray, apart: np.ndarray, limit: float) -> np.ndarray:
    """bool for ``near`` pairs of a first and another: whether that one is also near those that were taken before it."""
    order = np.lexsort((near[:, 1], apart, near[:, 0]))
    groups = np.split(order, np.flatnonzero(np.diff(near[order, 0])) + 1)
    checks = np.array([pair for group in groups for pair in _checks(group.tolist())], int).reshape(-1, 2)
    taken = np.ones(len(near), bool)
    for earlier, later in checks[distances(sketches, near[checks, 1], limit) > limit].tolist():
        taken[later] &= not taken[earlier]
    return taken


def _checks(group: list[int]) -> Iterator[tuple[int, int]]:
    """Earlier ones first, so that each is settled before it can keep another out."""
    if len(group) <= ALL_PAIRS:
        return combinations(group, 2)
    sample = range(0, len(group), -(-len(group) // ALL_PAIRS))
    return ((group[place], later) for place in sample for later in group[place + 1 :])
