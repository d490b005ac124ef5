"""Products of a panel of sixteen vectors with the rows of a matrix."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.simd import LANES, load, splat, store

ROWS = 6
"""The number of rows that are multiplied at once. Their sums fill twelve of AVX2's sixteen registers."""


@register_jitable
def fill_panel(vectors: np.ndarray, chosen: np.ndarray, panel: np.ndarray) -> None:
    """Transpose up to sixteen ``chosen`` rows of ``vectors`` [n, d] into ``panel``. Spare lanes repeat the last."""
    for lane in range(LANES):
        row = chosen[min(lane, len(chosen) - 1)]
        for i in range(vectors.shape[1]):
            panel[np.uint64(i * LANES + lane)] = vectors[row, i]


@register_jitable
def multiply(panel: Any, matrix: Any, biases: Any, first: int, out: Any, start: int) -> None:
    """Store ``matrix[row] @ panel + biases[row]`` for ``ROWS`` rows from ``first`` on, as vectors in ``out[start:]``.

    Where the matrix ends sooner, its last row is repeated.
    """
    last = len(matrix) - 1
    a, b, c = np.uint64(first), np.uint64(min(first + 1, last)), np.uint64(min(first + 2, last))
    d, e, f = np.uint64(min(first + 3, last)), np.uint64(min(first + 4, last)), np.uint64(min(first + 5, last))
    sum_a, sum_b, sum_c = splat(biases[a]), splat(biases[b]), splat(biases[c])
    sum_d, sum_e, sum_f = splat(biases[d]), splat(biases[e]), splat(biases[f])
    for i in range(matrix.shape[1]):
        lanes = load(panel, i * LANES)
        sum_a, sum_b, sum_c = sum_a + lanes * matrix[a, i], sum_b + lanes * matrix[b, i], sum_c + lanes * matrix[c, i]
        sum_d, sum_e, sum_f = sum_d + lanes * matrix[d, i], sum_e + lanes * matrix[e, i], sum_f + lanes * matrix[f, i]
    store(out, start, sum_a)
    store(out, start + LANES, sum_b)
    store(out, start + 2 * LANES, sum_c)
    store(out, start + 3 * LANES, sum_d)
    store(out, start + 4 * LANES, sum_e)
    store(out, start + 5 * LANES, sum_f)
