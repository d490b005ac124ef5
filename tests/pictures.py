"""Generated working images, uint8 [256, 256, 3], and the ways in which a stage can run on them."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage

from gpu_hcp.core.kernels import has_cupy
from gpu_hcp.features.regions.pictures import Pictures, Regions

WHOLE = (0, 0, 256, 256)
BOXES = [
    WHOLE,
    (13, 40, 200, 171),
    (100, 7, 121, 250),
    (250, 251, 256, 256),
    (0, 0, 1, 1),
    (255, 0, 256, 256),
]

either_form = pytest.mark.parametrize("fused", [True, False], ids=["kernel", "twin"])


def batch(device, fused, *pictures):
    if fused and device != "cpu" and not has_cupy():
        pytest.skip("needs CuPy")
    return Pictures(torch.as_tensor(np.stack(pictures), device=device), fused)


def regions(device, boxes, owner=None):
    owner = torch.tensor([0] * len(boxes) if owner is None else owner, dtype=torch.int64, device=device)
    return Regions(torch.tensor(boxes, dtype=torch.int64, device=device).view(-1, 4), owner)


def host(tensor):
    return tensor.cpu().numpy()


@cache
def leaves(seed):
    """Overlapping ellipses of every size, shaded and grainy: the statistics of a photo. Values 20 to 220."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:256, :256]
    picture = np.full((256, 256, 3), 120.0)
    for radius in 90 / np.arange(1, 91) ** 0.65:
        dy, dx = y - random.uniform(0, 256), x - random.uniform(0, 256)
        inside = (dy + random.normal(0, 0.5) * dx) ** 2 + (dx * random.uniform(0.6, 1.6)) ** 2 < radius**2
        picture[inside] = random.uniform(50, 190) + random.normal(0, 20, 3) + 0.3 * dy[inside, None]
    grain = ndimage.gaussian_filter(random.normal(0, 25, picture.shape), (1.5, 1.5, 1))
    return (ndimage.gaussian_filter(picture, (0.7, 0.7, 0)) + grain).clip(20, 220).astype(np.uint8)


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (256, 256, 3), np.uint8)


def flat(colour):
    return np.full((256, 256, 3), colour, np.uint8)


def in_grey(values):
    return np.dstack([np.round(values).astype(np.uint8)] * 3)


def stripes(degrees, period):
    """The brightness varies along ``degrees``, measured from the right towards the bottom."""
    (y, x), angle = np.mgrid[:256, :256], np.radians(degrees)
    return in_grey(128 + 100 * np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period + 0.3))


def faint_spiral(seeded):
    """A very long edge between Canny's two thresholds. ``seeded`` strengthens its inner end."""
    y, x = np.mgrid[:256, :256] - 127.7
    radius = np.hypot(y, x)
    arm = 1 / (1 + np.exp(-8 * np.sin(2 * np.pi * radius / 24 - np.arctan2(y, x))))
    return in_grey(100 + arm * (17 + seeded * 60 * np.exp(-((radius / 14) ** 2))))


def winding_modes():
    """Modes [64, 64, 3] that are hard to group: a snake, a chessboard, noise, and equally spaced rings."""
    y, x = np.mgrid[:64, :64]
    snake = (y % 2 == 0) | (x == np.where(y % 4 == 1, 63, 0))
    rings = np.maximum(abs(y - 32), abs(x - 32)) * 4 % 100
    patterns = [np.dstack([50 * light, 0 * y, 0 * y]) for light in (snake, (y + x) % 2)]
    scattered = np.random.default_rng(0).integers([0, -86, -108], [101, 99, 95], (64, 64, 3))
    return np.stack([*patterns, scattered, np.dstack([rings, -rings // 2, 0 * y])])
