"""Small JPEG copies of teaching examples, from which a concept is learned again when the backbone changes."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from gpu_hcp.io.images import Source, read_batches

SIDE, QUALITY = 256, 92


class SmallCopy(NamedTuple):
    jpeg: bytes
    """Empty if the photo cannot be read."""
    content_hash: bytes
    """Of the file that it was made from."""
    error: str | None


def small_copies(sources: Sequence[Source], apply_icc: bool) -> Iterator[SmallCopy]:
    if not sources:
        return
    for batch in read_batches(sources, SIDE, 32, min(2, len(sources)), described=True, managed=apply_icc):
        pixels = iter(batch.pixels)
        for photo, content_hash in zip(batch.photos, batch.photos.facts["content_hash"], strict=True):
            stream = io.BytesIO()
            if photo.error is None:
                Image.fromarray(next(pixels)).save(stream, "JPEG", quality=QUALITY)
            yield SmallCopy(stream.getvalue(), content_hash.tobytes(), photo.error)
