"""Determines which of two versions of a picture has the real detail, and which was enlarged or re-encoded."""

import io
from math import hypot
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.fft import dctn

from gpu_hcp.decode.frames import Frames
from gpu_hcp.search.duplicates.alignment import Box, grey_of

_UNKNOWN_STEP = 10.0
"""The quantisation step assumed for lossy formats other than JPEG. It matches JPEG quality 60."""
_SAMPLE = 512
_EXACT_RMS, _ROUNDING_RMS = 0.05, 0.6
_MIN_ENLARGEMENT = 1.4
"""Below this factor a blurry original cannot be told from an enlargement, so the larger picture is kept."""
_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


class Encoding(NamedTuple):
    """How coarsely a file stores its pixels."""

    luma_step: float
    """The mean quantisation step of the nine lowest DCT frequencies; 0 if the file is lossless."""
    chroma_step: float
    table: list[int] | None = None
    """A JPEG's luma quantisation table."""
    is_exact: bool = False
    """Whether the decoded frames are exactly the pixels that were saved."""

    @classmethod
    def of(cls, frames: Frames) -> "Encoding":
        if tables := getattr(frames.header, "quantization", None):
            luma, chroma = tables[min(tables)], tables[max(tables)]
            steps = (float(np.reshape(table, (8, 8))[:3, :3].mean()) for table in (luma, chroma))
            return cls(next(steps), next(steps), list(luma))
        if frames.is_lossless():
            return cls(0.0, 0.0, is_exact=frames.is_shown_in_full())
        return cls(_UNKNOWN_STEP, 1.5 * _UNKNOWN_STEP)


def looks_enlarged(large: Image.Image, small: Image.Image, box: Box, encoding: Encoding) -> bool:
    """Return whether ``large``, which has that encoding, is an enlargement of ``small``, which lies at ``box`` in it.

    A soft original has little more detail than its smaller copy, so a spectrum alone does not tell. Enlarging the
    smaller picture must also reproduce the larger one.
    """
    left, top, right, bottom = box.clipped().in_pixels(large.size)
    width, height = (min(_SAMPLE, int(length) - 2) for length in (right - left, bottom - top))
    if min(width, height) < 16 or right - left < _MIN_ENLARGEMENT * small.width * box.inverse().clipped().extent[0]:
        return False
    x, y = round((left + right - width) / 2), round((top + bottom - height) / 2)
    sample = grey_of(large.crop((x, y, x + width, y + height)))
    corners = np.array([[x, y], [x + width, y + height]]) / large.size
    part = tuple(((corners - box[:2]) / box.extent * small.size).ravel().tolist())
    return _is_weaker(sample, grey_of(small.crop(part))) and _is_reproduced(sample, grey_of(small), part, encoding)


def _is_weaker(large: Image.Image, small: Image.Image) -> bool:
    """Return whether the spectrum of ``large`` looks like that of an upsampled ``small``.

    Resampling weakens the finest detail that the smaller picture can hold, and adds little above that.
    """
    powers = [dctn(np.asarray(grey, np.float32), norm="ortho") ** 2 / np.prod(grey.size) for grey in (large, small)]

    def amplitude(power: np.ndarray, low: float, high: float) -> float:
        frequency = np.maximum(np.arange(len(power))[:, None] / small.height, np.arange(power.shape[1]) / small.width)
        return float(power[(frequency >= low) & (frequency < high)].sum() ** 0.5) + 1e-6

    finest = [amplitude(power, 0.6, 1.0) for power in powers]
    return finest[0] < 0.95 * finest[1] and amplitude(powers[0], 1.0, 2.0) < 0.75 * finest[1]


def _is_reproduced(large: Image.Image, small: Image.Image, part: tuple, encoding: Encoding) -> bool:
    """Return whether some resampling filter turns ``part`` of ``small`` into ``large``, up to compression noise."""
    best = min((small.resize(large.size, each, part) for each in _FILTERS), key=lambda each: _rms(each, large))
    noise = _rms(_compressed(best, encoding.table), best) if encoding.table else encoding.luma_step / 5
    return _rms(best, large) <= hypot(_ROUNDING_RMS, 1.25 * noise)


def earlier_generation(
    tiles: tuple[Image.Image, Image.Image], encodings: tuple[Encoding, Encoding]
) -> tuple[int | None, float]:
    """Return which of two aligned tiles of one scale is nearer the source, and their root mean square difference.

    The finer encoding is the better one, unless it merely preserves the artefacts of the coarser one. The answer is
    0 or 1, or None if it cannot be told.
    """
    greys = [grey_of(tile) for tile in tiles]
    difference = _rms(*greys)
    coarse = max((0, 1), key=lambda number: (encodings[number].table is not None, encodings[number].luma_step))
    fine = 1 - coarse
    table, other = encodings[coarse].table, encodings[fine]
    if table is None:
        if encodings[coarse].luma_step == other.luma_step:
            return None, difference
        return coarse if difference <= _EXACT_RMS else fine, difference
    if other.table is None and other.luma_step:
        # The other format's coarseness is unknown, but compressing the source again reproduces the JPEG.
        return fine if _rms(_compressed(greys[fine], table), greys[coarse]) < 0.7 * difference else coarse, difference
    if encodings[coarse].luma_step < 1.1 * other.luma_step:
        return None, difference
    # If the finer file was made from the coarser one, saving that in the same way reproduces it.
    remade = _compressed(greys[coarse], other.table) if other.table else greys[coarse]
    return coarse if _rms(remade, greys[fine]) <= max(_EXACT_RMS, difference / 2) else fine, difference


def _compressed(grey: Image.Image, table: list[int]) -> Image.Image:
    """Return ``grey`` after JPEG compression with the quantisation ``table``."""
    grey.save(stream := io.BytesIO(), "JPEG", qtables=[table])
    return Image.open(stream, formats=["JPEG"])


def _rms(first: Image.Image, second: Image.Image) -> float:
    return float(np.sqrt(np.mean((np.asarray(first, np.float32) - np.asarray(second)) ** 2)))
