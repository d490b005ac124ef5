"""One photo's file: its bytes, what is known about it, and why it failed."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.images.decoder import failure_reason, is_passing, open_header
from gpu_hcp.io.images.metadata import UNKNOWN, Capture
from gpu_hcp.io.images.pixels import Size
from gpu_hcp.io.images.quiet import quietly
from gpu_hcp.io.images.source import Source
from gpu_hcp.io.store import Entry, Store

MAX_FILE_BYTES = 1 << 30
HASH_BYTES = 16
# A larger file shows its header before it is read whole.
_LARGE_FILE_BYTES = 1 << 25


class Failure(NamedTuple):
    image: str
    reason: str


@dataclass(slots=True)
class Photo:
    """What reading one source gave. Fields that were never learnt stay zero or empty."""

    source: Source
    error: str | None = None
    size: Size = (0, 0)  # (width, height), upright, in the original's pixels.
    content_hash: bytes = b""
    orientation: int = 1  # The EXIF orientation that was undone, 1 to 8.
    capture: Capture = UNKNOWN
    passing: bool = False  # Whether the error may be gone another time.

    def read(self, hashed: bool) -> bytes:
        """The file's bytes. Notes their hash if ``hashed``."""
        if member := self.source.member:
            _check_size(member.size)
            data = member.read()
        else:
            data = self._read_file()
        if hashed:
            self.content_hash = hashlib.sha256(data).digest()[:HASH_BYTES]
        return data

    def fail(self, error: Exception) -> None:
        self.passing = is_passing(error)
        if isinstance(error, FileNotFoundError):
            dangling = Store.entry(self.source.location) is Entry.DANGLING
            self.error = "a link to a file that does not exist" if dangling else "no such file"
        else:
            self.error = failure_reason(error)

    def _read_file(self) -> bytes:
        location = self.source.location
        if "\0" in location:
            raise InputError("no such file")
        if (size := Store.size(location)) is None:
            raise InputError("not a regular file")
        _check_size(size)
        if size > _LARGE_FILE_BYTES and not self.source.isolated:
            with open(location, "rb") as stream, quietly:
                open_header(stream)
        return Store.read(location, size)


def content_hash(source: Source) -> bytes | None:
    """What ``Photo.content_hash`` would be, with nothing decoded; None if the file cannot be read."""
    photo = Photo(replace(source, isolated=True))
    try:
        photo.read(hashed=True)
    except (OSError, InputError):
        return None
    return photo.content_hash


def _check_size(size: int) -> None:
    if size == 0:
        raise InputError("the file is empty")
    if size > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB; save a smaller copy")
