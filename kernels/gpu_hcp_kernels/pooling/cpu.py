"""Spatial pyramids on the CPU."""

import numpy as np

from gpu_hcp_kernels.planes import SIDE
from gpu_hcp_kernels.pooling import pyramid_size
from gpu_hcp_kernels.simd import kernel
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
    grid = 1 << (levels - 1)
    finest = grid * grid * words
    # Points outside the box fall into spare bins past the finest level, which saves a branch.
    bins = np.empty(2 * finest + words, np.float32)
    column, row = np.empty(SIDE, np.uint32), np.empty(SIDE, np.uint32)
    folded = (np.arange(2 * words) % words).astype(np.uint32)
    for region in range(start, stop):
        image, (left, top, right, bottom) = owner[region], boxes[region]
        column[:], row[:], bins[:] = finest, finest, 0
        for i in range(left, right):
            column[i] = (i - left) * grid // (right - left) * words
        for i in range(top, bottom):
            row[i] = (i - top) * grid // (bottom - top) * grid * words
        xs, ys, word_ids, weights = x[image], y[image], word[image], weight[image]
        for i in range(count[image]):
            bins[row[ys[i]] + column[xs[i]] + folded[np.uint16(word_ids[i])]] += weights[i]
        _fill_levels(bins[:finest], grid, words, out[region])


@kernel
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


@kernel
def _sum(values: np.ndarray) -> np.float32:
    result = np.float32(0)
    for i in range(len(values)):
        result += values[i]
    return result
