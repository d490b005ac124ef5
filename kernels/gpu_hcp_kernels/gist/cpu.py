"""GIST on the CPU. The Fourier transforms process sixteen planes at once, one in each SIMD lane."""

import numpy as np

from gpu_hcp_kernels.gist import CELLS, CROP
from gpu_hcp_kernels.planes import SIDE
from gpu_hcp_kernels.simd import LANES, kernel, load, splat, store, vsqrt
from gpu_hcp_kernels.threads import run_sliced

_ITEM = 2 * LANES  # One complex vector: the real parts, then the imaginary ones.
_ROW = (CROP + 1) * _ITEM  # The extra item stops a whole column from mapping to one cache set.
_REVERSED = np.array([int(f"{i:05b}"[::-1], 2) for i in range(CROP)])
_COS = np.cos(2 * np.pi * np.arange(CROP) / CROP).astype(np.float32)
_SIN = -np.sin(2 * np.pi * np.arange(CROP) / CROP).astype(np.float32)


def crops(pixels: np.ndarray, boxes: np.ndarray, owner: np.ndarray) -> np.ndarray:
    out = np.empty((len(boxes), 3, CROP, CROP), np.float32)
    run_sliced(_crops, len(boxes), pixels, boxes, owner, out, grain=16)
    return out


def energies(planes: np.ndarray, filters: np.ndarray) -> np.ndarray:
    out = np.empty((len(planes), len(filters), CELLS, CELLS), np.float32)
    run_sliced(_energies, -(-len(planes) // LANES), planes, filters, out)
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
def _energies(start: int, stop: int, planes: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
    spectrum, work = _aligned(CROP * _ROW), _aligned(CROP * _ROW)
    lanes, span = np.empty(LANES, np.float32), CROP // CELLS
    for first in range(start * LANES, stop * LANES, LANES):
        used = min(LANES, len(planes) - first)
        spectrum[:] = 0
        for y in range(CROP):
            for x in range(CROP):
                for lane in range(used):
                    spectrum[_REVERSED[y] * _ROW + _REVERSED[x] * _ITEM + lane] = planes[first + lane, y, x]
        _fft2(spectrum)
        for band in range(len(filters)):
            # The forward transform of the conjugate has the magnitude of the inverse transform.
            for y in range(CROP):
                for x in range(CROP):
                    source, target = y * _ROW + x * _ITEM, _REVERSED[y] * _ROW + _REVERSED[x] * _ITEM
                    store(work, target, load(spectrum, source) * filters[band, y, x])
                    store(work, target + LANES, load(spectrum, source + LANES) * -filters[band, y, x])
            _fft2(work)
            for cell in range(CELLS * CELLS):
                energy, corner = splat(0), (cell // CELLS * _ROW + cell % CELLS * _ITEM) * span
                for y in range(span):
                    for x in range(span):
                        offset = corner + y * _ROW + x * _ITEM
                        real, imaginary = load(work, offset), load(work, offset + LANES)
                        energy += vsqrt(real * real + imaginary * imaginary)
                store(lanes, 0, energy * (1 / (CROP * span) ** 2))
                for lane in range(used):
                    out[first + lane, band, cell // CELLS, cell % CELLS] = lanes[lane]


@kernel
def _aligned(size: int) -> np.ndarray:
    """Return a float32 array that starts on a cache line. A vector that straddles two costs twice as much to store."""
    buffer = np.empty(size + LANES, np.float32)
    skip = np.int64(-buffer.ctypes.data // 4 % LANES)
    return buffer[skip : skip + size]


@kernel
def _fft2(values: np.ndarray) -> None:
    """Compute a 2-D FFT in place. The input's rows and columns are in bit-reversed order, and the output's are not."""
    for line in range(CROP):
        _fft(values, line * _ROW, _ITEM)
    for line in range(CROP):
        _fft(values, line * _ITEM, _ROW)


@kernel
def _fft(values: np.ndarray, origin: int, stride: int) -> None:
    """Compute a radix-2 FFT in place, of the 32 items that start at ``origin`` and lie ``stride`` apart."""
    for stage in range(5):
        half = 1 << stage
        for pair in range(CROP // 2):
            within = pair & (half - 1)
            cos, sin = _COS[within << (4 - stage)], _SIN[within << (4 - stage)]
            a = origin + (2 * pair - within) * stride
            b = a + half * stride
            real = load(values, b) * cos - load(values, b + LANES) * sin
            imaginary = load(values, b) * sin + load(values, b + LANES) * cos
            a_real, a_imaginary = load(values, a), load(values, a + LANES)
            store(values, a, a_real + real)
            store(values, a + LANES, a_imaginary + imaginary)
            store(values, b, a_real - real)
            store(values, b + LANES, a_imaginary - imaginary)
