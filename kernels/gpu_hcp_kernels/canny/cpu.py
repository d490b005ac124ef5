"""Canny edges on the CPU, one image at a time so that it stays in the cache."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.alignment import aligned
from gpu_hcp_kernels.canny import DIRECTIONS, HIGH, LOW, RADIUS, SIGMA
from gpu_hcp_kernels.compaction.cpu import append_lanes
from gpu_hcp_kernels.planes import SIDE, gaussian_taps
from gpu_hcp_kernels.planes.cpu import blur, to_grey, turns
from gpu_hcp_kernels.simd import LANES, kernel, load, store, vabs, vfloor, vmax, vsqrt, where
from gpu_hcp_kernels.threads import run_sliced

_ROW = SIDE + LANES  # The row stride of the planes, which have a margin of at least one pixel.
_PLANE = (SIDE + 2) * _ROW
_TAPS = gaussian_taps(SIGMA, RADIUS)
_SLOPE = math.tan(math.pi / 8)
_NEIGHBOURS = (-_ROW - 1, -_ROW, -_ROW + 1, -1, 1, _ROW - 1, _ROW, _ROW + 1)
_WEAK, _STRONG = 1, 2


def edges(pixels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the edge points' ``x``, ``y``, ``word`` and ``weight`` [n, SIDE * SIDE], and their ``count`` [n]."""
    shape = len(pixels), SIDE * SIDE
    x, y = np.empty(shape, np.uint8), np.empty(shape, np.uint8)
    word, weight = np.empty(shape, np.int16), np.empty(shape, np.float32)
    count = np.empty(len(pixels), np.int64)
    run_sliced(_edges, len(pixels), pixels, x, y, word, weight, count)
    return x, y, word, weight, count


@kernel
def _edges(
    start: int,
    stop: int,
    pixels: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    word: np.ndarray,
    weight: np.ndarray,
    count: np.ndarray,
) -> None:
    # The first pixel of every row, which follows the margin, starts a cache line.
    planes = aligned(5 * _PLANE + LANES)[LANES - 1 : -1].reshape(5, _PLANE)
    smooth, gx, gy, magnitude, state = planes[0].reshape(-1, _ROW), planes[1], planes[2], planes[3], planes[4]
    magnitude[:], state[:] = 0, 0
    grey, gathered = aligned(SIDE * SIDE).reshape(SIDE, SIDE), np.zeros((2, SIDE * SIDE), np.float32)
    ridge, stack = np.empty(SIDE * SIDE + LANES, np.uint32), np.empty(SIDE * SIDE + 1, np.uint32)
    for image in range(start, stop):
        to_grey(pixels[image], grey)
        blur(grey, _TAPS, smooth, 1)
        _repeat_border(smooth)
        candidates = 0
        _gradients(smooth, 1, gx, gy, magnitude)
        for row in range(1, SIDE + 1):
            if row < SIDE:
                _gradients(smooth, row + 1, gx, gy, magnitude)
            candidates = _thin(gx, gy, magnitude, row, state, ridge, candidates)
        _follow(state, ridge[:candidates], stack)
        count[image] = edge_count = _keep_strong(state, ridge, candidates)
        for i in range(edge_count):
            weight[image, i], gathered[0, i], gathered[1, i] = magnitude[ridge[i]], gx[ridge[i]], gy[ridge[i]]
        for i in range(edge_count):
            x[image, i], y[image, i] = ridge[i] % _ROW - 1, ridge[i] // _ROW - 1
        _directions(gathered, edge_count, word[image])


@register_jitable
def _repeat_border(smooth: Any) -> None:
    for i in range(1, SIDE + 1):
        smooth[i, 0], smooth[i, SIDE + 1] = smooth[i, 1], smooth[i, SIDE]
    for i in range(SIDE + 2):
        smooth[0, i], smooth[SIDE + 1, i] = smooth[1, i], smooth[SIDE, i]


@register_jitable
def _gradients(smooth: Any, row: int, gx: Any, gy: Any, magnitude: Any) -> None:
    """Compute the Sobel gradients of one row."""
    for index in range(row * _ROW + 1, row * _ROW + 1 + SIDE, LANES):
        falling = load(smooth, index + _ROW + 1) - load(smooth, index - _ROW - 1)
        rising = load(smooth, index - _ROW + 1) - load(smooth, index + _ROW - 1)
        across = falling + rising + 2 * (load(smooth, index + 1) - load(smooth, index - 1))
        down = falling - rising + 2 * (load(smooth, index + _ROW) - load(smooth, index - _ROW))
        store(gx, index, across)
        store(gy, index, down)
        store(magnitude, index, vsqrt(across * across + down * down + 1e-6))


@register_jitable
def _thin(gx: Any, gy: Any, magnitude: Any, row: int, state: Any, ridge: Any, count: int) -> int:
    """Mark a row's maxima along the gradient as weak or strong, append them to ``ridge``, and return its new length."""
    for index in range(row * _ROW + 1, row * _ROW + 1 + SIDE, LANES):
        here, x, y = load(magnitude, index), load(gx, index), load(gy, index)
        # Of two equal pixels across a horizontal or vertical edge, the first is kept.
        across = where(here >= load(magnitude, index + 1), load(magnitude, index - 1), here)
        down = where(here >= load(magnitude, index + _ROW), load(magnitude, index - _ROW), here)
        falling = vmax(load(magnitude, index - _ROW - 1), load(magnitude, index + _ROW + 1))
        rising = vmax(load(magnitude, index - _ROW + 1), load(magnitude, index + _ROW - 1))
        steep = where(vabs(x) < vabs(y) * _SLOPE, down, where(x * y > 0, falling, rising))
        is_ridge = here > vmax(where(vabs(y) < vabs(x) * _SLOPE, across, steep), LOW)
        store(state, index, is_ridge * ((here > HIGH) + 1))
        count = append_lanes(ridge, count, index, is_ridge)
    return count


@register_jitable
def _follow(state: Any, ridge: Any, stack: Any) -> None:
    """Apply hysteresis: promote weak pixels that connect to a strong one. It starts from the weak, which are fewer."""
    seeds = np.uint64(0)
    for i in range(len(ridge)):
        stack[seeds] = ridge[i]
        seeds += np.uint64(state[ridge[i]] == _WEAK)
    depth = np.uint64(0)
    for i in range(np.int64(seeds)):
        seed, strongest = stack[i], np.float32(0)
        for offset in _NEIGHBOURS:
            strongest = max(strongest, state[np.uint64(seed + offset)])
        stack[depth], state[seed] = seed, max(strongest, np.float32(_WEAK))
        depth += np.uint64(strongest == _STRONG)
    top = np.int64(depth)
    while top:
        top -= 1
        index = stack[np.uint64(top)]
        for offset in _NEIGHBOURS:
            neighbour = np.uint64(index + offset)
            if state[neighbour] == _WEAK:
                state[neighbour], stack[np.uint64(top)] = _STRONG, neighbour
                top += 1


@register_jitable
def _keep_strong(state: Any, ridge: Any, count: int) -> int:
    """Keep the strong pixels among the first ``count`` of ``ridge``, and return their number."""
    kept = np.uint64(0)
    for i in range(count):
        ridge[kept] = index = ridge[i]
        kept += np.uint64(state[index] == _STRONG)
    return int(kept)


@register_jitable
def _directions(gradients: Any, count: int, word: Any) -> None:
    """Write the direction bins of the first ``count`` of ``gradients`` [2, SIDE * SIDE], which this overwrites."""
    for i in range(0, count, LANES):
        nearest = vfloor(turns(load(gradients, SIDE * SIDE + i), load(gradients, i)) * DIRECTIONS + 0.5)
        store(gradients, i, where(nearest < DIRECTIONS, nearest, 0))
    for i in range(count):
        word[i] = gradients[0, i]
