"""Spatial pyramids on the CPU."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.compaction.cpu import append_lanes
from gpu_hcp_kernels.pooling import pyramid_size
from gpu_hcp_kernels.simd import LANES, kernel, largest, load, smallest, store, vfloor, vmax, vmin
from gpu_hcp_kernels.threads import run_sliced


def pyramids(
    points: tuple[np.ndarray, ...], boxes: np.ndarray, owner: np.ndarray, levels: int, words: int
) -> np.ndarray:
    out = np.empty((len(boxes), pyramid_size(levels, words)), np.float32)
    run_sliced(_pyramids, len(boxes), points, boxes, owner, levels, words, out, grain=8)
    return out


@kernel
def _pyramids(
    start: int,
    stop: int,
    points: tuple[np.ndarray, ...],
    boxes: np.ndarray,
    owner: np.ndarray,
    levels: int,
    words: int,
    out: np.ndarray,
) -> None:
    x, y, word, weight, count = points
    grid, room = 1 << (levels - 1), x.shape[1] + LANES
    histograms, unpacked = np.empty(grid * grid * words, np.float32), np.empty((3, room), np.float32)
    spans = np.empty((room // LANES, 2), np.float32)
    bins, inside = np.empty(room, np.float32), np.empty(room, np.uint32)
    image = -1
    for region in range(start, stop):
        if owner[region] != image:
            image = owner[region]
            _unpack(x[image], y[image], word[image], count[image], words, unpacked, spans)
        histograms[:], weights = 0, weight[image]
        for i in range(_locate(unpacked, spans, count[image], boxes[region], grid, words, bins, inside)):
            histograms[np.uint32(bins[inside[i]])] += weights[inside[i]]
        _fill_levels(histograms, grid, words, out[region])


@register_jitable
def _unpack(x: Any, y: Any, word: Any, count: int, words: int, unpacked: Any, spans: Any) -> None:
    """Convert one image's points to floats, and follow them with a vector of points that lie outside every box.

    ``spans`` gets each vector's least and greatest y. Points mostly come row by row, so a box can skip most vectors.
    """
    for i in range(count):
        unpacked[0, i], unpacked[1, i], unpacked[2, i] = x[i], y[i], np.int16(word[i] - words * (word[i] >= words))
    for i in range(count, count + LANES):
        unpacked[0, i], unpacked[1, i], unpacked[2, i] = -1, -1, 0
    for first in range(0, count, LANES):
        rows = load(unpacked, unpacked.shape[1] + first)
        spans[first // LANES, 0], spans[first // LANES, 1] = smallest(rows), largest(rows)


@register_jitable
def _locate(unpacked: Any, spans: Any, count: int, box: Any, grid: int, words: int, bins: Any, inside: Any) -> int:
    """Compute the points' ``bins`` at the finest level, list those ``inside`` the box, and return their number."""
    # Half a step keeps each quotient away from whole numbers, so that rounding cannot change its floor.
    left, top, nudge = np.float32(box[0]), np.float32(box[1]), np.float32(0.5 / grid)
    across, down = np.float32(grid / (box[2] - box[0])), np.float32(grid / (box[3] - box[1]))
    room, bottom, found = unpacked.shape[1], np.float32(box[3]), 0
    for vector in range(-(-count // LANES)):
        if spans[vector, 1] < top or spans[vector, 0] >= bottom:
            continue
        first = vector * LANES
        column = (load(unpacked, first) - (left - nudge)) * across
        row = (load(unpacked, room + first) - (top - nudge)) * down
        store(bins, first, (vfloor(row) * grid + vfloor(column)) * words + load(unpacked, 2 * room + first))
        found = append_lanes(inside, found, first, (vmin(column, row) > 0) * (vmax(column, row) < grid))
    return found


@register_jitable
def _fill_levels(finest: np.ndarray, grid: int, words: int, pyramid: np.ndarray) -> None:
    """Normalise the finest level's histograms, sum them into the coarser levels, and take square roots."""
    scale = np.float32(1) / max(_sum(finest), np.float32(1e-12))
    first = len(pyramid) - len(finest)
    level = pyramid[first:]
    for i in range(len(finest)):
        level[i] = finest[i] * scale
    while grid > 1:
        finer, grid = pyramid[first:], grid // 2
        first -= grid * grid * words
        for cell in range(grid * grid):
            corner = (cell // grid * 4 * grid + cell % grid * 2) * words
            a, b = finer[corner:], finer[corner + words :]
            c, d = a[2 * grid * words :], b[2 * grid * words :]
            level = pyramid[first + cell * words :]
            for i in range(words):
                level[i] = a[i] + b[i] + c[i] + d[i]
    for i in range(len(pyramid)):
        pyramid[i] = np.sqrt(pyramid[i])


@register_jitable
def _sum(values: np.ndarray) -> np.float32:
    result = np.float32(0)
    for i in range(len(values)):
        result += values[i]
    return result
