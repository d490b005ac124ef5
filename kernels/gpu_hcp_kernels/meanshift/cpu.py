"""Mean shift on the CPU: the conversion to CIELAB, and the search for modes."""

import numpy as np

from gpu_hcp_kernels.meanshift import BLOCK, COLOUR_RADIUS, GRID, SPATIAL_RADIUS, STEPS, XYZ
from gpu_hcp_kernels.meanshift.cpu_segments import segments as segments
from gpu_hcp_kernels.planes import SIDE
from gpu_hcp_kernels.simd import LANES, iota, kernel, load, splat, store, total, vfloor, vsqrt, where
from gpu_hcp_kernels.threads import run_sliced

_PIXELS = GRID * GRID
_SRGB = np.arange(255 * BLOCK * BLOCK + 1) / (255 * BLOCK * BLOCK)
_LINEAR = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(np.float32)

_ROW = 2 * (GRID + 8)  # A stored row interleaves an image row with the next, so a vector is 8 x 2 pixels.
_PLANE = (GRID + 8) * _ROW
_FAR = 1e4  # The padding outside the image, far from every real colour.


def colours(pixels: np.ndarray) -> np.ndarray:
    out = np.empty((len(pixels), 3, GRID, GRID), np.float32)
    run_sliced(_colours, len(pixels), pixels, out)
    return out


def modes(colours: np.ndarray) -> np.ndarray:
    out = np.empty_like(colours)
    run_sliced(_modes, len(colours), colours, out)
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


@kernel
def _modes(start: int, stop: int, colours: np.ndarray, out: np.ndarray) -> None:
    paired = np.full((3, GRID + 8, _ROW), _FAR, np.float32)
    state = np.empty((_PIXELS, 5), np.float32)  # x, y, L, a, b
    moving = np.empty(_PIXELS, np.uint32)
    for image in range(start, stop):
        for y in range(GRID):
            for x in range(GRID):
                pixel = y * GRID + x
                moving[pixel], state[pixel, 0], state[pixel, 1] = pixel, x, y
                for channel in range(3):
                    value = state[pixel, 2 + channel] = colours[image, channel, y, x]
                    paired[channel, y + SPATIAL_RADIUS, 2 * (x + SPATIAL_RADIUS)] = value
                    paired[channel, y + SPATIAL_RADIUS - 1, 2 * (x + SPATIAL_RADIUS) + 1] = value
        # All pixels take one step before any takes the next, so that the CPU can overlap independent pixels.
        count = _PIXELS
        for _ in range(STEPS):
            count = _shift(paired, state, moving, count)
        for channel in range(3):
            for y in range(GRID):
                for x in range(GRID):
                    out[image, channel, y, x] = state[y * GRID + x, 2 + channel]


@kernel
def _shift(paired: np.ndarray, state: np.ndarray, moving: np.ndarray, count: int) -> int:
    """Shift the first ``count`` pixels of ``moving`` once, keep those that changed, and return their number."""
    column = vfloor(iota() * 0.5)
    lower = iota() - 2 * column
    limit = where(column <= 2 * SPATIAL_RADIUS, COLOUR_RADIUS**2, -1)
    last_limit = where(lower, -1, limit)
    still_moving = 0
    for i in range(count):
        pixel = moving[i]
        x, y, light, a, b = (
            state[pixel, 0],
            state[pixel, 1],
            state[pixel, 2],
            state[pixel, 3],
            state[pixel, 4],
        )
        corner = int(y) * _ROW + 2 * int(x)
        members = sum_y = sum_light = sum_a = sum_b = splat(0)
        for row in range(0, 2 * SPATIAL_RADIUS + 1, 2):
            offset = corner + row * _ROW
            d_light = load(paired, offset) - light
            d_a, d_b = load(paired, offset + _PLANE) - a, load(paired, offset + 2 * _PLANE) - b
            inside = d_light * d_light + d_a * d_a + d_b * d_b <= (limit if row < 2 * SPATIAL_RADIUS else last_limit)
            members, sum_y = members + inside, sum_y + inside * (lower + (row - SPATIAL_RADIUS))
            sum_light, sum_a, sum_b = sum_light + inside * d_light, sum_a + inside * d_a, sum_b + inside * d_b
        # A mean is a multiple of 1 / members, so the extra 0.001 rounds halves up despite the division's error.
        inverse_count, half = np.float32(1) / max(total(members), np.float32(1)), np.float32(0.501)
        d_x = np.floor(total(members * (column - SPATIAL_RADIUS)) * inverse_count + half)
        d_y = np.floor(total(sum_y) * inverse_count + half)
        to_light = np.floor(total(sum_light) * inverse_count + half)
        to_a, to_b = np.floor(total(sum_a) * inverse_count + half), np.floor(total(sum_b) * inverse_count + half)
        state[pixel, 0], state[pixel, 1] = x + d_x, y + d_y
        state[pixel, 2], state[pixel, 3], state[pixel, 4] = light + to_light, a + to_a, b + to_b
        moving[np.uint64(still_moving)] = pixel
        still_moving += abs(d_x) + abs(d_y) + abs(to_light) + abs(to_a) + abs(to_b) > 0
    return still_moving
