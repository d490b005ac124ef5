"""Self-similarity on the CPU, sixteen tiles of a row at once.

Each image row is stored as PATCH interleaved phases, so that the same pixel of neighbouring tiles is
contiguous.
"""

import numpy as np

from gpu_hcp_kernels.selfsim import BINS, CORNER, GRID, GROUPS, HALF, OFFSETS, PATCH, REACH
from gpu_hcp_kernels.simd import LANES, kernel, load, splat, store, vmax, vmin
from gpu_hcp_kernels.threads import run_sliced

_PADDED = HALF + 2 * REACH
_PHASE = 3 * LANES
_ROW = PATCH * _PHASE


def _addresses(offsets: np.ndarray) -> np.ndarray:
    """Return [m, PATCH]: the flat index at which each column of the first tile starts, shifted by each offset."""
    column = REACH + CORNER + offsets[:, 1:] + np.arange(PATCH)
    return (REACH + CORNER + offsets[:, :1]) * _ROW + column % PATCH * _PHASE + column // PATCH


_MOVED, _STILL = _addresses(OFFSETS), _addresses(np.zeros((1, 2), int))[0]


def differences(halves: np.ndarray) -> np.ndarray:
    out = np.empty((len(halves), GRID, GRID, BINS + 1), np.float32)
    run_sliced(_differences, len(halves), halves, out)
    return out


@kernel
def _differences(start: int, stop: int, halves: np.ndarray, out: np.ndarray) -> None:
    phases = np.zeros((_PADDED, _ROW), np.float32)
    bin_values = np.empty((BINS + 1, LANES), np.float32)
    coordinates = np.arange(_PADDED)
    mirrored = (HALF - 1 - np.abs(HALF - 1 - np.abs(coordinates - REACH))).astype(np.uint32)
    stored_column = (coordinates % PATCH * _PHASE + coordinates // PATCH).astype(np.uint32)
    for image in range(start, stop):
        for y in range(_PADDED):
            for x in range(_PADDED):
                phases[y, stored_column[x]] = halves[image, mirrored[y], mirrored[x]]
        for row in range(GRID):
            for first in range(0, GRID, LANES):
                _compare(phases, row * PATCH * _ROW + first, bin_values)
                for lane in range(min(LANES, GRID - first)):
                    for group in range(BINS + 1):
                        out[image, row, first + lane, group] = bin_values[group, lane]


@kernel
def _compare(phases: np.ndarray, origin: int, bin_values: np.ndarray) -> None:
    """Fill ``bin_values`` [BINS + 1, LANES] for the sixteen adjacent tiles that start at ``origin``."""
    for group in range(BINS + 1):
        least, greatest = splat(np.inf), splat(0)
        for offset in range(GROUPS[group], GROUPS[group + 1]):
            difference = splat(0)
            for x in range(PATCH):
                unshifted, shifted, column = origin + _STILL[x], origin + _MOVED[offset, x], splat(0)
                for y in range(PATCH):
                    gap = load(phases, unshifted + y * _ROW) - load(phases, shifted + y * _ROW)
                    column += gap * gap
                difference += column
            least, greatest = vmin(least, difference), vmax(greatest, difference)
        store(bin_values, group * LANES, least if group < BINS else greatest)
