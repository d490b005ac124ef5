"""Small upright copies of photos, to embed in a page."""

import base64
import io
from collections.abc import Iterable

from PIL import Image

from gpu_hcp.io.images import Source, read_batches
from gpu_hcp_kernels.threads import thread_count

SIDE = 224
_AT_ONCE = 32


def thumbnails(images: Iterable[str]) -> dict[str, str]:
    """A ``data:`` address for each photo that can be read."""
    found = {}
    for batch in read_batches(map(Source.of_file, dict.fromkeys(images)), SIDE, _AT_ONCE, thread_count()):
        for photo, pixels in zip((p for p in batch.photos if p.error is None), batch.pixels, strict=True):
            width, height = (max(1, round(SIDE * length / max(photo.size))) for length in photo.size)
            stream = io.BytesIO()
            Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS).save(stream, "JPEG", quality=75)
            found[photo.source.name] = "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()
    return found
