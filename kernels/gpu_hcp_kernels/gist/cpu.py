"""GIST on the CPU. The Fourier transforms process eight planes at once."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.alignment import aligned
from gpu_hcp_kernels.gist import CELLS, CROP
from gpu_hcp_kernels.gist.fft import WIDTH, first_stage, magnitudes, second_stage, transform
from gpu_hcp_kernels.planes import SIDE
from gpu_hcp_kernels.simd import LANES, kernel, load, splat, store
from gpu_hcp_kernels.threads import run_sliced

_ROW = (CROP + 1) * LANES  # The extra vector stops a whole column from mapping to one cache set.
_SPAN = CROP // CELLS
_NEGLIGIBLE = 1e-7
"""A row of a filter is taken for zeros if it stays below this fraction of the filter's peak."""


def crops(pixels: np.ndarray, boxes: np.ndarray, owner: np.ndarray) -> np.ndarray:
    out = np.empty((len(boxes), 3, CROP, CROP), np.float32)
    run_sliced(_crops, len(boxes), pixels, boxes, owner, out, grain=16)
    return out


def opponent_colours(crops: np.ndarray) -> np.ndarray:
    out = np.empty_like(crops)
    run_sliced(_opponent_colours, len(crops), crops, out, grain=128)
    return out


def energies(planes: np.ndarray, filters: np.ndarray) -> np.ndarray:
    out = np.empty((len(planes), len(filters), CELLS, CELLS), np.float32)
    row_peaks = np.abs(filters).max(2)
    passes = row_peaks > _NEGLIGIBLE * row_peaks.max(1, keepdims=True)
    run_sliced(_energies, -(-len(planes) // WIDTH), planes, filters, passes, out)
    return out


@kernel
def _crops(start: int, stop: int, pixels: np.ndarray, boxes: np.ndarray, owner: np.ndarray, out: np.ndarray) -> None:
    above = np.zeros((SIDE + 1, SIDE * 3), np.uint16)  # column sums; 256 bytes add up to under 2**16
    summed_image = -1
    for region in range(start, stop):
        if owner[region] != summed_image:
            summed_image = owner[region]
            for y in range(SIDE):
                line, before, after = pixels[summed_image, y].reshape(-1), above[y], above[y + 1]
                for i in range(SIDE * 3):
                    after[i] = before[i] + line[i]
        left, top, right, bottom = boxes[region]
        width, height = right - left, bottom - top
        for row in range(CROP):
            y0, y1 = top + row * height // CROP, top - (-(row + 1) * height // CROP)
            before, after = above[y0], above[y1]
            for column in range(CROP):
                x0, x1 = left + column * width // CROP, left - (-(column + 1) * width // CROP)
                red = green = blue = 0
                for x in range(x0, x1):
                    r, g, b = np.uint64(3 * x), np.uint64(3 * x + 1), np.uint64(3 * x + 2)
                    red += np.int64(after[r] - before[r])
                    green += np.int64(after[g] - before[g])
                    blue += np.int64(after[b] - before[b])
                scale = np.float32(1) / np.float32(255 * (x1 - x0) * (y1 - y0))
                out[region, 0, row, column] = np.float32(red) * scale
                out[region, 1, row, column] = np.float32(green) * scale
                out[region, 2, row, column] = np.float32(blue) * scale


@kernel
def _opponent_colours(start: int, stop: int, crops: np.ndarray, out: np.ndarray) -> None:
    plane = CROP * CROP
    for crop in range(start, stop):
        for i in range(3 * crop * plane, (3 * crop + 1) * plane, LANES):
            red, green, blue = load(crops, i), load(crops, i + plane), load(crops, i + 2 * plane)
            store(out, i, (red + green + blue) / 3)
            store(out, i + plane, red - green)
            store(out, i + 2 * plane, (red + green) * 0.5 - blue)


@kernel
def _energies(
    start: int, stop: int, planes: np.ndarray, filters: np.ndarray, passes: np.ndarray, out: np.ndarray
) -> None:
    spectrum, work, line = aligned(CROP * _ROW), aligned(CROP * _ROW), aligned(CROP * LANES)
    sums = aligned(CELLS * WIDTH)
    for first in range(start * WIDTH, stop * WIDTH, WIDTH):
        used = min(WIDTH, len(planes) - first)
        _conjugate_spectrum(planes[first : first + used], spectrum, line)
        for band in range(len(filters)):
            # The forward transform of the conjugate has the magnitude of the inverse transform.
            for y in range(CROP):
                if passes[band, y]:
                    transform(spectrum, work, y * _ROW, LANES, filters[band, y], line)
                else:
                    for x in range(CROP):
                        store(work, y * _ROW + x * LANES, splat(0))
            for column in range(CELLS):
                _sum_magnitudes(work, column * _SPAN, line, sums)
                for plane in range(used):
                    for row in range(CELLS):
                        out[first + plane, band, row, column] = sums[row * WIDTH + plane]


@register_jitable
def _conjugate_spectrum(planes: Any, spectrum: Any, line: Any) -> None:
    """Compute the conjugate of the planes' 2-D transform, by transforming them turned by 180 degrees."""
    for offset in range(0, CROP * _ROW, LANES):
        store(spectrum, offset, splat(0))
    for plane in range(len(planes)):
        for y in range(CROP):
            for x in range(CROP):
                spectrum[np.uint64(-y % CROP * _ROW + -x % CROP * LANES + plane)] = planes[plane, y, x]
    for between, along in ((_ROW, LANES), (LANES, _ROW)):
        for i in range(CROP):
            transform(spectrum, spectrum, i * between, along, None, line)


@register_jitable
def _sum_magnitudes(work: Any, left: int, line: Any, sums: Any) -> None:
    """Transform one column of cells from top to bottom, and write their mean magnitudes to ``sums`` [CELLS, WIDTH]."""
    upper = lower = splat(0)
    for x in range(left, left + _SPAN):
        first_stage(work, x * LANES, _ROW, None, line)
        for y in range(_SPAN):
            a, b, c, d = second_stage(line, y)  # Its four outputs lie one in each cell.
            upper, lower = upper + magnitudes(a, b), lower + magnitudes(c, d)
    store(sums, 0, upper * (1 / (CROP * _SPAN) ** 2))
    store(sums, LANES, lower * (1 / (CROP * _SPAN) ** 2))
