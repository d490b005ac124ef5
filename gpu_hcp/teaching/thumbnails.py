"""JPEG thumbnails of teaching examples, from which a concept is learned again when the backbone changes."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Source, read_batches

SIDE, QUALITY = 256, 92


class Thumbnail(NamedTuple):
    """One photo's thumbnail, or the reason why it has none."""

    jpeg: bytes
    """Empty if the photo cannot be read."""
    content_hash: bytes
    """The hash of the original file."""
    error: str | None


def make_thumbnails(sources: Sequence[Source], apply_icc: bool) -> Iterator[Thumbnail]:
    """Yield a thumbnail of ``SIDE`` by ``SIDE`` pixels for each source, in order."""
    if not sources:
        return
    for batch in read_batches(
        sources, DecodeOptions(SIDE, apply_icc=apply_icc, read_metadata=True), 32, min(2, len(sources))
    ):
        decoded = zip(batch.pixels, batch.content_hash, strict=True)
        for photo in batch.photos():
            if photo.error is not None:
                yield Thumbnail(b"", b"", photo.error)
                continue
            pixels, content_hash = next(decoded)
            Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=QUALITY)
            yield Thumbnail(stream.getvalue(), content_hash.tobytes(), None)
