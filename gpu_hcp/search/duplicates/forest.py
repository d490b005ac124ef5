"""Near neighbours among unit vectors, in time that grows almost in proportion to their number.

Each tree halves the points again and again along random directions, and compares all within a leaf.
"""

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp_kernels.threads import run_sliced

TREES, LEAF, NEIGHBOURS = 20, 512, 2
WHOLE = 4096
"""Up to this many points are one leaf, so that nothing is missed."""


def near_pairs(points: np.ndarray, asked: np.ndarray, least: float) -> np.ndarray:
    """int64 [p, 2], each once: the points where ``asked``, with their nearest others from a cosine of ``least`` up."""
    depth = 0 if len(points) <= WHOLE else int(np.ceil(np.log2(len(points) / LEAF)))
    rows, random = np.flatnonzero(asked), np.random.default_rng(0)
    best, found = np.full((len(points), NEIGHBOURS), least, np.float32), np.full((len(points), NEIGHBOURS), -1)

    def compare(start: int, stop: int, leaves: np.ndarray) -> None:
        for leaf in leaves[start:stop]:
            leaf = leaf[leaf < len(points)]
            own = np.flatnonzero(asked[leaf])
            near, mine = points[leaf], leaf[own]
            if not len(own):
                continue
            cosines = near[own] @ near.T
            cosines[np.arange(len(own)), own] = -np.inf
            for _ in range(NEIGHBOURS):
                nearest, weakest = cosines.argmax(1), best[mine].argmin(1)
                value = cosines[np.arange(len(mine)), nearest]
                # Where the nearest is no better than what is known, the next nearest is not either.
                better = np.flatnonzero(value > best[mine, weakest])
                cosines, mine, nearest, weakest, value = (x[better] for x in (cosines, mine, nearest, weakest, value))
                other = leaf[nearest]
                new = (found[mine] != other[:, None]).all(1)
                best[mine[new], weakest[new]], found[mine[new], weakest[new]] = value[new], other[new]
                cosines[np.arange(len(mine)), nearest] = -np.inf

    with one_blas_thread():
        for _ in range(TREES if depth else 1):
            run_sliced(compare, 1 << depth, _leaves(points, depth, random))
    pairs = np.stack([rows.repeat(NEIGHBOURS), found[rows].ravel()], 1)[found[rows].ravel() >= 0]
    return np.stack(np.divmod(np.unique(pairs.min(1) * len(points) + pairs.max(1)), len(points)), 1)


def _leaves(points: np.ndarray, depth: int, random: np.random.Generator) -> np.ndarray:
    """[2^depth, size]. Numbers past the last point fill them up."""
    nodes = np.arange(len(points) + -len(points) % (1 << depth))[None]
    directions = np.linalg.qr(random.standard_normal((points.shape[1], depth), np.float32))[0]
    for along in (directions.T @ points.T) if depth else ():
        order = np.argpartition(along.take(nodes, mode="wrap"), nodes.shape[1] // 2, 1)
        nodes = np.take_along_axis(nodes, order, 1).reshape(2 * len(nodes), -1)
    return nodes
