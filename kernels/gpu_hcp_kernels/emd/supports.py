"""Converts dense rows to the sparse ids and masses that the transport kernels take."""

import numpy as np

from gpu_hcp_kernels.simd import kernel
from gpu_hcp_kernels.threads import run_sliced

_GRAIN = 2048


def support_sizes(rows: np.ndarray) -> np.ndarray:
    """Return the number of positive values in each of ``rows`` [n, V], or 0 if it has a negative or non-finite one."""
    sizes = np.empty(len(rows), np.int64)
    run_sliced(_count, len(rows), rows, sizes, grain=_GRAIN)
    return sizes


def supports(rows: np.ndarray, chosen: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 ids and float64 masses, [len(chosen), width], of the ``chosen`` rows.

    Each row must have 1 to ``width`` positive values. They come first in the result, scaled to sum 1.
    """
    ids, mass = np.zeros((len(chosen), width), np.int32), np.zeros((len(chosen), width))
    run_sliced(_pack, len(chosen), rows, chosen, ids, mass, grain=_GRAIN)
    return ids, mass


@kernel
def _count(start: int, stop: int, rows: np.ndarray, sizes: np.ndarray) -> None:
    for row in range(start, stop):
        positive = valid = 0
        for concept in range(rows.shape[1]):
            value = rows[row, concept]
            positive += value > 0
            valid += (value >= 0) & (value < np.inf)
        sizes[row] = positive if valid == rows.shape[1] else 0


@kernel
def _pack(start: int, stop: int, rows: np.ndarray, chosen: np.ndarray, ids: np.ndarray, mass: np.ndarray) -> None:
    support = np.empty(ids.shape[1] + 1, np.uint32)
    for pair in range(start, stop):
        row, count = chosen[pair], np.uint64(0)
        for concept in range(rows.shape[1]):
            support[count] = concept  # Kept only if the count advances. A branch would be mispredicted.
            count += np.uint64(rows[row, concept] > 0)
        peak = total = 0.0
        for k in range(count):
            ids[pair, k], mass[pair, k] = support[k], rows[row, support[k]]
            peak = max(peak, mass[pair, k])
        # Scaling by a power of two is exact, and keeps the sum and its inverse finite.
        prescale = 2.0**-600 if peak > 1e100 else 2.0**600 if peak < 1e-100 else 1.0
        for k in range(count):
            mass[pair, k] *= prescale
            total += mass[pair, k]
        for k in range(count):
            mass[pair, k] /= total
