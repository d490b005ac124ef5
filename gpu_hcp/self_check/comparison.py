"""What the checks share: their pictures, and the measure of agreement."""

from typing import Any

import numpy as np
from PIL import Image

from gpu_hcp.core.arrays import on_host


class DisagreementError(Exception):
    pass


def agree(what: str, found: Any, expected: Any, tolerance: float) -> None:
    """Each row's errors may add up to ``tolerance`` of its values' sizes. Rounding moves some, and a fault most."""
    found, expected = (np.asarray(on_host(each), np.float64) for each in (found, expected))
    if found.shape != expected.shape:
        raise DisagreementError(f"{what} have the shape {found.shape}, and the twin's {expected.shape}")
    errors, sizes = (np.abs(each).reshape(len(each), -1).sum(1) for each in (found - expected, expected))
    if not (errors <= tolerance * sizes).all():
        worst = (errors / (sizes + 1e-30)).max()
        raise DisagreementError(
            f"{what} differ from the twin's by {100 * worst:.2g}%, where {100 * tolerance:g}% is allowed"
        )


def picture(seed: int, width: int, height: int) -> np.ndarray:
    """uint8 [height, width, 3]: patches of unlike sizes and colours, under blots of every scale."""
    random = np.random.default_rng(seed)
    rows, columns = (np.digitize(np.arange(size) / size, [0.2, 0.53]) for size in (height, width))
    pixels = random.uniform(50, 205, (3, 3, 3))[rows][:, columns]
    for cells in (12, 32, 64):
        blots = Image.fromarray(random.integers(256, size=(cells, cells, 1), dtype=np.uint8).repeat(3, 2))
        pixels += (np.asarray(blots.resize((width, height), Image.Resampling.BICUBIC)) - 128.0) / 7
    return pixels.clip(0, 255).astype(np.uint8)


def pictures(count: int, side: int) -> np.ndarray:
    return np.stack([picture(seed, side, side) for seed in range(count)])
