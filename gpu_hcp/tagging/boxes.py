"""Where in a photo a concept shows most."""

import numpy as np

DROP = 1.75
"""A box grows over the cells whose log-share is within this of the best one's."""

Box = tuple[int, int, int, int]
"""x, y, width and height, in the upright photo's pixels."""


def boxes_of(heat: np.ndarray, size: tuple[int, int]) -> list[Box]:
    """For each map [k, grid²]: the box around the hot cells that are joined to its hottest place."""
    grid = round(heat.shape[1] ** 0.5)
    maps = heat.reshape(-1, grid, grid)
    # Smoothed, as single cells far from a thing often hold what the network has gathered about it.
    maps = (maps + _neighbours(maps, "edge").mean(0)) / 2
    peak = maps.max((1, 2), keepdims=True)
    hot, inside = maps >= peak - DROP, maps == peak
    while (grown := _neighbours(inside, "constant").any(0) & hot).sum() > inside.sum():
        inside = grown
    return _enclosing(inside, size)


def box_around(patches: np.ndarray, size: tuple[int, int]) -> Box:
    """``patches`` is bool [grid²]."""
    return _enclosing(patches.reshape(1, round(len(patches) ** 0.5), -1), size)[0]


def _enclosing(inside: np.ndarray, size: tuple[int, int]) -> list[Box]:
    spans, grid = [], inside.shape[1]
    for present, length in zip((inside.max(1), inside.max(2)), size, strict=True):
        first, end = present.argmax(1), grid - present[:, ::-1].argmax(1)
        spans.append((first * length // grid, -(-end * length // grid)))
    (left, right), (top, bottom) = spans
    return list(map(tuple, np.stack([left, top, right - left, bottom - top], 1).tolist()))


def _neighbours(maps: np.ndarray, border: str) -> np.ndarray:
    """[9, k, g, g]: each cell and those around it."""
    padded, grid = np.pad(maps, ((0, 0), (1, 1), (1, 1)), border), maps.shape[1]  # type: ignore[call-overload]
    return np.array([padded[:, y : y + grid, x : x + grid] for y in range(3) for x in range(3)])
