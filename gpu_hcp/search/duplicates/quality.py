"""Tells which of two versions of one picture has the real detail."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.fft import dctn

from gpu_hcp.io.images.frames import Frames
from gpu_hcp.search.duplicates.alignment import Box, grey_of

_UNKNOWN_STEP = 10.0
"""Assumed for lossy formats other than JPEG. It is that of JPEG's quality 60."""
_SAMPLE = 512
_ROUNDING_RMS = 0.6


class Encoding(NamedTuple):
    """How coarsely a file stores its pixels."""

    luma_step: float
    """The mean quantisation step of the nine lowest DCT frequencies; 0 if the file is lossless."""
    chroma_step: float
    table: list[int] | None = None
    """A JPEG's luma quantisation table."""

    @classmethod
    def of(cls, frames: Frames) -> "Encoding":
        if tables := getattr(frames.header, "quantization", None):
            luma, chroma = tables[min(tables)], tables[max(tables)]
            steps = (float(np.reshape(table, (8, 8))[:3, :3].mean()) for table in (luma, chroma))
            return cls(next(steps), next(steps), list(luma))
        return cls(0.0, 0.0) if frames.is_lossless() else cls(_UNKNOWN_STEP, 1.5 * _UNKNOWN_STEP)


def looks_enlarged(large: Image.Image, small: Image.Image, box: Box) -> bool:
    """Return whether ``large`` has the spectrum of an enlargement of ``small``, which lies at ``box`` in it.

    Resampling weakens the finest detail that the smaller picture can hold, so the version that is weaker there was
    made from the other. An enlargement also has next to nothing above that frequency.
    """
    parts = []
    keep = min(1.0, _SAMPLE / small.width), min(1.0, _SAMPLE / small.height)
    for picture, shared in ((small, box.inverse().clipped()), (large, box.clipped())):
        left, top, right, bottom = shared.in_pixels(picture.size)
        trim_x, trim_y = (right - left) * (1 - keep[0]) / 2, (bottom - top) * (1 - keep[1]) / 2
        middle = round(left + trim_x), round(top + trim_y), round(right - trim_x), round(bottom - trim_y)
        pixels = np.asarray(grey_of(picture.crop(middle)), np.float32)
        parts.append(dctn(pixels, norm="ortho") ** 2 / pixels.size)
    height, width = parts[0].shape

    def amplitude(power: np.ndarray, low: float, high: float) -> float:
        frequency = np.maximum(np.arange(len(power))[:, None] / height, np.arange(power.shape[1]) / width)
        return float(power[(frequency >= low) & (frequency < high)].sum() ** 0.5) + 1e-6

    finest = [amplitude(power, 0.6, 1.0) for power in parts]
    return finest[1] < 0.95 * finest[0] and amplitude(parts[1], 1.0, 2.0) < 0.75 * finest[0]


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
        return coarse if difference < 0.5 else fine, difference
    if other.table is None and other.luma_step:
        # The other format's coarseness is unknown, but compressing the source again reproduces the JPEG.
        return fine if _rms(_compressed(greys[fine], table), greys[coarse]) < 0.7 * difference else coarse, difference
    if encodings[coarse].luma_step < 1.1 * other.luma_step:
        return None, difference
    # If the finer file was made from the coarser one, saving that in the same way reproduces it.
    remade = _compressed(greys[coarse], other.table) if other.table else greys[coarse]
    return coarse if _rms(remade, greys[fine]) <= max(_ROUNDING_RMS, difference / 2) else fine, difference


def _compressed(grey: Image.Image, table: list[int]) -> Image.Image:
    grey.save(stream := io.BytesIO(), "JPEG", qtables=[table])
    return Image.open(stream, formats=["JPEG"])


def _rms(first: Image.Image, second: Image.Image) -> float:
    return float(np.sqrt(np.mean((np.asarray(first, np.float32) - np.asarray(second)) ** 2)))
