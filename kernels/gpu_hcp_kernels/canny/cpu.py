"""Canny edges on the CPU, one image at a time so that it stays in the cache."""

import math

import numpy as np

from gpu_hcp_kernels.canny import DIRECTIONS, HIGH, LOW, RADIUS, SIGMA
from gpu_hcp_kernels.planes import SIDE, gaussian_taps
from gpu_hcp_kernels.planes.cpu import blur, to_grey, turns
from gpu_hcp_kernels.simd import LANES, kernel, load, store, vabs, vfloor, vsqrt, where
from gpu_hcp_kernels.threads import run_sliced

_ROW = SIDE + 2  # The row stride of the planes, which have a margin of one pixel.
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
    grey, smooth = np.empty((SIDE, SIDE), np.float32), np.empty((_ROW, _ROW), np.float32)
    planes = np.zeros((4, _ROW * _ROW), np.float32)
    magnitude, direction, step, state = planes[0], planes[1], planes[2], planes[3]
    ridge, stack = np.empty(SIDE * SIDE + 1, np.uint32), np.empty(SIDE * SIDE + 1, np.int64)
    for image in range(start, stop):
        to_grey(pixels[image], grey)
        blur(grey, _TAPS, smooth, 1)
        _gradients(smooth, magnitude, direction, step)
        candidates = _thin(magnitude, step, state, ridge)
        _follow(state, ridge[:candidates], stack)
        edge_count = 0
        for index in ridge[:candidates]:
            x[image, edge_count], y[image, edge_count] = index % _ROW - 1, index // _ROW - 1
            word[image, edge_count], weight[image, edge_count] = direction[index], magnitude[index]
            edge_count += state[index] == _STRONG
        count[image] = edge_count


@kernel
def _gradients(smooth: np.ndarray, magnitude: np.ndarray, direction: np.ndarray, step: np.ndarray) -> None:
    """Compute the Sobel gradients. ``step`` is the offset in memory of the neighbour along the gradient."""
    for i in range(1, SIDE + 1):
        smooth[i, 0], smooth[i, SIDE + 1] = smooth[i, 1], smooth[i, SIDE]
    for i in range(_ROW):
        smooth[0, i], smooth[SIDE + 1, i] = smooth[1, i], smooth[SIDE, i]
    for row in range(1, SIDE + 1):
        for index in range(row * _ROW + 1, row * _ROW + 1 + SIDE, LANES):
            falling = load(smooth, index + _ROW + 1) - load(smooth, index - _ROW - 1)
            rising = load(smooth, index - _ROW + 1) - load(smooth, index + _ROW - 1)
            gx = falling + rising + 2 * (load(smooth, index + 1) - load(smooth, index - 1))
            gy = falling - rising + 2 * (load(smooth, index + _ROW) - load(smooth, index - _ROW))
            store(magnitude, index, vsqrt(gx * gx + gy * gy + 1e-6))
            nearest = vfloor(turns(gy, gx) * DIRECTIONS + 0.5)
            store(direction, index, where(nearest < DIRECTIONS, nearest, 0))
            steep = where(vabs(gx) < vabs(gy) * _SLOPE, _ROW, where(gx * gy > 0, _ROW + 1, _ROW - 1))
            store(step, index, where(vabs(gy) < vabs(gx) * _SLOPE, 1, steep))


@kernel
def _thin(magnitude: np.ndarray, step: np.ndarray, state: np.ndarray, ridge: np.ndarray) -> int:
    """Mark maxima along the gradient as weak or strong, list them in ``ridge``, and return their number."""
    for row in range(1, SIDE + 1):
        for index in range(row * _ROW + 1, row * _ROW + 1 + SIDE, LANES):
            here, along = load(magnitude, index), load(step, index)
            # Of two equal pixels across a horizontal or vertical edge, the first is kept.
            across = (here > load(magnitude, index - 1)) * (here >= load(magnitude, index + 1))
            down = (here > load(magnitude, index - _ROW)) * (here >= load(magnitude, index + _ROW))
            falling = (here > load(magnitude, index - _ROW - 1)) * (here > load(magnitude, index + _ROW + 1))
            rising = (here > load(magnitude, index - _ROW + 1)) * (here > load(magnitude, index + _ROW - 1))
            peak = where(along < 2, across, where(along < _ROW, rising, where(along > _ROW, falling, down)))
            store(state, index, peak * ((here > LOW) + (here > HIGH)))
    edge_count = np.uint64(0)
    for index in range(_ROW, _ROW * (SIDE + 1)):
        ridge[edge_count] = index
        edge_count += np.uint64(state[index] > 0)
    return int(edge_count)


@kernel
def _follow(state: np.ndarray, ridge: np.ndarray, stack: np.ndarray) -> None:
    """Apply hysteresis: promote weak pixels that connect to a strong one. It starts from the weak, which are fewer."""
    for seed in ridge:
        if state[seed] != _WEAK:
            continue
        touches = False
        for offset in _NEIGHBOURS:
            touches |= state[seed + offset] == _STRONG
        if not touches:
            continue
        state[seed], stack[0], depth = _STRONG, seed, 1
        while depth:
            depth -= 1
            index = stack[depth]
            for offset in _NEIGHBOURS:
                if state[index + offset] == _WEAK:
                    state[index + offset], stack[depth] = _STRONG, index + offset
                    depth += 1
