"""Dot products with float16 embeddings on the CPU. Four rows are read at once, which keeps more loads in flight."""

import numpy as np

from gpu_hcp_kernels.simd import LANES, kernel, load, load_float16, splat, total


def dot_products(embeddings: np.ndarray, rows: np.ndarray, direction: np.ndarray) -> np.ndarray:
    products, read_only = np.empty(len(rows), np.float32), np.ascontiguousarray(embeddings).view(np.int16)
    read_only.flags.writeable = False  # Like a memory-mapped file, so that numba compiles only one signature.
    _dot_products(read_only, rows, direction, products)
    return products


@kernel
def _dot_products(embeddings: np.ndarray, rows: np.ndarray, direction: np.ndarray, products: np.ndarray) -> None:
    width, last, quarter = len(direction), len(rows) - 1, (len(rows) + 3) // 4
    for p in range(quarter):
        q, r, s = min(p + quarter, last), min(p + 2 * quarter, last), min(p + 3 * quarter, last)
        of_p = of_q = of_r = of_s = splat(0)
        for first in range(0, width, LANES):
            lanes = load(direction, first)
            of_p += lanes * load_float16(embeddings, rows[p] * width + first)
            of_q += lanes * load_float16(embeddings, rows[q] * width + first)
            of_r += lanes * load_float16(embeddings, rows[r] * width + first)
            of_s += lanes * load_float16(embeddings, rows[s] * width + first)
        products[p], products[q], products[r], products[s] = total(of_p), total(of_q), total(of_r), total(of_s)
