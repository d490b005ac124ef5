"""Makes upright thumbnails of photos, to embed in a page."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.export.records import Record
from gpu_hcp.readers import Source, read_batches
from gpu_hcp.readers.container_listings import NO_CACHE, Listings
from gpu_hcp_kernels.threads import thread_count

MIN_SIDE, MAX_SIDE = 224, 1280
PIXEL_BUDGET = 200_000_000
"""The most pixels in a page's thumbnails, each counted as a square. A page of 1,000 then takes about 30 MB."""


def with_files(records: Iterable[Record]) -> list[str]:
    """Return the names of the records that have a file. Any other's name is a key, even if it looks like a path."""
    return [record["image"] for record in records if record.get("root", "") is not None]


def thumbnails(images: Iterable[str], listings: Listings = NO_CACHE, max_side: int = MAX_SIDE) -> dict[str, str]:
    """Return a ``data:`` URL for each photo that can be read, by its name. Fewer photos get larger thumbnails."""
    names, urls = dict.fromkeys(images), {}
    side = min(max_side, round((PIXEL_BUDGET / max(1, len(names))) ** 0.5))
    # Sorting keeps the members of each container together, so that it is listed once.
    sources = (Source.of_file(name, listings) for name in sorted(names))
    for batch in read_batches(sources, DecodeOptions(side), 2 * thread_count(), thread_count()):
        for photo, pixels in zip((p for p in batch.photos() if p.error is None), batch.pixels, strict=True):
            urls[photo.source.name] = "data:image/jpeg;base64," + base64.b64encode(as_jpeg(pixels, photo.size)).decode()
    return urls


def as_jpeg(square: np.ndarray, size: tuple[int, int]) -> bytes:
    """Encode a photo as JPEG. ``square``, uint8 [side, side, 3], is resized to the aspect ratio of ``size``."""
    longest, stream = min(len(square), max(MIN_SIDE, *size)), io.BytesIO()
    width, height = (max(1, round(longest * length / max(size))) for length in size)
    Image.fromarray(square).resize((width, height), Image.Resampling.BICUBIC).save(stream, "JPEG", quality=78)
    return stream.getvalue()
