"""The generated test images and the comparison that all the checks use."""

from typing import Any

import numpy as np
from PIL import Image

from gpu_hcp.core.arrays import on_host


class DisagreementError(Exception):
    """A stage's result differs from that of its reference implementation."""


def agree(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    """Raise DisagreementError unless each row's L1 error is at most ``tolerance`` times its expected L1 norm.

    Summing over a row tolerates rounding, which changes a few values, and catches a fault, which changes most. ``what``
    names the values in the message.
    """
    actual, expected = (np.asarray(on_host(values), np.float64) for values in (actual, expected))
    if actual.shape != expected.shape:
        raise DisagreementError(f"{what} have the shape {actual.shape}, and the reference's {expected.shape}")
    errors, sizes = (np.abs(values).reshape(len(values), -1).sum(1) for values in (actual - expected, expected))
    if not (errors <= tolerance * sizes).all():
        worst = (errors / (sizes + 1e-30)).max()
        raise DisagreementError(
            f"{what} differ from the reference's by {100 * worst:.2g}%, where {100 * tolerance:g}% is allowed"
        )


def picture(seed: int, width: int, height: int) -> np.ndarray:
    """Generate an image, uint8 [height, width, 3], of coloured rectangles with noise at several scales."""
    random = np.random.default_rng(seed)
    rows, columns = (np.digitize(np.arange(size) / size, [0.2, 0.53]) for size in (height, width))
    pixels = random.uniform(50, 205, (3, 3, 3))[rows][:, columns]
    for cells in (12, 32, 64):
        noise = Image.fromarray(random.integers(256, size=(cells, cells, 1), dtype=np.uint8).repeat(3, 2))
        pixels += (np.asarray(noise.resize((width, height), Image.Resampling.BICUBIC)) - 128.0) / 7
    return pixels.clip(0, 255).astype(np.uint8)


def pictures(count: int, side: int) -> np.ndarray:
    """Generate square images, uint8 [count, side, side, 3]."""
    return np.stack([picture(seed, side, side) for seed in range(count)])
