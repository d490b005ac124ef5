"""Mean shift on the CPU: the search for modes, in 16-bit integers so that a vector holds twice as many pixels.

Each column of the image is stored with the columns beside it, as a strip eight pixels wide. The window around any pixel
is then 64 consecutive values, of which the last row and column are not used.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.compaction.cpu import append_lanes
from gpu_hcp_kernels.meanshift import COLOUR_RADIUS, GRID, SPATIAL_RADIUS, STEPS
from gpu_hcp_kernels.simd import LANES, kernel, load
from gpu_hcp_kernels.threads import run_sliced

_PIXELS = GRID * GRID
_WIDTH = 8
_STRIP = (GRID + _WIDTH) * _WIDTH
_PLANE = GRID * _STRIP
_FAR = -120  # The lightness outside the image: far from every real one, but a difference's square still fits 16 bits.

_DOWN, _ACROSS = np.divmod(np.arange(_WIDTH * _WIDTH, dtype=np.int16), _WIDTH)
_LIMITS = np.where(np.maximum(_DOWN, _ACROSS) <= 2 * SPATIAL_RADIUS, COLOUR_RADIUS**2 + 1, 0).astype(np.int16)
"""For each place in the window, the squared colour distance below which a pixel counts."""
_PLACES = _DOWN * 256 + _ACROSS
"""Each place's two coordinates in one number. Over a window, neither adds up to 256."""
_COUNT_BITS = 6


def modes(colours: np.ndarray) -> np.ndarray:
    out = np.empty_like(colours)
    run_sliced(_modes, len(colours), colours, out)
    return out


@kernel
def _modes(start: int, stop: int, colours: np.ndarray, out: np.ndarray) -> None:
    strips, line = np.empty(3 * _PLANE, np.int16), np.empty(GRID + _WIDTH, np.int16)
    strips[:], line[:] = _FAR, _FAR
    state = np.empty((4, _PIXELS), np.int32)  # For each pixel: the start of its window, and its L, a and b.
    sums, moved = np.empty((4, _PIXELS), np.int16), np.empty(_PIXELS, np.float32)
    moving = np.empty(_PIXELS + LANES, np.uint32)
    for image in range(start, stop):
        _fill_strips(colours[image], line, strips)
        given, found = colours[image].reshape(3, _PIXELS), out[image].reshape(3, _PIXELS)
        for pixel in range(_PIXELS):
            state[0, pixel], moved[pixel] = pixel % GRID * _STRIP + pixel // GRID * _WIDTH, 1
            state[1, pixel], state[2, pixel], state[3, pixel] = given[0, pixel], given[1, pixel], given[2, pixel]
        # All pixels take one step before any takes the next, so that the CPU can overlap independent pixels.
        for _ in range(STEPS):
            count = 0
            for first in range(0, _PIXELS, LANES):
                count = append_lanes(moving, count, first, load(moved, first))
            _sum_windows(strips, state, moving, count, sums)
            _shift(sums, state, moved)
        for channel in range(3):
            for pixel in range(_PIXELS):
                found[channel, pixel] = state[1 + channel, pixel]


@register_jitable
def _fill_strips(colours: Any, line: Any, strips: Any) -> None:
    """Copy one image into ``strips``, through a ``line`` that has the padding at its ends."""
    for channel in range(3):
        for y in range(GRID):
            for x in range(GRID):
                line[SPATIAL_RADIUS + x] = colours[channel, y, x]
            for x in range(GRID):
                target = channel * _PLANE + x * _STRIP + (y + SPATIAL_RADIUS) * _WIDTH
                for i in range(_WIDTH):
                    strips[np.uint64(target + i)] = line[np.uint64(x + i)]


@register_jitable
def _sum_windows(strips: Any, state: Any, moving: Any, count: int, sums: Any) -> None:
    """Sum the differences in L, a and b, and the places, of the similar pixels in each moving pixel's window.

    The low ``_COUNT_BITS`` bits of the first sum count those pixels. The casts keep the loop in 16-bit lanes.
    """
    for position in range(count):
        pixel = moving[position]
        window = np.int64(np.uint32(state[0, pixel]))
        light, a, b = np.int16(state[1, pixel]), np.int16(state[2, pixel]), np.int16(state[3, pixel])
        sum_light = sum_a = sum_b = sum_places = np.int16(0)
        for i in range(_WIDTH * _WIDTH):
            d_light = np.int16(strips[window + i] - light)
            d_a, d_b = np.int16(strips[window + _PLANE + i] - a), np.int16(strips[window + 2 * _PLANE + i] - b)
            distance = np.int16(_capped_square(d_light) + _capped_square(d_a) + _capped_square(d_b))
            mask = np.int16(-np.int16(distance < _LIMITS[i]))
            sum_light = np.int16(sum_light + (((d_light << _COUNT_BITS) + 1) & mask))
            sum_a, sum_b = np.int16(sum_a + (d_a & mask)), np.int16(sum_b + (d_b & mask))
            sum_places = np.int16(sum_places + (_PLACES[i] & mask))
        sums[0, pixel], sums[1, pixel], sums[2, pixel], sums[3, pixel] = sum_light, sum_a, sum_b, sum_places


@register_jitable
def _capped_square(difference: Any) -> Any:
    return min(np.uint16(difference * difference), np.uint16(COLOUR_RADIUS**2 + 1))


@register_jitable
def _shift(sums: Any, state: Any, moved: Any) -> None:
    """Move each pixel to the rounded mean of its window. ``moved`` becomes zero where that changes nothing.

    A pixel that has stopped keeps the sums that stopped it, so it stays where it is.
    """
    for pixel in range(_PIXELS):
        members, places = np.int32(sums[0, pixel] & ((1 << _COUNT_BITS) - 1)), np.uint16(sums[3, pixel])
        share = np.float32(1) / np.float32(max(members, np.int32(1)))
        x = _rounded((places & 255) - SPATIAL_RADIUS * members, share)
        y = _rounded((places >> 8) - SPATIAL_RADIUS * members, share)
        light = _rounded(sums[0, pixel] >> _COUNT_BITS, share)
        a, b = _rounded(sums[1, pixel], share), _rounded(sums[2, pixel], share)
        state[0, pixel] += x * _STRIP + y * _WIDTH
        state[1, pixel] += light
        state[2, pixel] += a
        state[3, pixel] += b
        moved[pixel] = np.int32(x | y | light | a | b)


@register_jitable
def _rounded(total: Any, share: Any) -> Any:
    """Round a mean. It is a multiple of ``share``, so the extra 0.001 rounds halves up despite the division's error."""
    return np.int32(np.floor(np.float32(np.int32(total)) * share + np.float32(0.501)))
