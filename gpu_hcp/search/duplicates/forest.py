"""Approximate nearest neighbours among unit vectors by a random projection forest, in nearly linear time.

Each tree recursively halves the points along random directions, and all pairs within a leaf are compared.
"""

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp_kernels.threads import run_sliced

TREES, LEAF, NEIGHBOURS = 20, 512, 2
WHOLE = 4096
"""Up to this many points form a single leaf, so the search is exact."""
NEIGHBOURS_AMONG = 8
"""The number of neighbours in another set, where mirrored and rotated photos crowd out the true one."""
_EXACT_PRODUCTS, _PRODUCTS_AT_ONCE = 1 << 35, 1 << 22


def nearest_among(queries: np.ndarray, targets: np.ndarray, least: float) -> np.ndarray:
    """Return pairs, int64 [p, 2], of a query and one of its nearest targets, with cosine similarity over ``least``."""
    if len(queries) * len(targets) > _EXACT_PRODUCTS:
        asked = np.arange(len(queries) + len(targets)) < len(queries)
        return near_pairs(np.concatenate([queries, targets]), asked, least, ~asked) - [0, len(queries)]
    step = max(1, _PRODUCTS_AT_ONCE // len(targets))
    nearest = np.full((len(queries), NEIGHBOURS_AMONG), -1)

    def compare(first: int, end: int) -> None:
        for start in range(first * step, end * step, step):
            cosines = queries[start : start + step] @ targets.T
            for place in range(NEIGHBOURS_AMONG):
                best = np.arange(len(cosines)), cosines.argmax(1)
                nearest[start : start + step, place] = np.where(cosines[best] > least, best[1], -1)
                cosines[best] = -np.inf

    with one_blas_thread():
        run_sliced(compare, -(-len(queries) // step))
    return np.stack([np.nonzero(nearest >= 0)[0], nearest[nearest >= 0]], 1)


def near_pairs(points: np.ndarray, asked: np.ndarray, least: float, offered: np.ndarray | None = None) -> np.ndarray:
    """Return unique pairs, int64 [p, 2], that link each query point to its nearest neighbours.

    ``points`` is [n, d], and the mask ``asked`` [n] selects the queries. Cosine similarities must exceed ``least``.
    With the mask ``offered`` [n], only those points can be neighbours.
    """
    depth = 0 if len(points) <= WHOLE else int(np.ceil(np.log2(len(points) / LEAF)))
    rows, random = np.flatnonzero(asked), np.random.default_rng(0)
    count = NEIGHBOURS if offered is None else NEIGHBOURS_AMONG
    best, neighbours = np.full((len(points), count), least, np.float32), np.full((len(points), count), -1)

    def compare(start: int, stop: int, leaves: np.ndarray) -> None:
        for leaf in leaves[start:stop]:
            leaf = leaf[leaf < len(points)]
            local = np.flatnonzero(asked[leaf])
            near, queries = points[leaf], leaf[local]
            if not len(local):
                continue
            cosines = near[local] @ near.T
            cosines[np.arange(len(local)), local] = -np.inf
            if offered is not None:
                cosines[:, ~offered[leaf]] = -np.inf
            for _ in range(count):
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
    pairs = np.stack([rows.repeat(count), neighbours[rows].ravel()], 1)[neighbours[rows].ravel() >= 0]
    return np.stack(np.divmod(np.unique(pairs.min(1) * len(points) + pairs.max(1)), len(points)), 1)


def _leaves(points: np.ndarray, depth: int, random: np.random.Generator) -> np.ndarray:
    """Return the point indices in the leaves of one random tree, [2^depth, size]. Indices >= n are padding."""
    nodes = np.arange(len(points) + -len(points) % (1 << depth))[None]
    directions = np.linalg.qr(random.standard_normal((points.shape[1], depth), np.float32))[0]
    for along in (directions.T @ points.T) if depth else ():
        order = np.argpartition(along.take(nodes, mode="wrap"), nodes.shape[1] // 2, 1)
        nodes = np.take_along_axis(nodes, order, 1).reshape(2 * len(nodes), -1)
    return nodes
