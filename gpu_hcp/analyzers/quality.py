"""A photo's sharpness, brightness and flags, from its pixel statistics. docs/quality.md gives the rules in words."""

import numpy as np

from gpu_hcp.analyzers import non_photos
from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.analyzers.pixel_statistics import PixelStatistics
from gpu_hcp.core.flags import FLAGS, NON_PHOTO_FLAGS, bits_of

BLURRY_BELOW = 0.3
_ENLARGEMENTS, _BLURRY_RATIOS = (0.5, 0.9, 1.2, 1.8), (0.46, 0.445, 0.415, 0.38)
"""The ``edge_ratio`` below which a photo is blurry, by the factor by which its shorter side was resized.

One perfectly sharp edge gives about 0.5. Enlarging softens edges. Beyond the last factor, it hides any blur.
"""
_RATIOS_IN_RANGE = 1.5
"""A photo's ratio, in multiples of the one at which it would be blurry, spans this much from sharpness 0 to 1."""


def flags_given_by(space: str | None) -> tuple[str, ...]:
    """Return the flags that rows can have if their model has this embedding space."""
    return tuple(name for name in FLAGS if name not in NON_PHOTO_FLAGS or non_photos.can_recognise(space))


def quality_of(
    pixel_statistics: np.ndarray, dimensions: np.ndarray, embedding: np.ndarray | None, space: str | None
) -> dict[str, np.ndarray]:
    """Return the columns ``sharpness`` and ``brightness``, float32 [n], and ``flags``, uint8 [n]."""
    statistics = PixelStatistics(*pixel_statistics.astype(np.float32).T)
    blank, dark = _are_blank(statistics), _are_dark(statistics)
    sharpness = np.where(blank, np.nan, _sharpness(statistics, dimensions))
    faults = {
        "blurry": (sharpness < BLURRY_BELOW) & ~dark,
        "dark": dark,
        "overexposed": _are_overexposed(statistics) & ~blank,
        "blank": blank,
    }
    flags = np.sum([bits_of(name) * has_fault for name, has_fault in faults.items()], 0).astype(np.uint8)
    if embedding is not None and non_photos.can_recognise(space):
        # A camera's faults do not apply to these: paper is white, a screen may be black, and small print looks soft.
        kinds = non_photos.flags_of(embedding)
        flags = np.where((kinds > 0) & ~blank, kinds, flags)
    return {"sharpness": sharpness.astype(np.float32), "brightness": statistics.mean / 255, "flags": flags}


def _sharpness(statistics: PixelStatistics, dimensions: np.ndarray) -> np.ndarray:
    """Return values from 0 to 1, and NaN for photos that are too small to judge."""
    blurry_ratio = np.interp(statistics.side / dimensions.min(1), _ENLARGEMENTS, _BLURRY_RATIOS, right=np.nan)
    return (BLURRY_BELOW + (statistics.edge_ratio / blurry_ratio - 1) / _RATIOS_IN_RANGE).clip(0, 1)


def _are_blank(statistics: PixelStatistics) -> np.ndarray:
    """A blank picture has the same detail in every tile, and no more in its coarse structure than noise would leave."""
    # Strong detail can pass for noise only if it is as fine as noise is. Otherwise it is a pattern, such as a table.
    noise = np.where(statistics.edge_ratio > 0.7, statistics.least_detail, statistics.least_detail.clip(max=5))
    return (statistics.most_detail < 3 + 1.5 * noise) & (statistics.coarse_detail < 4 + noise)


def _are_dark(statistics: PixelStatistics) -> np.ndarray:
    """A dark picture has next to nothing lit, and no highlight. A night scene has lights."""
    return (statistics.dark_share > 0.99) & (statistics.highest < 160)


def _are_overexposed(statistics: PixelStatistics) -> np.ndarray:
    """An overexposed picture is largely clipped, and has lost its shadows. An object on a white ground is not."""
    border = statistics.white_border_share
    is_on_white = (border > 0.97) | ((border > 0.75) & (border > statistics.white_share + 0.15))
    return (statistics.white_share > 0.35) & (statistics.dark_share < 0.1) & ~is_on_white


QUALITY = Analyzer(
    "quality",
    inputs=("pixel_statistics", "dimensions"),
    outputs=("sharpness", "brightness", "flags"),
    compute=quality_of,
    fields={"sharpness": float, "brightness": float},
    uses_embedding=True,
)
