"""The ground distance between concepts, for the earth mover's distance (Feng and Bhanu, section 4.3.2)."""

import numpy as np
from scipy.sparse import csr_array

from gpu_hcp.core.transport.ground import Ground

WEIGHT_FLOOR = 0.02


def path_distances(similarity: csr_array) -> Ground:
    """Return the shortest-path distances over edge lengths ``1 / (w + 0.02)``, scaled to mean 1.

    Two concepts with no edge have similarity w = 0, so no path is longer than 50 and the search can stop there. The
    result is a metric on any graph.
    """
    from scipy.sparse.csgraph import dijkstra

    lengths, longest = similarity.astype(np.float64), 1 / WEIGHT_FLOOR
    lengths.data = 1 / (lengths.data + WEIGHT_FLOOR)
    return Ground.scaled(
        lengths.shape[0], lambda chosen: np.minimum(dijkstra(lengths, indices=chosen, limit=longest), longest)
    )


def as_pairs(ground: Ground) -> np.ndarray:
    """Return the upper triangle of the distance matrix, flattened row by row."""
    return ground.matrix()[~np.tri(ground.concepts, dtype=bool)]


def from_pairs(pairs: np.ndarray, concepts: int) -> Ground:
    """Return the ground distance whose flattened upper triangle is ``pairs``. This inverts ``as_pairs``."""

    def rows(chosen: np.ndarray) -> np.ndarray:
        row, column = chosen.astype(np.int64)[:, None], np.arange(concepts)
        low, high = np.minimum(row, column), np.maximum(row, column)
        distances, off_diagonal = np.zeros(low.shape, np.float32), low != high
        distances[off_diagonal] = pairs[(low * (2 * concepts - low - 3) // 2 + high - 1)[off_diagonal]]
        return distances

    return Ground(concepts, rows)
