"""A few numbers about a photo's edges and exposure, from which ``quality`` decides. docs/quality.md has the method.

They are measured on the square that the model takes, so on a GPU they cost the decoding workers nothing.
"""

from typing import NamedTuple

import numpy as np

from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.core.arrays import Array, DeviceCopies, cast, in_parts, library

TILES = 4
"""The picture is divided into this many tiles along each side, so that a sharp subject stands out of its background."""
SHARP_TILES = 3
"""A picture is as sharp as its sharpest tiles, of which it needs this many. Fewer could be a date stamp."""
DARK_LEVEL, WHITE_LEVEL = 64, 250
_BLOCK = 4
_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
_CONSTANTS = DeviceCopies(np.array([0.299, 0.587, 0.114], np.float32), np.array([1, 1, 0.85, 0.85], np.float32))
"""The weights of luma, and a factor for each direction, as edges seem sharper along the longer diagonal steps."""
_PHOTOS_IN_CPU_CACHE = 4


class PixelStatistics(NamedTuple):
    """The parts of the column ``pixel_statistics``, each [n]. Levels are of luma, from 0 to 255."""

    side: Array
    """The side of the square that was measured."""
    edge_ratio: Array
    """The size of second differences over one pixel, divided by that over two, in the most blurred direction.

    It is about 1/4 for a smooth picture, and approaches 1 as edges get sharper, whatever their contrast.
    """
    least_detail: Array
    most_detail: Array
    """These two are the size of second differences over two pixels, in the plainest and in the busiest tile."""
    coarse_detail: Array
    """The largest second difference between the means of blocks of 8 x 8 pixels, in which noise cancels."""
    mean: Array
    highest: Array
    dark_share: Array
    white_share: Array
    white_border_share: Array


def statistics_of(pixels: Array) -> Array:
    """Return the ``PixelStatistics``, float16 [n, 10], of uint8 pixels [n, side, side, 3], in NumPy or in torch."""
    if isinstance(pixels, np.ndarray):
        return in_parts(lambda part: _measured(pixels[part]), pixels, _PHOTOS_IN_CPU_CACHE)
    return _measured(pixels)


def _measured(pixels: Array) -> Array:
    xp, (to_luma, direction_factors) = library(pixels), _CONSTANTS.beside(pixels)
    luma = pixels[..., 0] * to_luma[0] + pixels[..., 1] * to_luma[1] + pixels[..., 2] * to_luma[2]
    fine, coarse = (_edge_strengths(luma, step) for step in (1, 2))
    in_tiles, overall = (_norms(fine) / (_norms(coarse) + 1), _norms(fine.mean(2)) / (_norms(coarse.mean(2)) + 1))
    # The whole picture's ratio is that of its strongest edges, which covers a small subject on a plain ground.
    ratios = xp.maximum(_nth_largest(in_tiles, SHARP_TILES), overall) * direction_factors
    detail = _norms(coarse.mean(1))
    sample = luma[:, ::2, ::2]
    levels = sample.reshape(len(sample), -1)
    border = xp.concatenate([sample[:, 0], sample[:, -1], sample[:, :, 0], sample[:, :, -1]], 1)
    statistics = PixelStatistics(
        side=xp.full_like(detail[:, 0], luma.shape[1]),
        edge_ratio=xp.amin(ratios, 1),
        least_detail=xp.amin(detail, 1),
        most_detail=xp.amax(detail, 1),
        coarse_detail=_largest_second_difference(_block_means(sample, _BLOCK)),
        mean=levels.mean(1),
        highest=xp.amax(levels, 1),
        dark_share=_share(levels < DARK_LEVEL),
        white_share=_share(levels >= WHITE_LEVEL),
        white_border_share=_share(border >= WHITE_LEVEL),
    )
    return cast(xp.stack(statistics, 1), "float16")


def _edge_strengths(luma: Array, step: int) -> Array:
    """Return [n, direction, tile]: the mean fourth power of the second differences over ``step`` pixels.

    The high power lets a tile's strongest edges outweigh its noise and its soft parts. Every second pixel of every
    second row is enough.
    """
    count, side = luma.shape[:2]
    tile = (side - 4) // (2 * TILES)
    start = (side - 2 * TILES * tile) // 2

    def shifted(down: int, across: int) -> Array:
        rows, columns = (slice(start + shift, start + shift + 2 * TILES * tile, 2) for shift in (down, across))
        return luma[:, rows, columns]

    twice_centre, strengths = 2 * shifted(0, 0), []
    for down, across in _DIRECTIONS:
        powers = shifted(step * down, step * across) + shifted(-step * down, -step * across)
        powers -= twice_centre
        powers *= powers
        powers *= powers
        strengths.append(powers.reshape(count, TILES, tile, -1).sum(2))
    return library(luma).stack(strengths, 1).reshape(count, len(_DIRECTIONS), TILES**2, tile).sum(3) / tile**2


def _norms(mean_fourth_powers: Array) -> Array:
    return mean_fourth_powers**0.25


def _nth_largest(values: Array, rank: int) -> Array:
    """Return the entry of that rank along the last axis, counted from 1. No entry is negative."""
    at_least_as_large = (values[..., None, :] >= values[..., None]).sum(-1)
    return library(values).amax(values * (at_least_as_large >= rank), -1)


def _block_means(planes: Array, size: int) -> Array:
    """Reduce [n, side, side] by the factor ``size``. Pixels that fill no block are left out."""
    end = planes.shape[1] // size * size
    rows: Array = sum(planes[:, offset:end:size] for offset in range(size))
    return sum(rows[:, :, offset:end:size] for offset in range(size)) / size**2


def _largest_second_difference(planes: Array) -> Array:
    xp = library(planes)
    lines = xp.concatenate([planes, planes.mT], 1)
    return xp.amax(abs(lines[:, :, :-2] + lines[:, :, 2:] - 2 * lines[:, :, 1:-1]), (1, 2))


def _share(mask: Array) -> Array:
    return cast(mask, "float32").mean(1)


PIXEL_STATISTICS = Analyzer(
    "pixel_statistics",
    inputs=("pixels",),
    outputs=("pixel_statistics",),
    compute=lambda pixels: {"pixel_statistics": statistics_of(pixels)},
    on_device=True,
)
