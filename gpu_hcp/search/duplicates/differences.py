"""Looks for a local difference between two aligned pictures that compression and resampling do not explain."""

from collections.abc import Iterator
from itertools import pairwise, product
from math import ceil, floor, inf
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter

from gpu_hcp.search.duplicates.alignment import Box

_TILE = 512
_CELL = 8
_CONTRAST_BANDS = (4, 12, 32, 80)
_MAX_LEAK = 12
_MAX_BLUR = 0.3
"""How much of the second derivative the difference between two resampling filters may amount to."""


class Noise(NamedTuple):
    """The degradations that a true copy may have undergone, which set the comparison's tolerance."""

    luma_step: float
    """JPEG's quantisation step for coarse luma detail, or an equivalent; 0 for lossless files."""
    chroma_step: float
    resampled: bool
    toned: bool
    is_none: bool = False
    """Whether the pixels must be equal."""


class _Check(NamedTuple):
    """The tolerance of one comparison, in 8-bit levels.

    ``least`` and ``most`` are its bounds, each as a constant and a multiple of the quantisation step.
    """

    bands: tuple[int, ...]
    reduction: int
    least: tuple[float, float]
    most: tuple[float, float]
    for_resampling: float
    for_tones: float


_CHECKS = (
    _Check((0, 3), 1, least=(2.5, 0.4), most=(4.5, 0.75), for_resampling=7.0, for_tones=6.0),
    _Check((0, 3), 4, least=(2.0, 0.2), most=(4.0, 0.3), for_resampling=2.0, for_tones=4.0),
    _Check((1, 2), 2, least=(4.0, 0.9), most=(8.0, 1.4), for_resampling=5.0, for_tones=6.0),
)
"""Fine luma and alpha, for strokes and dots; coarse luma and alpha, for faint areas; and chroma."""
_TIMES_TYPICAL = 2.5
_PAPER_CONTRAST, _PRINT_CONTRAST, _SHARE_OF_PRINT = 2.0, 16.0, 0.12
_MIN_TYPICAL_CELLS = 32
"""The minimum number of grid cells for a reliable median. Fewer may all belong to an edit, so they count less."""


def aligned_tiles(grid: Image.Image, other: Image.Image, box: Box) -> Iterator[tuple[Image.Image, Image.Image]]:
    """Yield overlapping tiles of ``grid``, each with the same part of ``other`` resampled to match.

    ``box`` is where ``other`` lies in ``grid``. Only what both show is covered.
    """
    left, top, right, bottom = box.in_pixels(grid.size)
    scale_x, scale_y = other.width / (right - left), other.height / (bottom - top)
    for (y0, y1), (x0, x1) in product(_spans(top, bottom, grid.height), _spans(left, right, grid.width)):
        edges = (x0 - left) * scale_x, (y0 - top) * scale_y, (x1 - left) * scale_x, (y1 - top) * scale_y
        part = tuple(np.clip(np.round(edges, 4), 0, other.size * 2).tolist())
        yield grid.crop((x0, y0, x1, y1)), other.resize((x1 - x0, y1 - y0), Image.Resampling.BICUBIC, part)


def excess(first: Image.Image, second: Image.Image, noise: Noise) -> float:
    """Return the largest difference between two aligned tiles, as a multiple of what is tolerated there."""
    if first.tobytes() == second.tobytes():
        return 0.0
    if noise.is_none:
        return inf
    planes = _planes(first), _planes(second)
    if noise.chroma_step:
        planes[1][0] = _without_chroma_leak(*planes)
    return max(
        _plane_excess(planes[0][band], planes[1][band], check, noise)
        for check in _CHECKS
        for band in check.bands
        if band < len(planes[0])
    )


def _spans(start: float, end: float, length: int) -> list[tuple[int, int]]:
    """Split the range from ``start`` to ``end`` into overlapping tile spans, in whole pixels within ``length``."""
    first, last = max(0, ceil(start - 0.05)), min(length, floor(end + 0.05))
    cuts = np.linspace(first, last, ceil((last - first) / _TILE) + 1).astype(int).tolist()
    # Tiles start on JPEG's grid of blocks, so that compressing one again can reproduce the file's pixels.
    cuts[1:-1] = [cut - cut % _CELL for cut in cuts[1:-1]]
    return [(max(first, low - _CELL), min(last, high + _CELL)) for low, high in pairwise(cuts)]


def _planes(tile: Image.Image) -> list[Image.Image]:
    """Return luma, two planes of chroma, and alpha if there is any."""
    if tile.mode == "RGB":
        return list(tile.convert("YCbCr").split())
    *colours, alpha = tile.split()
    return [*Image.merge("RGB", colours).convert("YCbCr").split(), alpha]


def _without_chroma_leak(first: list[Image.Image], second: list[Image.Image]) -> Image.Image:
    """Return the second luma, moved towards the first by as much as their difference in chroma explains.

    Subsampled chroma spills over the edge of a saturated colour. Clipping the result to RGB then changes the luma.
    """
    luma, blue, red = (np.asarray(a, np.int16) - np.asarray(b) for a, b in zip(first[:3], second[:3], strict=True))
    leak = np.minimum((np.abs(blue) + np.abs(red)) // 5, _MAX_LEAK)
    return Image.fromarray((np.asarray(second[0]) + luma.clip(-leak, leak)).astype(np.uint8))


def _plane_excess(first: Image.Image, second: Image.Image, check: _Check, noise: Noise) -> float:
    """Return the largest ratio of a grid cell's peak difference to the tolerance for cells of similar contrast.

    Compression errors are spread over all cells that have detail, while an edit stands out in a few.
    """
    a, b = (np.asarray(plane.reduce(check.reduction), np.int16) for plane in (first, second))
    difference, mean = _smoothed(a - b), _smoothed((a + b) >> 1)
    step = noise.luma_step if 0 in check.bands else noise.chroma_step
    if noise.resampled or (step and 0 not in check.bands):  # Lossy formats resample their chroma.
        difference = _without_blur(difference, mean)
    peaks = _cell_maxima(np.abs(difference))
    contrast = _cell_maxima(mean) + _cell_maxima(-mean)
    bands = np.digitize(contrast, _CONTRAST_BANDS)
    typical = np.zeros(len(_CONTRAST_BANDS) + 1)
    for band in np.unique(bands):
        band_peaks = peaks[bands == band]
        typical[band] = np.median(band_peaks) * min(1.0, len(band_peaks) / _MIN_TYPICAL_CELLS)
    allowance = (check.for_resampling if noise.resampled else 0.0) + (check.for_tones if noise.toned else 0.0)
    least = check.least[0] + check.least[1] * step + allowance / 3
    most = check.most[0] + check.most[1] * step + allowance
    tolerance = np.minimum(least + _TIMES_TYPICAL * typical[bands], most)
    if check is _CHECKS[0] and np.median(contrast) < _PAPER_CONTRAST:
        # A changed letter of pale print differs by few levels, but by a large fraction of its own contrast.
        nearby = maximum_filter(contrast, 3)
        for_print = np.minimum(tolerance, check.least[0] + _SHARE_OF_PRINT * nearby)
        tolerance = np.where(nearby >= _PRINT_CONTRAST, for_print, tolerance)
    return float((peaks / tolerance).max())


def _smoothed(plane: np.ndarray) -> np.ndarray:
    """Apply a 5 x 5 binomial filter, which is close to a Gaussian with a sigma of one pixel."""
    values = np.pad(plane, 2, "symmetric").astype(np.float32)
    for _ in range(4):
        values = values[1:] + values[:-1]
        values = values[:, 1:] + values[:, :-1]
    return values / 256


def _without_blur(difference: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Remove what a slightly softer or sharper resampling filter explains."""
    padded = np.pad(mean, 1, "edge")
    curvature = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * mean
    amount = np.vdot(curvature, difference) / (np.vdot(curvature, curvature) + 1e-6)
    return difference - np.clip(amount, -_MAX_BLUR, _MAX_BLUR) * curvature


def _cell_maxima(values: np.ndarray) -> np.ndarray:
    """Return the maximum of each 8 x 8 grid cell of ``values`` [h, w], as [ceil(h / 8), ceil(w / 8)]."""
    for _ in range(2):
        rows = values[::_CELL].copy()
        for offset in range(1, _CELL):
            later = values[offset::_CELL]
            np.maximum(rows[: len(later)], later, out=rows[: len(later)])
        values = rows.T
    return values
