"""Self-similarity on the CPU, sixteen tiles of a row at once.

The same pixel of sixteen neighbouring tiles makes one vector. Such vectors are stored for every horizontal shift, so
that no load straddles two cache lines.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.alignment import aligned
from gpu_hcp_kernels.selfsim import BINS, CORNER, GRID, GROUPS, HALF, LEAST_EXPONENT, NOISE, OFFSETS, PATCH, REACH
from gpu_hcp_kernels.simd import LANES, kernel, load, smallest, splat, store, vexp, vmax, vmin
from gpu_hcp_kernels.threads import run_sliced

_PADDED = HALF + 2 * REACH
_PHASE = 3 * LANES
_SHIFTS = 2 * REACH + PATCH
_ROW = _SHIFTS * LANES
_AT_ONCE = 4  # The number of offsets that share each load of the unshifted tiles.

_COLUMNS = np.arange(_PADDED)
_MIRRORED = (HALF - 1 - np.abs(HALF - 1 - np.abs(_COLUMNS - REACH))).astype(np.uint32)
_STORED_COLUMN = (_COLUMNS % PATCH * _PHASE + _COLUMNS // PATCH).astype(np.uint32)
_TILE = np.array([y * _ROW + x * LANES for y, x in np.ndindex(PATCH, PATCH)])

_ORDER = np.lexsort(OFFSETS.T)  # Column by column, as those offsets read the same vectors.
_POSITIONS = np.argsort(_ORDER) * LANES
_MOVES = np.pad(OFFSETS[_ORDER] @ [_ROW, LANES], (0, -len(OFFSETS) % _AT_ONCE))


def differences(halves: np.ndarray) -> np.ndarray:
    out = np.empty((len(halves), GRID, GRID, BINS + 1), np.float32)
    run_sliced(_differences, len(halves), halves, out)
    return out


def similarities(surfaces: np.ndarray) -> np.ndarray:
    out = np.empty((len(surfaces), GRID * GRID, BINS), np.float32)
    run_sliced(_similarities, len(surfaces) * GRID * GRID, surfaces.reshape(-1, BINS + 1), out, grain=1 << 14)
    return out


@kernel
def _similarities(start: int, stop: int, surfaces: np.ndarray, out: np.ndarray) -> None:
    for tile in range(start, stop):
        # Two vectors that overlap cover the tile's bins.
        first, last = load(surfaces, tile * (BINS + 1)), load(surfaces, tile * (BINS + 1) + BINS - LANES)
        least, scale = smallest(vmin(first, last)), 1 / max(surfaces[tile, BINS], NOISE)
        store(out, tile * BINS, vexp(vmax((least - first) * scale, LEAST_EXPONENT)))
        store(out, (tile + 1) * BINS - LANES, vexp(vmax((least - last) * scale, LEAST_EXPONENT)))


@kernel
def _differences(start: int, stop: int, halves: np.ndarray, out: np.ndarray) -> None:
    phases, shifted = np.zeros((_PADDED, PATCH * _PHASE), np.float32), aligned(_PADDED * _ROW)
    sums, bin_values = aligned(len(_MOVES) * LANES), np.empty((BINS + 1, LANES), np.float32)
    for image in range(start, stop):
        _deinterleave(halves[image], phases)
        for first in range(0, GRID, LANES):
            for y in range(_PADDED):
                for shift in range(_SHIFTS):
                    source = (y * PATCH + (CORNER + shift) % PATCH) * _PHASE + (CORNER + shift) // PATCH + first
                    store(shifted, y * _ROW + shift * LANES, load(phases, source))
            for row in range(GRID):
                _compare(shifted, (REACH + CORNER + row * PATCH) * _ROW + REACH * LANES, sums)
                _keep_extremes(sums, bin_values)
                for lane in range(min(LANES, GRID - first)):
                    for group in range(BINS + 1):
                        out[image, row, first + lane, group] = bin_values[group, lane]


@register_jitable
def _deinterleave(half: Any, phases: Any) -> None:
    """Mirror an image at its borders, and split each row into ``PATCH`` runs that hold every ``PATCH``-th pixel."""
    for y in range(_PADDED):
        for x in range(_PADDED):
            phases[y, _STORED_COLUMN[x]] = half[_MIRRORED[y], _MIRRORED[x]]


@register_jitable
def _compare(shifted: Any, origin: int, sums: Any) -> None:
    """Fill ``sums`` with a vector for each offset: the differences of the sixteen tiles that start at ``origin``."""
    for first in range(len(_MOVES) // _AT_ONCE):
        offset = first * _AT_ONCE
        move_a, move_b, move_c, move_d = _MOVES[offset], _MOVES[offset + 1], _MOVES[offset + 2], _MOVES[offset + 3]
        sum_a = sum_b = sum_c = sum_d = splat(0)
        for i in range(PATCH * PATCH):
            pixel = origin + _TILE[i]
            still = load(shifted, pixel)
            a, b = still - load(shifted, pixel + move_a), still - load(shifted, pixel + move_b)
            c, d = still - load(shifted, pixel + move_c), still - load(shifted, pixel + move_d)
            sum_a, sum_b, sum_c, sum_d = sum_a + a * a, sum_b + b * b, sum_c + c * c, sum_d + d * d
        store(sums, offset * LANES, sum_a)
        store(sums, (offset + 1) * LANES, sum_b)
        store(sums, (offset + 2) * LANES, sum_c)
        store(sums, (offset + 3) * LANES, sum_d)


@register_jitable
def _keep_extremes(sums: Any, bin_values: Any) -> None:
    """Fill ``bin_values`` [BINS + 1, LANES] with each bin's smallest difference, and then the contrast."""
    for group in range(BINS + 1):
        least, greatest = splat(np.inf), splat(0)
        for offset in range(GROUPS[group], GROUPS[group + 1]):
            difference = load(sums, _POSITIONS[np.uint64(offset)])
            least, greatest = vmin(least, difference), vmax(greatest, difference)
        store(bin_values, group * LANES, least if group < BINS else greatest)
