"""Which values of a picture of more than 8 bits are black and white. Its file seldom says so."""

import numpy as np

Range = tuple[float, float]
# What sensors and programs put into wider samples.
_USUAL = ((-1.0, 1.0), *((0.0, 2.0**bits - 1) for bits in (8, 10, 12, 14, 16)))


def stated_or_stretched(values: np.ndarray, white: float) -> Range:
    """0 to ``white``, unless the picture leaves that range or uses a quarter of it or less."""
    low, high = _ends(values)
    return (0.0, white) if high == low or (low >= 0 and high <= white and high - low > white / 4) else (low, high)


def likely_range(values: np.ndarray, white: float, dimmest: float | None = None) -> Range:
    """The same, but a picture that fills a usual range has that one, such as 12 bits in 16.

    One that reaches the share ``dimmest`` of ``white`` is never stretched, however faint.
    """
    low, high = _ends(values)
    lit = high - low > white / 4 or (dimmest is not None and high > white * dimmest)
    if high == low or (lit and (_overshoots(values, high) if white == 1 else low >= 0 and high <= white)):
        return 0.0, white
    for black, top in (*_USUAL, (-white - 1, white)):
        if black <= low and high <= top and high - low > (top - black) / 2:
            return black, top
    return low, high


def scaled(values: np.ndarray, ends: Range) -> np.ndarray:
    return np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)


def eight_bit(shares: np.ndarray) -> np.ndarray:
    return np.rint(shares * 255).astype(np.uint8)


def _ends(values: np.ndarray) -> Range:
    """Percentiles, so that a few hot pixels do not set the range."""
    low, high = np.percentile(values, (0.1, 99.9))
    return low, high


def _overshoots(values: np.ndarray, high: float) -> bool:
    """Whether it is 0 to 1 but for a RAW developer's highlights and colours out of gamut."""
    dark, bright = np.percentile(values, (5, 75))
    return bool(dark >= -0.05 and bright <= 1.001 and high <= 64)
