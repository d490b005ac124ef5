"""A photo's *sketch*: its lowest DCT coefficients of brightness and colour, a perceptual hash for finding copies.

The basis functions are cosines, so a sketch can be cropped without the photo. It leaves out the margins, where
decorative frames lie. docs/index-format.md gives the layout of its bytes.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.core.arrays import Array, DeviceCopies, cast, library

DCT_SIZE, COLOUR_DCT_SIZE = 13, 2
"""The number of frequencies along each axis. Of the brightness coefficients, only a quarter circle is kept."""
MARGIN = 1 / 16
"""The fraction of the photo that is left out on each side."""
FREQUENCY = np.hypot(*np.indices((DCT_SIZE, DCT_SIZE), np.float32))
"""float32 [DCT_SIZE, DCT_SIZE]: each coefficient's radial frequency."""
_KEPT = np.flatnonzero(FREQUENCY < DCT_SIZE)[1:]
_COLOURED = np.flatnonzero((np.indices((DCT_SIZE, DCT_SIZE)) < COLOUR_DCT_SIZE).all(0))
SKETCH_BYTES = 2 + len(_KEPT) + 1 + 2 * len(_COLOURED)
SAME_PIXELS, SAME_PICTURE = 0.02, 0.6
"""The largest ``sketch_differences`` for equal pixels, and for a picture that was saved again or decoded another way.
"""
_TO_YCC = np.array([[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], np.float32)


class DctCoefficients(NamedTuple):
    """The decoded coefficients of sketches, as float32 on the pixels' scale of 0 to 255."""

    brightness: np.ndarray
    """[n, DCT_SIZE, DCT_SIZE], by vertical and then horizontal frequency. The first is the mean."""
    colour: np.ndarray
    """[n, 8]: the lowest 2 x 2 coefficients of Cb, and then of Cr."""


def cosines(places: np.ndarray) -> np.ndarray:
    """Return float32 [..., DCT_SIZE, p]: each DCT basis function at ``places`` [..., p].

    The places run from 0 to 1, and the functions are orthonormal over that span.
    """
    frequencies = np.arange(DCT_SIZE)[:, None]
    return (np.cos(np.pi * frequencies * places[..., None, :]) * np.where(frequencies, 2**0.5, 1)).astype(np.float32)


def midpoints(count: int) -> np.ndarray:
    """Return the centres of ``count`` equal intervals between 0 and 1."""
    return (np.arange(count) + 0.5) / count


def sketches_of(pixels: Array) -> Array:
    """Return the sketches, uint8 [n, SKETCH_BYTES], of uint8 pixels [n, side, side, 3], in NumPy or in torch."""
    xp, (count, side) = library(pixels), pixels.shape[:2]
    basis, to_ycc, kept, frequency, unscaled = _constants(side).beside(pixels)
    vertical = (basis @ cast(pixels, "float32").reshape(count, side, -1)).reshape(count, DCT_SIZE, side, 3)
    coefficients = (basis @ vertical @ to_ycc).reshape(count, -1)
    # In photos the amplitude falls as the frequency rises, so that is evened out before quantisation.
    detail = coefficients[:, kept] * frequency
    step = cast(xp.amax(abs(detail), 1)[:, None] / 127 + 1e-4, "float16")
    mean_and_colour = coefficients[:, unscaled]
    levels = xp.concatenate(
        [detail / cast(step, "float32") + 128, mean_and_colour[:, :1], mean_and_colour[:, 1:] + 128], 1
    )
    return xp.concatenate([step.view(xp.uint8), cast(levels.round().clip(0, 255), "uint8")], 1)


def dct_coefficients(sketches: np.ndarray) -> DctCoefficients:
    """Decode sketches, uint8 [n, SKETCH_BYTES]. The coefficients that a sketch does not keep are 0."""
    step, levels = _steps(sketches), sketches[:, 2:].astype(np.float32)
    brightness = np.zeros((len(sketches), DCT_SIZE * DCT_SIZE), np.float32)
    brightness[:, _KEPT] = (levels[:, : len(_KEPT)] - 128) * step / FREQUENCY.ravel()[_KEPT]
    brightness[:, 0] = levels[:, len(_KEPT)]
    return DctCoefficients(brightness.reshape(-1, DCT_SIZE, DCT_SIZE), levels[:, len(_KEPT) + 1 :] - 128)


def sketch_differences(first: np.ndarray, second: np.ndarray, any_orientation: bool = False) -> np.ndarray:
    """Return float32 [n]: the mean difference between two sketches' coefficients, in quantisation steps.

    Both arguments are uint8 [n, SKETCH_BYTES], or one is a single row. Equal pixels give 0, or nearly so on another
    processor. With ``any_orientation`` it is the least over the eight ways to rotate and mirror ``second``.
    """
    step = np.maximum(_steps(first), _steps(second))
    (brightness, colour), other = dct_coefficients(first), dct_coefficients(second)
    colour = colour.reshape(-1, 2, COLOUR_DCT_SIZE, COLOUR_DCT_SIZE)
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
    # Rotating a picture leaves its quantisation step as it is, which rules out nearly all rows at little cost.
    rows = np.flatnonzero(np.isclose(_steps(sketches), _steps(sketch), rtol=0.005))
    return rows[sketch_differences(sketch, sketches[rows], any_orientation=True) <= SAME_PIXELS] if len(rows) else rows


def _steps(sketches: np.ndarray) -> np.ndarray:
    """Return float32 [n, 1]: each sketch's quantisation step."""
    return sketches[:, :2].copy().view("<f2").astype(np.float32)


def _oriented(coefficients: np.ndarray, transposed: bool, flipped_down: bool, flipped_across: bool) -> np.ndarray:
    """Return the coefficients of a transposed or mirrored picture.

    Mirroring changes the sign of the odd DCT coefficients along that axis.
    """
    signs = np.where(np.arange(coefficients.shape[-1]) % 2, -1, 1).astype(np.float32)
    if transposed:
        coefficients = coefficients.mT
    if flipped_down:
        coefficients = coefficients * signs[:, None]
    return coefficients * signs if flipped_across else coefficients


@cache
def _constants(side: int) -> DeviceCopies:
    """Return the arrays that ``sketches_of`` needs for photos of this size.

    They are the DCT basis [DCT_SIZE, side], the matrix from RGB to YCbCr, the flat positions and the frequencies of the
    kept brightness coefficients, and the flat positions of the mean and of the colour coefficients.
    """
    places = (midpoints(side) - MARGIN) / (1 - 2 * MARGIN)
    inside = (np.minimum(places, 1 - places) * side * (1 - 2 * MARGIN) + 0.5).clip(0, 1)
    basis = (cosines(places) * inside / inside.sum()).astype(np.float32)
    unscaled = np.concatenate([[0], 3 * _COLOURED + 1, 3 * _COLOURED + 2])
    return DeviceCopies(basis, _TO_YCC, 3 * _KEPT, FREQUENCY.ravel()[_KEPT], unscaled)


SKETCH = Analyzer(
    "sketch",
    inputs=("pixels",),
    outputs=("sketch",),
    compute=lambda pixels: {"sketch": sketches_of(pixels)},
    on_device=True,
)
