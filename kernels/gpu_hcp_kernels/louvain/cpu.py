"""Louvain's local-moving phase on the CPU."""

import numpy as np
from numba import njit

# The least gain for a move, as a fraction of the node's degree. It exceeds rounding errors, so ties cannot cycle.
MIN_GAIN = 1e-10


@njit(cache=True, nogil=True)
def move_nodes(indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Move each node to its best neighbouring community until none moves, and return the nodes' communities."""
    count = len(order)
    degree = np.zeros(count)
    for node in range(count):
        for entry in range(indptr[node], indptr[node + 1]):
            degree[node] += weights[entry]
    total = weights.sum()
    community, community_degree = np.arange(count), degree.copy()
    link, linked = np.zeros(count), np.empty(count, np.int64)

    moved = total > 0
    while moved:
        moved = False
        for node in order:
            candidates = 0
            for entry in range(indptr[node], indptr[node + 1]):
                if indices[entry] != node:
                    other = community[indices[entry]]
                    if link[other] == 0:
                        linked[candidates] = other
                        candidates += 1
                    link[other] += weights[entry]

            current = best = community[node]
            community_degree[current] -= degree[node]
            degree_fraction = degree[node] / total
            best_gain = link[current] - degree_fraction * community_degree[current] + MIN_GAIN * degree[node]
            for other in linked[:candidates]:
                gain = link[other] - degree_fraction * community_degree[other]
                link[other] = 0
                if gain > best_gain:
                    best, best_gain = other, gain
            community_degree[best] += degree[node]
            community[node] = best
            moved |= best != current
    return community
