"""Chooses the ground behind a picture that has transparency: white, unless its figure would vanish on white.

Every decoder composites onto white first. Compositing is linear, so another ground is a subtraction afterwards.
"""

from math import isqrt

import numpy as np
from PIL import Image

WHITE, GREY, DARK_GREY = 255, 128, 80
"""The grounds. On black, a plain white figure is tagged as a blank image."""
# Brightness levels. A tone from _LIGHT is faint on white, one from _PALE is hardly seen, and one from _BLANK is not.
_LIGHT, _PALE, _BLANK = 185, 238, 245
_DARK = 104
"""A colour whose strongest channel is under this level is faint on dark grey."""
_TRACE = 0.015
"""A fraction of a figure that can be put down to compression or resizing."""
_CORNERS = 0.1
"""A picture with less transparency than this is no cut-out: it has rounded corners, or a thin margin."""
_JUDGED_PIXELS = 256 * 256
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def on_best_ground(on_white: Image.Image, alpha: Image.Image | None) -> Image.Image:
    """Return an RGB image that was composited onto white with this ``alpha``, on a darker ground if it needs one."""
    if alpha is None or alpha.getextrema() in ((0, 0), (255, 255)):
        return on_white
    factor = max(1, isqrt(alpha.width * alpha.height // _JUDGED_PIXELS))
    ground = _ground_for(*(np.asarray(image.reduce(factor), np.float32) for image in (on_white, alpha)))
    if ground == WHITE:
        return on_white
    clear = 1 - np.asarray(alpha, np.float32)[..., None] / 255
    return Image.fromarray(np.rint(np.asarray(on_white) - (WHITE - ground) * clear).clip(0, 255).astype(np.uint8))


def _ground_for(on_white: np.ndarray, alpha: np.ndarray) -> int:
    """Return the level of the ground for pixels [height, width, 3] on white, and their alpha from 0 to 255."""
    if not alpha.any():
        return WHITE
    opacity = alpha / 255
    colours = WHITE - (WHITE - on_white) / np.maximum(opacity, 1 / 255)[..., None]
    tones = colours @ _LUMA

    def fraction(mask: np.ndarray) -> float:
        return float(opacity[mask].sum() / opacity.sum())

    if opacity.mean() > 1 - _CORNERS:
        return DARK_GREY if fraction(tones < _BLANK) < _TRACE / 10 else WHITE
    if fraction(tones < _LIGHT) < _TRACE:
        return DARK_GREY if fraction(tones >= _PALE) >= 0.9 or _flat_fraction(tones, opacity) >= 0.8 else WHITE
    if fraction(tones >= _BLANK) < 0.05 or fraction(_vanishing_parts(tones, opacity)) < 0.05:
        return WHITE
    return DARK_GREY if fraction(colours.max(2) < _DARK) < _TRACE else GREY


def _flat_fraction(tones: np.ndarray, opacity: np.ndarray) -> float:
    """Return the fraction of a figure that has one of its two commonest tones. It is low for a shaded object."""
    remaining = opacity.copy()
    # Rounding hides more of a pixel's tone, the less opaque it is.
    tolerance = 1.5 + 0.75 / np.maximum(opacity, 1 / 255)
    for _ in range(2):
        counts = np.bincount(np.rint(tones.clip(0, 255)).astype(int).ravel(), (remaining * opacity).ravel(), 256)
        remaining[np.abs(tones - np.convolve(counts, [1, 2, 1], "same").argmax()) <= tolerance] = 0
    return float(1 - remaining.sum() / opacity.sum())


def _vanishing_parts(tones: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Return a mask of the white in those connected parts of a figure that lose their shape on white.

    Examples are white lettering beside an emblem, or attached to it. A white part is seen well enough if it has
    shading or a dark outline, and so is the content of a white badge or of a sticker with a white rim.
    """
    from scipy import ndimage

    solid = opacity >= opacity.max() / 8
    parts, count = ndimage.label(solid)
    outline = solid & ~ndimage.binary_erosion(solid, border_value=1)
    white, dark = tones >= _BLANK, tones < _LIGHT

    def areas(mask: np.ndarray) -> np.ndarray:
        return np.bincount(parts[mask], opacity[mask], count + 1)

    area, white_area, outline_area = areas(solid), areas(white), areas(outline)
    is_plain = (white_area >= area / 4) & (areas(~white & ~dark) <= 0.15 * white_area)
    encloses_content = (areas(dark) > _TRACE * area) & (areas(dark & outline) < 2 * _TRACE * outline_area)
    vanishes = is_plain & (areas(white & outline) >= outline_area / 2) & ~encloses_content
    return white & solid & vanishes[parts]
