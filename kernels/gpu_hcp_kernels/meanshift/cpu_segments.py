"""Mean shift on the CPU: groups the modes into segments by union-find."""

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.meanshift import GRID, JOIN_RADIUS, KEPT, MIN_AREA
from gpu_hcp_kernels.simd import kernel
from gpu_hcp_kernels.threads import run_sliced

_PIXELS = GRID * GRID
_NO_CHOICE = 1 << 60


def segments(modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    masks, boxes = np.empty((len(modes), GRID, GRID), np.uint8), np.zeros((len(modes), KEPT, 4), np.int64)
    run_sliced(_segments, len(modes), modes, masks, boxes)
    return masks, boxes


@kernel
def _segments(start: int, stop: int, modes: np.ndarray, masks: np.ndarray, boxes: np.ndarray) -> None:
    parent = np.empty(_PIXELS, np.uint32)
    sums = np.empty((_PIXELS, 4), np.int32)  # For each segment, the sums of its three channels, and its area.
    borders, all_labels = np.empty((2 * _PIXELS, 2), np.uint32), np.empty(_PIXELS, np.uint32)
    rank = np.empty(_PIXELS, np.uint8)
    for image in range(start, stop):
        colour = modes[image].reshape(3, _PIXELS)
        for pixel in range(_PIXELS):
            parent[pixel], all_labels[pixel], sums[pixel, 3] = pixel, pixel, 1
            for channel in range(3):
                sums[pixel, channel] = colour[channel, pixel]
        count = _join_alike(sums, parent, borders)
        labels = _settle(all_labels, parent, sums)
        while count:
            count = _merge_small(labels, parent, sums, borders, count)
            labels = _settle(labels, parent, sums)
        _rank_by_area(labels, sums, rank, boxes[image])
        _paint(parent, rank, masks[image], boxes[image])


@register_jitable(inline="always")
def _join(parent: np.ndarray, a: int, b: int) -> None:
    while parent[a] != a:
        a = parent[a]
    while parent[b] != b:
        b = parent[b]
    parent[max(a, b)] = min(a, b)


@register_jitable(inline="always")
def _distance(colours: np.ndarray, a: int, b: int) -> int:
    return (
        (colours[a, 0] - colours[b, 0]) ** 2
        + (colours[a, 1] - colours[b, 1]) ** 2
        + (colours[a, 2] - colours[b, 2]) ** 2
    )


@register_jitable
def _join_alike(colours: np.ndarray, parent: np.ndarray, borders: np.ndarray) -> int:
    """Join neighbours of similar colour. List the other pairs of neighbours in ``borders``, and return their number."""
    count = 0
    for pixel in range(_PIXELS):
        for other in (pixel - 1 if pixel % GRID else -1, pixel - GRID):
            if other < 0:
                continue
            if _distance(colours, pixel, other) <= JOIN_RADIUS**2:
                _join(parent, parent[pixel], parent[other])
            else:
                borders[count, 0], borders[count, 1] = pixel, other
                count += 1
    return count


@register_jitable
def _settle(labels: np.ndarray, parent: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Point the ascending ``labels`` directly at their roots, add their sums to the roots', and return the roots."""
    roots = 0
    for label in labels:
        root = parent[label] = parent[parent[label]]
        if root == label:
            labels[roots] = label
            roots += 1
        else:
            for column in range(4):
                sums[root, column] += sums[label, column]
    return labels[:roots]


@register_jitable
def _merge_small(labels: np.ndarray, parent: np.ndarray, sums: np.ndarray, borders: np.ndarray, count: int) -> int:
    """Join each small segment to its most similar neighbour, once. Keep only their ``borders``, and count them."""
    means, choice = np.empty((_PIXELS, 3), np.int32), np.empty(_PIXELS, np.int64)
    for label in labels:
        choice[label] = _NO_CHOICE
        for channel in range(3):
            means[label, channel] = (2 * sums[label, channel] + sums[label, 3]) // (2 * sums[label, 3])
    kept = 0
    for border in range(count):
        a, b = parent[borders[border, 0]], parent[borders[border, 1]]
        borders[kept, 0], borders[kept, 1] = a, b
        kept += (a != b) & (min(sums[a, 3], sums[b, 3]) < MIN_AREA)
    for border in range(kept):
        a, b = borders[border, 0], borders[border, 1]
        distance = _distance(means, a, b) * _PIXELS
        choice[a], choice[b] = min(choice[a], distance + b), min(choice[b], distance + a)
    for label in labels:
        if sums[label, 3] < MIN_AREA:
            _join(parent, label, np.uint32(choice[label] % _PIXELS))
    return kept


@register_jitable
def _rank_by_area(labels: np.ndarray, sums: np.ndarray, rank: np.ndarray, boxes: np.ndarray) -> None:
    """Write each label's ``rank``, which is at most KEPT, and start an empty box for each segment that is kept."""
    for label in labels:
        ahead = 0
        for other in labels:
            ahead += (sums[other, 3] > sums[label, 3]) | ((sums[other, 3] == sums[label, 3]) & (other < label))
        rank[label] = min(ahead, KEPT)
        if ahead < KEPT:
            boxes[ahead, 0] = boxes[ahead, 1] = GRID


@register_jitable
def _paint(parent: np.ndarray, rank: np.ndarray, mask: np.ndarray, boxes: np.ndarray) -> None:
    """Write each pixel's segment rank to ``mask``, and grow the segments' ``boxes`` to cover their pixels."""
    for y in range(GRID):
        for x in range(GRID):
            root = parent[y * GRID + x] = parent[parent[y * GRID + x]]
            position = mask[y, x] = rank[root]
            if position < KEPT:
                boxes[position, 0], boxes[position, 1] = min(boxes[position, 0], x), min(boxes[position, 1], y)
                boxes[position, 2], boxes[position, 3] = max(boxes[position, 2], x + 1), y + 1
