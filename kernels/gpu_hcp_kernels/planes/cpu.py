"""Grey planes, Gaussian blur and gradient direction on the CPU."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.planes import LUMA, SIDE
from gpu_hcp_kernels.simd import LANES, kernel, load, store, vabs, vmax, vmin, where
from gpu_hcp_kernels.threads import run_sliced


def half_grey(pixels: np.ndarray) -> np.ndarray:
    """Return the mean grey of each 2 x 2 block, from uint8 [n, SIDE, SIDE, 3] to float32 [n, SIDE / 2, SIDE / 2]."""
    halves = np.empty((len(pixels), SIDE // 2, SIDE // 2), np.float32)
    run_sliced(_half_grey, len(pixels), pixels, halves)
    return halves


@kernel
def _half_grey(start: int, stop: int, pixels: np.ndarray, halves: np.ndarray) -> None:
    grey = np.empty((SIDE, SIDE), np.float32)
    for image in range(start, stop):
        to_grey(pixels[image], grey)
        for y in range(SIDE // 2):
            upper, lower, half = grey[2 * y], grey[2 * y + 1], halves[image, y]
            for x in range(SIDE // 2):
                half[x] = np.float32(0.25) * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])


@kernel
def to_grey(pixels: np.ndarray, grey: np.ndarray) -> None:
    """Convert one uint8 image [SIDE, SIDE, 3] into ``grey``, float32 [SIDE, SIDE] between 0 and 1."""
    rgb, flat = pixels.reshape(-1), grey.reshape(-1)
    red, green, blue = np.float32(LUMA[0]), np.float32(LUMA[1]), np.float32(LUMA[2])
    for i in range(SIDE * SIDE):
        flat[i] = red * rgb[3 * i] + green * rgb[3 * i + 1] + blue * rgb[3 * i + 2]


@kernel
def blur(plane: np.ndarray, taps: np.ndarray, out: np.ndarray, margin: int) -> None:
    """Apply a symmetric separable filter to a square plane, mirrored at its borders, into ``out[margin:, margin:]``."""
    side, radius = len(plane), len(taps) // 2
    line = np.empty(side + 2 * radius, np.float32)
    for y in range(side):
        for x in range(0, side, 2 * LANES):
            left = load(plane, y * side + x) * taps[radius]
            right = load(plane, y * side + x + LANES) * taps[radius]
            for k in range(1, radius + 1):
                above, below = abs(y - k) * side + x, (side - 1 - abs(side - 1 - y - k)) * side + x
                left += (load(plane, above) + load(plane, below)) * taps[radius + k]
                right += (load(plane, above + LANES) + load(plane, below + LANES)) * taps[radius + k]
            store(line, radius + x, left)
            store(line, radius + x + LANES, right)
        for k in range(1, radius + 1):
            line[radius - k] = line[radius + k]
            line[radius + side - 1 + k] = line[radius + side - 1 - k]
        for x in range(0, side, 2 * LANES):
            offset = radius + x
            left, right = load(line, offset) * taps[radius], load(line, offset + LANES) * taps[radius]
            for k in range(1, radius + 1):
                left += (load(line, offset - k) + load(line, offset + k)) * taps[radius + k]
                right += (load(line, offset + LANES - k) + load(line, offset + LANES + k)) * taps[radius + k]
            store(out, (y + margin) * out.shape[1] + margin + x, left)
            store(out, (y + margin) * out.shape[1] + margin + x + LANES, right)


@register_jitable
def turns(y: Any, x: Any) -> Any:
    """Return ``atan2(y, x)`` in each lane, in turns from 0 to 1, to within 2e-6 (Abramowitz and Stegun 4.4.47)."""
    across, up = vabs(x), vabs(y)
    ratio = vmin(across, up) / vmax(vmax(across, up), 1e-30)
    square = ratio * ratio
    series = 0.999866 + square * (-0.3302995 + square * (0.180141 + square * (-0.085133 + square * 0.0208351)))
    angle = series * ratio * (0.5 / np.pi)
    angle = where(up > across, 0.25 - angle, angle)
    angle = where(x < 0, 0.5 - angle, angle)
    return where(y < 0, 1 - angle, angle)
