"""Turns a concept's heat map over a photo's patches into a bounding box."""

import numpy as np

DROP = 1.75
"""A box grows over the patches whose log-probability is within this much of the peak."""

Box = tuple[int, int, int, int]
"""The x, y, width and height of a box, in pixels of the upright photo."""


def boxes_of(heat: np.ndarray, size: tuple[int, int]) -> list[Box]:
    """Return a box for each heat map [k, grid²], around the connected high-scoring patches that hold its peak.

    ``size`` is the photo's width and height.
    """
    grid = round(heat.shape[1] ** 0.5)
    maps = heat.reshape(-1, grid, grid)
    # Smooth the maps, as the network often gathers information about an object in lone patches far from it.
    maps = (maps + _neighbours(maps, "edge").mean(0)) / 2
    peak = maps.max((1, 2), keepdims=True)
    hot, inside = maps >= peak - DROP, maps == peak
    while (grown := _neighbours(inside, "constant").any(0) & hot).sum() > inside.sum():
        inside = grown
    return _enclosing(inside, size)


def box_around(patches: np.ndarray, size: tuple[int, int]) -> Box:
    """Return the box that encloses the patches in a mask, bool [grid²], for a photo of that width and height."""
    return _enclosing(patches.reshape(1, round(len(patches) ** 0.5), -1), size)[0]


def _enclosing(inside: np.ndarray, size: tuple[int, int]) -> list[Box]:
    """Return the bounding box in pixels of each mask, bool [k, grid, grid]."""
    spans, grid = [], inside.shape[1]
    for present, length in zip((inside.max(1), inside.max(2)), size, strict=True):
        first, end = present.argmax(1), grid - present[:, ::-1].argmax(1)
        spans.append((first * length // grid, -(-end * length // grid)))
    (left, right), (top, bottom) = spans
    return list(map(tuple, np.stack([left, top, right - left, bottom - top], 1).tolist()))


def _neighbours(maps: np.ndarray, border: str) -> np.ndarray:
    """Return each patch's 3x3 neighbourhood, [9, k, grid, grid]. ``border`` is a mode of ``np.pad``."""
    padded, grid = np.pad(maps, ((0, 0), (1, 1), (1, 1)), border), maps.shape[1]  # type: ignore[call-overload]
    return np.array([padded[:, y : y + grid, x : x + grid] for y in range(3) for x in range(3)])
