"""Approximate nearest neighbours among unit vectors by a random projection forest, in nearly linear time.

Each tree recursively halves the points along random directions, and all pairs within a leaf are compared.
"""

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp_kernels.threads import run_sliced

TREES, LEAF, NEIGHBOURS = 20, 512, 2
WHOLE = 4096
"""Up to this many points form a single leaf, so the search is exact."""


def near_pairs(points: np.ndarray, asked: np.ndarray, least: float) -> np.ndarray:
    """Return unique pairs, int64 [p, 2], that link each query point to its nearest neighbours.

    ``points`` is [n, d], and the mask ``asked`` [n] selects the queries. Cosine similarities must exceed ``least``.
    """
    depth = 0 if len(points) <= WHOLE else int(np.ceil(np.log2(len(points) / LEAF)))
    rows, random = np.flatnonzero(asked), np.random.default_rng(0)
    best, neighbours = np.full((len(points), NEIGHBOURS), least, np.float32), np.full((len(points), NEIGHBOURS), -1)

    def compare(start: int, stop: int, leaves: np.ndarray) -> None:
        for leaf in leaves[start:stop]:
            leaf = leaf[leaf < len(points)]
            local = np.flatnonzero(asked[leaf])
            near, queries = points[leaf], leaf[local]
            if not len(local):
                continue
            cosines = near[local] @ near.T
            cosines[np.arange(len(local)), local] = -np.inf
            for _ in range(NEIGHBOURS):
                nearest, weakest = cosines.argmax(1), best[queries].argmin(1)
                value = cosines[np.arange(len(queries)), nearest]
                # Where the nearest is no better than what is known, the next nearest is not either.
                better = np.flatnonzero(value > best[queries, weakest])
                cosines, queries, nearest, weakest, value = (
                    x[better] for x in (cosines, queries, nearest, weakest, value)
                )
                other = leaf[nearest]
                new = (neighbours[queries] != other[:, None]).all(1)
                best[queries[new], weakest[new]], neighbours[queries[new], weakest[new]] = value[new], other[new]
                cosines[np.arange(len(queries)), nearest] = -np.inf

    with one_blas_thread():
        for _ in range(TREES if depth else 1):
            run_sliced(compare, 1 << depth, _leaves(points, depth, random))
    pairs = np.stack([rows.repeat(NEIGHBOURS), neighbours[rows].ravel()], 1)[neighbours[rows].ravel() >= 0]
    return np.stack(np.divmod(np.unique(pairs.min(1) * len(points) + pairs.max(1)), len(points)), 1)


def _leaves(points: np.ndarray, depth: int, random: np.random.Generator) -> np.ndarray:
    """Return the point indices in the leaves of one random tree, [2^depth, size]. Indices >= n are padding."""
    nodes = np.arange(len(points) + -len(points) % (1 << depth))[None]
    directions = np.linalg.qr(random.standard_normal((points.shape[1], depth), np.float32))[0]
    for along in (directions.T @ points.T) if depth else ():
        order = np.argpartition(along.take(nodes, mode="wrap"), nodes.shape[1] // 2, 1)
        nodes = np.take_along_axis(nodes, order, 1).reshape(2 * len(nodes), -1)
    return nodes
