"""Turns a concept's heat map over a photo's patches into a bounding box."""

from math import ceil, floor

import numpy as np

from gpu_hcp.decode.windows import Windows

DROP = 1.75
"""A box grows over the patches whose log-probability is within this much of the peak."""

Box = tuple[int, int, int, int]
"""The x, y, width and height of a box, in pixels of the upright photo."""


def boxes_of(heat: np.ndarray, size: tuple[int, int]) -> list[Box]:
    """Return a box for each heat map [k, grid²], around the connected high-scoring patches that hold its peak.

    ``size`` is the photo's width and height. The patches of a very long photo are those of its windows.
    """
    grid = round(heat.shape[1] ** 0.5)
    maps = _in_order(heat.reshape(-1, grid, grid), size)
    # Smooth the maps, as the network often gathers information about an object in lone patches far from it.
    maps = (maps + _neighbours(maps, "edge").mean(0)) / 2
    peak = maps.max((1, 2), keepdims=True)
    hot, inside = maps >= peak - DROP, maps == peak
    while (grown := _neighbours(inside, "constant").any(0) & hot).sum() > inside.sum():
        inside = grown
    return _enclosing(inside, size)


def box_around(patches: np.ndarray, size: tuple[int, int]) -> Box:
    """Return the box that encloses the patches in a mask, bool [grid²], for a photo of that width and height."""
    return _enclosing(_in_order(patches.reshape(1, round(len(patches) ** 0.5), -1), size), size)[0]


def _in_order(maps: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return maps [k, grid, grid] as [k, rows, columns], with the patches in the order that they have in the photo."""
    windows = Windows.of(size)
    return windows.unfolded(maps) if windows and maps.shape[1] > 1 else maps


def _enclosing(inside: np.ndarray, size: tuple[int, int]) -> list[Box]:
    """Return the bounding box in pixels of each mask, bool [k, rows, columns]."""
    spans, boxes, windows = [], [], Windows.of(size)
    for present in inside.max(1), inside.max(2):
        count = present.shape[1]
        spans.append((present.argmax(1) / count, (count - present[:, ::-1].argmax(1)) / count))
    (lefts, rights), (tops, bottoms) = spans
    for corners in zip(lefts, tops, rights, bottoms, strict=True):
        # A box that reaches from the first window to the last is taken to go on beyond them.
        if windows and corners[windows.is_tall :: 2] != (0, 1):
            corners = windows.in_picture(corners)
        left, top, right, bottom = np.multiply(corners, (*size, *size)).round(6)
        boxes.append((floor(left), floor(top), ceil(right) - floor(left), ceil(bottom) - floor(top)))
    return boxes


def _neighbours(maps: np.ndarray, border: str) -> np.ndarray:
    """Return each patch's 3x3 neighbourhood, [9, k, rows, columns]. ``border`` is a mode of ``np.pad``."""
    padded, (_, rows, columns) = np.pad(maps, ((0, 0), (1, 1), (1, 1)), border), maps.shape  # type: ignore[call-overload]
    return np.array([padded[:, y : y + rows, x : x + columns] for y in range(3) for x in range(3)])
