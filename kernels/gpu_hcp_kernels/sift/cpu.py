"""Hessian-affine points and their descriptors on the CPU. Each row of a patch is one SIMD vector."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.planes.cpu import blur, turns
from gpu_hcp_kernels.sift import (
    ADAPTATIONS,
    BLURS,
    BORDER,
    CELL_WINDOWS,
    CLIP,
    HALF,
    MAX_ELONGATION,
    MOMENT_WINDOW,
    PATCH,
    POINTS,
    SIGMAS,
    SPACING,
    THRESHOLD,
)
from gpu_hcp_kernels.simd import (
    LANES,
    gather,
    iota,
    kernel,
    largest,
    load,
    splat,
    store,
    total,
    vabs,
    vfloor,
    vmax,
    vmin,
    vsqrt,
    where,
)
from gpu_hcp_kernels.threads import run_sliced

_LEVELS = len(SIGMAS)
_PLANE = HALF * HALF
_SIZE = 8 * 4 * 4


def describe(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    frames = np.zeros((len(halves), POINTS, 6), np.float32)
    descriptors = np.zeros((len(halves), POINTS, _SIZE), np.float32)
    count = np.empty(len(halves), np.int64)
    run_sliced(_describe, len(halves), halves, BLURS, frames, descriptors, count)
    return frames, descriptors, count


@kernel
def _describe(
    start: int,
    stop: int,
    halves: np.ndarray,
    blurs: tuple[np.ndarray, ...],
    frames: np.ndarray,
    descriptors: np.ndarray,
    count: np.ndarray,
) -> None:
    # The spare plane lets vectors read past the last level; those lanes are never used.
    space = np.zeros((_LEVELS + 1, HALF, HALF), np.float32)
    response = np.zeros(_LEVELS * _PLANE, np.float32)
    peaks = np.empty(_LEVELS * _PLANE, np.int64)
    patch = np.zeros((PATCH + 2, PATCH), np.float32)
    gradients = np.empty((2, PATCH, PATCH), np.float32)
    for image in range(start, stop):
        for level in range(_LEVELS):
            blur(space[level - 1] if level else halves[image], blurs[level], space[level], 0)
        _hessian(space, response)
        candidates = peaks[: _find_peaks(response, peaks)]
        strongest = candidates[np.argsort(-response[candidates], kind="mergesort")[:POINTS]]
        count[image] = len(strongest)
        for point, offset in enumerate(strongest):
            frame = frames[image, point]
            frame[0], frame[1], frame[2] = offset % HALF, offset // HALF % HALF, offset // _PLANE
            frame[3], frame[5] = 1, 1
            for _ in range(ADAPTATIONS):
                _patch_gradients(space, frame, patch, gradients)
                _adapt(gradients, frame)
            _patch_gradients(space, frame, patch, gradients)
            _histograms(gradients, descriptors[image, point])
            _root(descriptors[image, point])


@kernel
def _hessian(space: np.ndarray, response: np.ndarray) -> None:
    """Compute the scale-normalised determinant of the Hessian at every level.

    The outermost pixels get no valid response, and ``BORDER`` keeps peaks from touching them.
    """
    for level in range(_LEVELS):
        for offset in range(level * _PLANE + HALF + 1, (level + 1) * _PLANE - HALF, LANES):
            twice = 2 * load(space, offset)
            xx = load(space, offset - 1) + load(space, offset + 1) - twice
            yy = load(space, offset - HALF) + load(space, offset + HALF) - twice
            falling = load(space, offset - HALF - 1) + load(space, offset + HALF + 1)
            xy = 0.25 * (falling - load(space, offset - HALF + 1) - load(space, offset + HALF - 1))
            store(response, offset, (xx * yy - xy * xy) * SIGMAS[level] ** 4)


@register_jitable
def _of_three(response: Any, offset: int) -> Any:
    """Return, in each lane, the maximum of a response and its left and right neighbours."""
    return vmax(vmax(load(response, offset - 1), load(response, offset)), load(response, offset + 1))


@kernel
def _find_peaks(response: np.ndarray, peaks: np.ndarray) -> int:
    """List the flat indices of the 3 x 3 x 3 local maxima above ``THRESHOLD`` in ``peaks``, and return their number."""
    count, flags = 0, np.empty(LANES, np.float32)
    for level in range(1, _LEVELS - 1):
        for offset in range(level * _PLANE + BORDER * HALF, (level + 1) * _PLANE - BORDER * HALF, LANES):
            around = splat(-np.inf)
            for plane in (offset - _PLANE, offset, offset + _PLANE):
                for row in (plane - HALF, plane, plane + HALF):
                    around = vmax(around, _of_three(response, row))
            peak = (load(response, offset) >= around) * (around > THRESHOLD)
            if largest(peak) > 0:
                store(flags, 0, peak)
                for lane in range(LANES):
                    peaks[count] = offset + lane
                    count += (flags[lane] > 0) & (BORDER <= (offset + lane) % HALF < HALF - BORDER)
    return count


@kernel
def _patch_gradients(space: np.ndarray, frame: np.ndarray, patch: np.ndarray, gradients: np.ndarray) -> None:
    """Sample the patch bilinearly, with the image's border repeated, and take its central differences."""
    level = int(frame[2])
    origin, spacing = (level - 1) * _PLANE, np.float32(SPACING * SIGMAS[level])
    across = (iota() - (PATCH - 1) / 2) * spacing
    x = vmin(vmax(across * frame[3] + frame[0], 0), HALF - 1)
    left = vfloor(x)
    for row in range(PATCH):
        y = across * frame[4] + (frame[1] + np.float32(row - (PATCH - 1) / 2) * spacing * frame[5])
        y = vmin(vmax(y, 0), HALF - 1)
        top = vfloor(y)
        offset = top * HALF + left
        upper, lower = gather(space, origin, offset), gather(space, origin + HALF, offset)
        upper += (gather(space, origin + 1, offset) - upper) * (x - left)
        lower += (gather(space, origin + HALF + 1, offset) - lower) * (x - left)
        store(patch, (row + 1) * PATCH, upper + (lower - upper) * (y - top))
    store(patch, 0, load(patch, PATCH))
    store(patch, (PATCH + 1) * PATCH, load(patch, PATCH * PATCH))
    for offset in range(PATCH, (PATCH + 1) * PATCH, PATCH):
        before = where(iota() > 0, load(patch, offset - 1), load(patch, offset))
        after = where(iota() < PATCH - 1, load(patch, offset + 1), load(patch, offset))
        store(gradients, offset - PATCH, after - before)
        store(gradients, offset - PATCH + PATCH * PATCH, load(patch, offset + PATCH) - load(patch, offset - PATCH))


@kernel
def _adapt(gradients: np.ndarray, frame: np.ndarray) -> None:
    """Do one step of affine adaptation: shape A with second moments M becomes the Cholesky factor of A inv(M) A^T."""
    sum_xx = sum_xy = sum_yy = splat(0)
    for row in range(PATCH):
        gx, gy = load(gradients, row * PATCH), load(gradients, (PATCH + row) * PATCH)
        weight = load(MOMENT_WINDOW, 0) * MOMENT_WINDOW[row]
        sum_xx, sum_xy, sum_yy = (
            sum_xx + gx * gx * weight,
            sum_xy + gx * gy * weight,
            sum_yy + gy * gy * weight,
        )
    xx, xy, yy = total(sum_xx), total(sum_xy), total(sum_yy)
    root = np.sqrt(max(xx * yy - xy * xy, 1e-30))
    stretch = np.sqrt(max(yy / root, 1e-6))
    a, c, d = frame[3] * stretch, frame[4] * stretch - frame[5] * xy / root / stretch, frame[5] / stretch
    if a * a + c * c + d * d <= MAX_ELONGATION + 1 / MAX_ELONGATION:
        frame[3], frame[4], frame[5] = a, c, d


@kernel
def _histograms(gradients: np.ndarray, descriptor: np.ndarray) -> None:
    """Fill the descriptor with histograms of 8 gradient directions in 4 x 4 cells. This overwrites ``gradients``."""
    for offset in range(0, PATCH * PATCH, PATCH):
        gx, gy = load(gradients, offset), load(gradients, offset + PATCH * PATCH)
        store(gradients, offset, vsqrt(gx * gx + gy * gy))
        store(gradients, offset + PATCH * PATCH, turns(gy, gx) * 8)
    for direction in range(8):
        first = second = third = fourth = splat(0)
        for row in range(PATCH):
            distance = vabs(load(gradients, (PATCH + row) * PATCH) - direction)
            vote = vmax(1 - vmin(distance, 8 - distance), 0) * load(gradients, row * PATCH)
            first, second = first + vote * CELL_WINDOWS[0, row], second + vote * CELL_WINDOWS[1, row]
            third, fourth = third + vote * CELL_WINDOWS[2, row], fourth + vote * CELL_WINDOWS[3, row]
        for column in range(4):
            window, offset = load(CELL_WINDOWS, column * PATCH), direction * 16 + column
            descriptor[offset], descriptor[offset + 4] = total(first * window), total(second * window)
            descriptor[offset + 8], descriptor[offset + 12] = total(third * window), total(fourth * window)


@kernel
def _root(descriptor: np.ndarray) -> None:
    """Clip the descriptor at CLIP times its norm, scale it to sum 1, and take square roots."""
    squares = clipped = splat(0)
    for offset in range(0, _SIZE, LANES):
        squares += load(descriptor, offset) * load(descriptor, offset)
    ceiling = CLIP * np.sqrt(total(squares))
    for offset in range(0, _SIZE, LANES):
        clipped += vmin(load(descriptor, offset), ceiling)
    scale = 1 / max(total(clipped), 1e-30)
    for offset in range(0, _SIZE, LANES):
        store(descriptor, offset, vsqrt(vmin(load(descriptor, offset), ceiling) * scale))
