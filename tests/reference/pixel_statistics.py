"""A picture's statistics, computed one tile and one direction at a time from docs/quality.md."""

from itertools import product

import numpy as np
from scipy import ndimage


def second_differences(luma, down, across):
    return ndimage.shift(luma, (down, across), order=0) + ndimage.shift(luma, (-down, -across), order=0) - 2 * luma


def fourth_norm(values):
    return np.mean(np.power(values, 4)) ** 0.25


def statistics(pixels):
    luma, side = pixels @ [0.299, 0.587, 0.114], len(pixels)
    length = (side - 4) // 8 * 2
    starts = (side - 4 * length) // 2 + length * np.arange(4)
    tiles = [np.s_[top : top + length : 2, left : left + length : 2] for top, left in product(starts, starts)]
    ratios, details = [], []
    for down, across in (0, 1), (1, 0), (1, 1), (1, -1):
        fine, coarse = ([second_differences(luma, k * down, k * across)[tile] for tile in tiles] for k in (1, 2))
        each = sorted(fourth_norm(near) / (fourth_norm(far) + 1) for near, far in zip(fine, coarse, strict=True))
        ratios.append(max(each[-3], fourth_norm(fine) / (fourth_norm(coarse) + 1)) * (0.85 if down and across else 1))
        details.append(coarse)
    detail = [fourth_norm(tile) for tile in np.swapaxes(details, 0, 1)]
    sample, count = luma[::2, ::2], (side + 1) // 2 // 4
    blocks = sample[: 4 * count, : 4 * count].reshape(count, 4, count, 4).mean((1, 3))
    border = np.concatenate([sample[0], sample[-1], sample.T[0], sample.T[-1]])
    return {
        "side": side,
        "edge_ratio": min(ratios),
        "least_detail": min(detail),
        "most_detail": max(detail),
        "coarse_detail": max(abs(np.diff(blocks, 2, axis)).max() for axis in (0, 1)),
        "mean": sample.mean(),
        "highest": sample.max(),
        "dark_share": (sample < 64).mean(),
        "white_share": (sample >= 250).mean(),
        "white_border_share": (border >= 250).mean(),
    }
