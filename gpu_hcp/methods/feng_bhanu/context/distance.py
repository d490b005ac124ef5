"""The ground distance between concepts, for the earth mover's distance (Feng and Bhanu, section 4.3.2)."""

import numpy as np
from scipy.sparse import csr_array

WEIGHT_FLOOR = 0.02


def pair_distances(similarity: csr_array) -> np.ndarray:
    """Shortest paths over lengths ``1 / (w + 0.02)``, scaled to mean 1: the upper triangle, row by row.

    Concepts with no edge have w = 0, so no path is longer than 50 and the search can stop there.
    The result is a metric on any graph.
    """
    from scipy.sparse.csgraph import dijkstra

    lengths = similarity.astype(np.float64)
    lengths.data = 1 / (lengths.data + WEIGHT_FLOOR)
    longest = 1 / WEIGHT_FLOOR
    return scaled_pairs(np.minimum(dijkstra(lengths, limit=longest), longest))


def scaled_pairs(distances: np.ndarray) -> np.ndarray:
    """Any metric [V, V] in the form that ``pair_distances`` gives."""
    pairs = distances[_upper(len(distances))]
    return (pairs / (pairs.mean() or 1) if len(pairs) else pairs).astype(np.float32)


def square(pairs: np.ndarray, concepts: int) -> np.ndarray:
    """The symmetric [V, V] matrix of an upper triangle."""
    upper = np.zeros((concepts, concepts), pairs.dtype)
    upper[_upper(concepts)] = pairs
    return upper + upper.T


def _upper(concepts: int) -> np.ndarray:
    return ~np.tri(concepts, dtype=bool)
