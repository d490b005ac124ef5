"""Mean shift on the CPU: the conversion to CIELAB. It also exports the two steps that follow."""

import numpy as np

from gpu_hcp_kernels.meanshift import BLOCK, GRID, XYZ
from gpu_hcp_kernels.meanshift.cpu_modes import modes as modes
from gpu_hcp_kernels.meanshift.cpu_segments import segments as segments
from gpu_hcp_kernels.planes import SIDE
from gpu_hcp_kernels.simd import LANES, kernel, load, store, vfloor, vsqrt, where
from gpu_hcp_kernels.threads import run_sliced

_PIXELS = GRID * GRID
_SRGB = np.arange(255 * BLOCK * BLOCK + 1) / (255 * BLOCK * BLOCK)
_LINEAR = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(np.float32)


def colours(pixels: np.ndarray) -> np.ndarray:
    out = np.empty((len(pixels), 3, GRID, GRID), np.float32)
    run_sliced(_colours, len(pixels), pixels, out)
    return out


@kernel
def _colours(start: int, stop: int, pixels: np.ndarray, out: np.ndarray) -> None:
    sums, linear = np.empty(SIDE * 3, np.uint16), np.empty((3, GRID), np.float32)
    curved = np.empty((3, GRID), np.float32)
    for image in range(start, stop):
        rows = pixels[image].reshape(GRID, BLOCK, SIDE * 3)
        for y in range(GRID):
            for i in range(SIDE * 3):
                sums[i] = rows[y, 0, i] + rows[y, 1, i] + rows[y, 2, i] + rows[y, 3, i]
            for x in range(GRID):
                for channel in range(3):
                    offset = 3 * BLOCK * x + channel
                    linear[channel, x] = _LINEAR[sums[offset] + sums[offset + 3] + sums[offset + 6] + sums[offset + 9]]
            for x in range(0, GRID, LANES):
                red, green, blue = load(linear, x), load(linear, GRID + x), load(linear, 2 * GRID + x)
                for axis in range(3):
                    value = red * XYZ[axis, 0] + green * XYZ[axis, 1] + blue * XYZ[axis, 2]
                    root = vsqrt(vsqrt(value)) + 1e-3
                    for _ in range(4):  # Newton's method for the cube root
                        root = (2 * root + value / (root * root)) * (1 / 3)
                    store(curved, axis * GRID + x, where(value > 0.008856, root, value * 7.787 + 4 / 29))
                fx, fy, fz = load(curved, x), load(curved, GRID + x), load(curved, 2 * GRID + x)
                offset = image * 3 * _PIXELS + y * GRID + x
                store(out, offset, vfloor(116 * fy - 15.5))
                store(out, offset + _PIXELS, vfloor(500 * (fx - fy) + 0.5))
                store(out, offset + 2 * _PIXELS, vfloor(200 * (fy - fz) + 0.5))
