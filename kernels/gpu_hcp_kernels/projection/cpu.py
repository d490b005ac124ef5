"""Projection on the CPU, as the product of a sparse matrix with a dense one."""

import numpy as np

from gpu_hcp_kernels.compaction.cpu import append_lanes
from gpu_hcp_kernels.projection import AXES
from gpu_hcp_kernels.simd import LANES, iota, kernel, load, store, where
from gpu_hcp_kernels.threads import run_sliced

_BLOCK = 512  # The number of rows of the axes that stay in the cache while all the features pass over them.


def project(rows: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    if axes.shape != (len(mean), AXES) or rows.shape[1] != len(mean) or len(mean) < LANES:
        raise ValueError(f"cannot project rows {rows.shape} with a mean {mean.shape} onto axes {axes.shape}")
    rows, mean, axes = map(np.ascontiguousarray, (rows, mean, axes))
    out, origin = np.zeros((len(rows), AXES), np.float32), np.zeros((1, AXES), np.float32)
    _project(0, 1, mean[None], axes, origin)
    run_sliced(_project, len(rows), rows, axes, out, grain=64)
    return out - origin


@kernel
def _project(start: int, stop: int, rows: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    size, nonzero = len(axes), np.empty(_BLOCK + LANES, np.uint32)
    for block in range(0, size, _BLOCK):
        for row in range(start, stop):
            count = 0
            for column in range(block, min(block + _BLOCK, size), LANES):
                first = min(column, size - LANES)  # The last vector overlaps the one before, to end with the row.
                values = where(iota() >= column - first, load(rows, row * size + first), 0)
                count = append_lanes(nonzero, count, first, values)
            target = row * AXES
            a, b = load(out, target), load(out, target + LANES)
            c, d = load(out, target + 2 * LANES), load(out, target + 3 * LANES)
            for i in range(count):
                value, source = rows[row, nonzero[i]], np.int64(nonzero[i]) * AXES
                a, b = a + load(axes, source) * value, b + load(axes, source + LANES) * value
                c, d = c + load(axes, source + 2 * LANES) * value, d + load(axes, source + 3 * LANES) * value
            store(out, target, a)
            store(out, target + LANES, b)
            store(out, target + 2 * LANES, c)
            store(out, target + 3 * LANES, d)
