"""Estimates the black and white levels of an image with more than 8 bits a sample, which its file seldom states."""

import numpy as np

Range = tuple[float, float]
# The ranges that sensors and programs commonly store in wider types.
_COMMON_RANGES = ((-1.0, 1.0), *((0.0, 2.0**bits - 1) for bits in (8, 10, 12, 14, 16)))
_ROUNDING = 1e-6


def stated_or_stretched(values: np.ndarray, white: float) -> Range:
    """Return 0 to ``white``, or the image's own range if it exceeds that or spans a quarter of it or less."""
    low, high = _robust_range(values)
    return (0.0, white) if high == low or (low >= 0 and high <= white and high - low > white / 4) else (low, high)


def likely_range(values: np.ndarray, white: float, dimmest: float | None = None) -> Range:
    """Return the probable black and white levels: 0 to ``white``, a common range, or the image's own range.

    An image that fills over half of a common range, such as 12 bits in 16, gets that range. One whose highlights exceed
    the fraction ``dimmest`` of ``white`` is not stretched for its low contrast.
    """
    low, high = _robust_range(values)
    uses_range = high - low > white / 4 or (dimmest is not None and high > white * dimmest)
    if high == low or (uses_range and (_overshoots(values, high) if white == 1 else low >= 0 and high <= white)):
        return 0.0, white
    for black, top in (*_COMMON_RANGES, (-white - 1, white)):
        if black <= low and high <= top and high - low > (top - black) / 2:
            return black, top
    return low, high


def scaled(values: np.ndarray, ends: Range) -> np.ndarray:
    """Map the range ``ends`` to 0 to 1, and clip."""
    return np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)


def eight_bit(values: np.ndarray) -> np.ndarray:
    """Convert values from 0 to 1 to uint8."""
    return np.rint(values * 255).astype(np.uint8)


def _robust_range(values: np.ndarray) -> Range:
    """Return the 0.1th and 99.9th percentiles, so that a few hot pixels do not set the range."""
    low, high = np.percentile(values, (0.1, 99.9))
    # Resizing leaves rounding errors in a flat image, which must not be stretched.
    return (high if high - low <= _ROUNDING * abs(high) else low), high


def _overshoots(values: np.ndarray, high: float) -> bool:
    """Return whether the values are from 0 to 1, apart from a RAW converter's highlights and out-of-gamut colours."""
    dark, bright = np.percentile(values, (5, 75))
    return bool(dark >= -0.05 and bright <= 1.001 and high <= 64)
