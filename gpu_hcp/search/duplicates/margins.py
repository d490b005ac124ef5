"""Classifies what a picture shows outside its overlap with another."""

from enum import Enum, auto
from math import ceil, floor

import numpy as np
from PIL import Image

from gpu_hcp.search.duplicates.alignment import Box

_RINGING = 8
"""Compression disturbs a flat area up to this many pixels from an edge."""
_FLAT, _MARK = 4, 48
"""In 8-bit levels: the largest variation within a flat area, and the least contrast of writing on it."""


class Margin(Enum):
    """The type of content that a picture has outside the overlap."""

    NONE = auto()
    BORDER = auto()
    """One flat colour that contrasts with the adjacent picture."""
    BLANK = auto()
    """One flat colour that continues into the picture, as the edge of a page does."""
    PICTURE = auto()
    WRITING = auto()
    """Marks on a border or on a page, such as a caption below a photo."""


def margin_of(picture: Image.Image, shared: Box, slack: float) -> Margin:
    """Classify what lies outside ``shared``. A strip of up to ``slack`` pixels is rounding, and counts as none."""
    left, top, right, bottom = shared.in_pixels(picture.size)
    depths = left, top, picture.width - right, picture.height - bottom
    if max(depths) <= slack:
        return Margin.NONE
    pixels = np.asarray(picture)
    sides = pixels.swapaxes(0, 1), pixels, pixels.swapaxes(0, 1)[::-1], pixels[::-1]
    margins = {_strip(side, depth) for side, depth in zip(sides, depths, strict=True) if depth > slack}
    return next(margin for margin in (Margin.WRITING, Margin.PICTURE, Margin.BORDER, Margin.BLANK) if margin in margins)


def _strip(pixels: np.ndarray, depth: float) -> Margin:
    """Classify the first ``depth`` rows of ``pixels`` [rows, columns, channels]."""
    strip = pixels[: max(1, floor(depth) - 1)]
    colour = np.median(strip[:, :: 1 + strip.shape[1] // 256], (0, 1)).astype(np.int16)

    def deviation(part: np.ndarray) -> np.ndarray:
        return np.abs(part - colour).max(2)

    apart = deviation(strip)
    outer = apart[: max(1, len(apart) - _RINGING)]
    if (outer <= _FLAT).mean() < 0.5 and (len(apart) > _RINGING or np.median(outer) > 2 * _FLAT):
        return Margin.PICTURE
    inside = deviation(pixels[ceil(depth) + 1 :][:2])
    # A border begins at a straight line, so the colour fills the strip up to there and then ends.
    set_off = (inside > 4 * _FLAT).mean() > 0.5 and (apart[-1] <= 4 * _FLAT).mean() > 0.85
    unmarked = apart.max() < _MARK and (len(apart) <= _RINGING or outer.max() <= 2 * _FLAT)
    if set_off:
        return Margin.BORDER if unmarked else Margin.WRITING
    if apart.max() <= _FLAT:
        return Margin.BLANK
    is_page = (deviation(pixels[::4, ::4]) <= _FLAT // 2).mean() > 0.5
    return Margin.WRITING if is_page and apart.max() >= _MARK else Margin.PICTURE
