"""Makes the page's pictures and keeps its uploads. Workers decode them, so a bad file cannot crash the server."""

import secrets
import threading
from collections import deque
from pathlib import Path

from starlette.exceptions import HTTPException

from gpu_hcp.core.store import ABSENT
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Source, read_batches
from gpu_hcp.web.pages.thumbnails import as_jpeg
from gpu_hcp_kernels.threads import thread_count

KEPT_UPLOADS = 16
_decoding = threading.Semaphore(thread_count())


def picture_of(source: Source, side: int, content_hash: str | None = None) -> bytes:
    """Return a JPEG whose sides are at most ``side`` pixels.

    Raises HTTPException 410 if the photo is gone, cannot be decoded, or no longer has ``content_hash``.
    """
    with _decoding:
        (batch,) = read_batches([source], DecodeOptions(side, read_metadata=True), 1, 1)
    (photo,) = batch.photos()
    if photo.error:
        raise HTTPException(
            410, "This photo is gone." if source.stamp() == ABSENT else f"Cannot show it: {photo.error}."
        )
    if content_hash not in (None, batch.content_hash[0].tobytes().hex()):
        raise HTTPException(410, "This photo has changed since it was indexed.")
    return as_jpeg(batch.pixels[0], photo.size)


class Uploads:
    """The last few photos that were dropped on the page, in a temporary ``folder``."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, deque[str]()

    def add(self, content: bytes) -> str:
        """Store an upload and return its name. Raises HTTPException 400 if it cannot be decoded."""
        (path := self._folder / secrets.token_hex(8)).write_bytes(content)
        try:
            picture_of(Source.of_file(path), 8)
        except HTTPException as error:
            path.unlink()
            raise HTTPException(400, error.detail.replace("show it", "search by that file")) from None
        self._names.append(path.name)
        while len(self._names) > KEPT_UPLOADS:
            (self._folder / self._names.popleft()).unlink()
        return path.name

    def path_of(self, name: str) -> Path:
        if name not in self._names:
            raise HTTPException(404, "The dropped photo is no longer kept. Drop it again.")
        return self._folder / name
