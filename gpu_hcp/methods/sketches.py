"""A photo's *sketch*: its coarsest waves of brightness and colour. Copies of a photo are told by their sketches.

The waves are cosines, so a sketch can be cropped without the photo. It leaves out the margins, where frames lie.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, Copies, cast, library

WAVES, COLOUR_WAVES = 13, 2
"""Along each side. Of those of brightness, a quarter circle is kept."""
MARGIN = 1 / 16
FREQUENCY = np.hypot(*np.indices((WAVES, WAVES), np.float32))
_KEPT = np.flatnonzero(FREQUENCY < WAVES)[1:]
_COLOURED = np.flatnonzero((np.indices((WAVES, WAVES)) < COLOUR_WAVES).all(0))
SKETCH_BYTES = 2 + len(_KEPT) + 1 + 2 * len(_COLOURED)
SAME_PIXELS, SAME_PICTURE = 0.02, 0.6
"""The largest ``sketch_differences`` of equal pixels, and of a picture that was saved again or decoded another way."""
_TO_YCC = np.array([[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], np.float32)


class Waves(NamedTuple):
    """float32, in levels of 255."""

    brightness: np.ndarray
    """[n, WAVES, WAVES], down and across. The first is the mean."""
    colour: np.ndarray
    """[n, 8]."""


def cosines(places: np.ndarray) -> np.ndarray:
    """[..., WAVES, p]: each wave at ``places`` [..., p] from 0 to 1. Over that span they are orthonormal."""
    numbers = np.arange(WAVES)[:, None]
    return (np.cos(np.pi * numbers * places[..., None, :]) * np.where(numbers, 2**0.5, 1)).astype(np.float32)


def midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def sketches_of(pixels: Array) -> Array:
    """uint8 [n, SKETCH_BYTES], from uint8 [n, side, side, 3]."""
    xp, (count, side) = library(pixels), pixels.shape[:2]
    analysis, to_ycc, kept, frequency, plain = _constants(side).beside(pixels)
    down = (analysis @ cast(pixels, "float32").reshape(count, side, -1)).reshape(count, WAVES, side, 3)
    waves = (analysis @ down @ to_ycc).reshape(count, -1)
    # Photos have less of a wave the finer it is, so that is evened out before rounding.
    fine = waves[:, kept] * frequency
    step = cast(xp.amax(abs(fine), 1)[:, None] / 127 + 1e-4, "float16")
    rest = waves[:, plain]
    levels = xp.concatenate([fine / cast(step, "float32") + 128, rest[:, :1], rest[:, 1:] + 128], 1)
    return xp.concatenate([step.view(xp.uint8), cast(levels.round().clip(0, 255), "uint8")], 1)


def waves_of(sketches: np.ndarray) -> Waves:
    step, levels = _steps(sketches), sketches[:, 2:].astype(np.float32)
    brightness = np.zeros((len(sketches), WAVES * WAVES), np.float32)
    brightness[:, _KEPT] = (levels[:, : len(_KEPT)] - 128) * step / FREQUENCY.ravel()[_KEPT]
    brightness[:, 0] = levels[:, len(_KEPT)]
    return Waves(brightness.reshape(-1, WAVES, WAVES), levels[:, len(_KEPT) + 1 :] - 128)


def sketch_differences(first: np.ndarray, second: np.ndarray, any_orientation: bool = False) -> np.ndarray:
    """Return float32 [n]: the mean difference between two sketches' coefficients, in steps of their rounding.

    Both arguments are uint8 [n, SKETCH_BYTES], or one is a single row. Equal pixels give 0, or nearly so on another
    processor. With ``any_orientation`` it is the least over the eight ways to turn and mirror ``second``.
    """
    step = np.maximum(_steps(first), _steps(second))
    (brightness, colour), other = waves_of(first), waves_of(second)
    colour = colour.reshape(-1, 2, COLOUR_WAVES, COLOUR_WAVES)
    orientations = product((False, True), repeat=3) if any_orientation else [(False, False, False)]
    differences = []
    for orientation in orientations:
        gaps = np.abs(brightness - _oriented(other.brightness, *orientation))
        detail = (gaps * FREQUENCY).reshape(len(gaps), -1)[:, _KEPT] / step
        tint = np.abs(colour - _oriented(other.colour.reshape(-1, *colour.shape[1:]), *orientation))
        differences.append(detail.mean(1) + (gaps[:, 0, 0] + tint.sum((1, 2, 3))) / (1 + tint[0].size))
    return np.min(differences, 0)


def rows_with_same_pixels(sketch: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    """Return the rows of ``sketches`` that have the pixels of ``sketch`` [1, SKETCH_BYTES], in any orientation."""
    # Turning a picture leaves its step as it is, which rules out nearly all rows at little cost.
    rows = np.flatnonzero(np.isclose(_steps(sketches), _steps(sketch), rtol=0.005))
    return rows[sketch_differences(sketch, sketches[rows], any_orientation=True) <= SAME_PIXELS] if len(rows) else rows


def _steps(sketches: np.ndarray) -> np.ndarray:
    return sketches[:, :2].copy().view("<f2").astype(np.float32)


def _oriented(coefficients: np.ndarray, transposed: bool, flipped_down: bool, flipped_across: bool) -> np.ndarray:
    """Mirroring a picture changes the sign of its odd DCT coefficients along that axis."""
    signs = np.where(np.arange(coefficients.shape[-1]) % 2, -1, 1).astype(np.float32)
    if transposed:
        coefficients = coefficients.mT
    if flipped_down:
        coefficients = coefficients * signs[:, None]
    return coefficients * signs if flipped_across else coefficients


@cache
def _constants(side: int) -> Copies:
    places = (midpoints(side) - MARGIN) / (1 - 2 * MARGIN)
    inside = (np.minimum(places, 1 - places) * side * (1 - 2 * MARGIN) + 0.5).clip(0, 1)
    analysis = (cosines(places) * inside / inside.sum()).astype(np.float32)
    plain = np.concatenate([[0], 3 * _COLOURED + 1, 3 * _COLOURED + 2])
    return Copies(analysis, _TO_YCC, 3 * _KEPT, FREQUENCY.ravel()[_KEPT], plain)
