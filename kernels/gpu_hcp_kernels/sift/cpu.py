"""Hessian-affine points and their descriptors on the CPU. Each row of a patch is one SIMD vector."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.alignment import aligned
from gpu_hcp_kernels.compaction.cpu import append_lanes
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
from gpu_hcp_kernels.sift.bilinear import interpolate, pair_rows
from gpu_hcp_kernels.simd import (
    LANES,
    iota,
    kernel,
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
_SAMPLES = PATCH * PATCH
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
    flat, response = aligned((_LEVELS + 1) * _PLANE), aligned(_LEVELS * _PLANE)
    flat[_LEVELS * _PLANE :], response[:] = 0, 0
    space, peaks = flat.reshape(_LEVELS + 1, HALF, HALF), np.empty(_LEVELS * _PLANE, np.uint32)
    strongest = np.empty(POINTS, np.uint32)
    pairs = np.empty(((_LEVELS - 2) * _PLANE + 1, 2), np.float32)  # Patches come from all but the last two levels.
    patch, gradients = aligned((PATCH + 2) * PATCH), aligned(2 * _SAMPLES)
    places, corners = aligned(2 * _SAMPLES), np.empty(_SAMPLES, np.uint32)
    for image in range(start, stop):
        for level in range(_LEVELS):
            blur(space[level - 1] if level else halves[image], blurs[level], space[level], 0)
        _hessian(space, response)
        count[image] = _rank(response, peaks, _find_peaks(response, peaks), strongest)
        pair_rows(flat, HALF, pairs)
        for point in range(count[image]):
            frame, offset = frames[image, point], strongest[point]
            frame[0], frame[1], frame[2] = offset % HALF, offset // HALF % HALF, offset // _PLANE
            frame[3], frame[5] = 1, 1
            for step in range(ADAPTATIONS + 1):
                _sample_patch(pairs, frame, places, corners, patch)
                _differentiate(patch, gradients)
                if step < ADAPTATIONS:
                    _adapt(gradients, frame)
            _histograms(gradients, descriptors[image, point])
            _root(descriptors[image, point])


@register_jitable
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


@register_jitable
def _find_peaks(response: np.ndarray, peaks: np.ndarray) -> int:
    """List the flat indices of the 3 x 3 x 3 local maxima above ``THRESHOLD`` in ``peaks``, and return their number."""
    in_level = 0
    for level in range(1, _LEVELS - 1):
        for offset in range(level * _PLANE + BORDER * HALF, (level + 1) * _PLANE - BORDER * HALF, LANES):
            around = vmax(_of_three(response, offset - HALF), _of_three(response, offset + HALF))
            around = vmax(around, _of_three(response, offset))
            in_level = append_lanes(peaks, in_level, offset, (load(response, offset) >= around) * (around > THRESHOLD))
    count = 0
    for i in range(in_level):
        peak = np.int64(peaks[i])
        highest = response[peak]
        for plane in (peak - _PLANE, peak + _PLANE):
            for row in (plane - HALF, plane, plane + HALF):
                for neighbour in (row - 1, row, row + 1):
                    highest = max(highest, response[np.uint64(neighbour)])
        peaks[count] = peak
        count += (response[peak] >= highest) & (peak % HALF >= BORDER) & (peak % HALF < HALF - BORDER)
    return count


@register_jitable
def _rank(response: np.ndarray, peaks: np.ndarray, count: int, strongest: np.ndarray) -> int:
    """List up to ``POINTS`` of ``peaks[:count]`` in ``strongest``, in order of response, and return their number.

    A peak's rank is the number of those that precede it. Counting them vectorises, which sorting does not.
    """
    strengths = np.empty(count, np.float32)
    for i in range(count):
        strengths[i] = response[peaks[i]]
    for i in range(count):
        rank = 0
        for other in range(count):
            rank += (strengths[other] > strengths[i]) | ((strengths[other] == strengths[i]) & (other < i))
        if rank < POINTS:
            strongest[rank] = peaks[i]
    return min(count, POINTS)


@register_jitable
def _sample_patch(
    pairs: np.ndarray, frame: np.ndarray, places: np.ndarray, corners: np.ndarray, patch: np.ndarray
) -> None:
    """Sample the patch bilinearly, with the image's border repeated, between the two spare rows of ``patch``."""
    level = int(frame[2])
    origin, spacing = np.float32((level - 1) * _PLANE), np.float32(SPACING * SIGMAS[level])
    across = (iota() - (PATCH - 1) / 2) * spacing
    x = vmin(vmax(across * frame[3] + frame[0], 0), HALF - 1)
    left, middle, shear, height = vfloor(x), frame[1], frame[4], frame[5]
    for row in range(PATCH):
        y = across * shear + (middle + np.float32(row - (PATCH - 1) / 2) * spacing * height)
        y = vmin(vmax(y, 0), HALF - 1)
        top = vfloor(y)
        store(places, row * PATCH, top * HALF + (left + origin))
        store(places, _SAMPLES + row * PATCH, y - top)
    for i in range(_SAMPLES):
        corners[i] = np.int32(places[i])
    for first in range(0, _SAMPLES, PATCH):
        store(patch, PATCH + first, interpolate(pairs, corners, first, x - left, load(places, _SAMPLES + first)))


@register_jitable
def _differentiate(patch: np.ndarray, gradients: np.ndarray) -> None:
    """Take the patch's central differences along x and then along y, with its border repeated."""
    store(patch, 0, load(patch, PATCH))
    store(patch, (PATCH + 1) * PATCH, load(patch, _SAMPLES))
    for offset in range(PATCH, (PATCH + 1) * PATCH, PATCH):
        before = where(iota() > 0, load(patch, offset - 1), load(patch, offset))
        after = where(iota() < PATCH - 1, load(patch, offset + 1), load(patch, offset))
        store(gradients, offset - PATCH, after - before)
        store(gradients, offset - PATCH + _SAMPLES, load(patch, offset + PATCH) - load(patch, offset - PATCH))


@register_jitable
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


@register_jitable
def _histograms(gradients: np.ndarray, descriptor: np.ndarray) -> None:
    """Fill the descriptor with histograms of 8 gradient directions in 4 x 4 cells. This overwrites ``gradients``."""
    for offset in range(0, _SAMPLES, PATCH):
        gx, gy = load(gradients, offset), load(gradients, offset + _SAMPLES)
        store(gradients, offset, vsqrt(gx * gx + gy * gy))
        store(gradients, offset + _SAMPLES, turns(gy, gx) * 8)
    for direction in range(1, 9):
        if direction == 8:  # The last bin is also the first, so the angles that vote for it go round once more.
            for offset in range(_SAMPLES, 2 * _SAMPLES, PATCH):
                angle = load(gradients, offset)
                store(gradients, offset, angle + 8 * (angle < 1))
        first = second = third = fourth = splat(0)
        for row in range(PATCH):
            magnitude, angle = load(gradients, row * PATCH), load(gradients, _SAMPLES + row * PATCH)
            vote = magnitude - magnitude * vmin(vabs(angle - direction), 1)
            first, second = first + vote * CELL_WINDOWS[0, row], second + vote * CELL_WINDOWS[1, row]
            third, fourth = third + vote * CELL_WINDOWS[2, row], fourth + vote * CELL_WINDOWS[3, row]
        cells = descriptor[direction % 8 * 16 :]
        for column in range(4):
            window = load(CELL_WINDOWS, column * PATCH)
            cells[column], cells[column + 4] = total(first * window), total(second * window)
            cells[column + 8], cells[column + 12] = total(third * window), total(fourth * window)


@register_jitable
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
