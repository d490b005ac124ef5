"""Upright copies of photos, to embed in a page."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Source, read_batches
from gpu_hcp_kernels.threads import thread_count

LEAST_SIDE, MOST_SIDE = 224, 1280
PIXELS = 200_000_000
"""That all pictures of a page would have as squares. With 1,000 of them, it takes some 30 MB."""


def thumbnails(images: Iterable[str]) -> dict[str, str]:
    """A ``data:`` address for each photo that can be read. The fewer they are, the larger."""
    names, found = dict.fromkeys(images), {}
    side = min(MOST_SIDE, round((PIXELS / max(1, len(names))) ** 0.5))
    for batch in read_batches(map(Source.of_file, names), DecodeOptions(side), 2 * thread_count(), thread_count()):
        for photo, pixels in zip((p for p in batch.photos() if p.error is None), batch.pixels, strict=True):
            found[photo.source.name] = (
                "data:image/jpeg;base64," + base64.b64encode(as_jpeg(pixels, photo.size)).decode()
            )
    return found


def as_jpeg(square: np.ndarray, size: tuple[int, int]) -> bytes:
    """In the shape of the photo's ``size``."""
    longest, stream = min(len(square), max(LEAST_SIDE, *size)), io.BytesIO()
    width, height = (max(1, round(longest * length / max(size))) for length in size)
    Image.fromarray(square).resize((width, height), Image.Resampling.BICUBIC).save(stream, "JPEG", quality=78)
    return stream.getvalue()
