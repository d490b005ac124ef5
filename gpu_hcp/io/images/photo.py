"""One photo's file: its bytes, what is known about it, and why it failed."""

import hashlib
import io
import os
import stat
from dataclasses import dataclass, replace

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.images.decoder import failure_reason, open_header
from gpu_hcp.io.images.pixels import Size
from gpu_hcp.io.images.quiet import quietly
from gpu_hcp.io.images.source import Source

MAX_FILE_BYTES = 1 << 30
HASH_BYTES = 16
# A larger file shows its header before it is read whole.
_LARGE_FILE_BYTES = 1 << 25


@dataclass(slots=True)
class Photo:
    """What reading one source gave. Fields that were never learnt stay zero or empty."""

    source: Source
    error: str | None = None
    size: Size = (0, 0)  # (width, height), upright, in the original's pixels.
    content_hash: bytes = b""
    orientation: int = 1  # The EXIF orientation that was undone, 1 to 8.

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
        if isinstance(error, FileNotFoundError):
            dangling = os.path.islink(self.source.location)
            self.error = "a link to a file that does not exist" if dangling else "no such file"
        else:
            self.error = failure_reason(error)

    def _read_file(self) -> bytes:
        location = self.source.location
        if "\0" in location:
            raise InputError("no such file")
        status = os.stat(location)
        # Checked before opening, which blocks on a pipe.
        if not stat.S_ISREG(status.st_mode):
            raise InputError("not a regular file")
        _check_size(status.st_size)
        if status.st_size > _LARGE_FILE_BYTES and not self.source.isolated:
            with open(location, "rb") as stream, quietly:
                open_header(stream)
        return _read_whole(location, status.st_size)


def content_hash(source: Source) -> bytes | None:
    """What ``Photo.content_hash`` would be, with nothing decoded; None if the file cannot be read."""
    photo = Photo(replace(source, isolated=True))
    try:
        photo.read(hashed=True)
    except (OSError, InputError):
        return None
    return photo.content_hash


def _read_whole(path: str, size: int) -> bytes:
    """In three system calls, where ``open`` and ``read`` make seven. Each hands Python's lock to another thread."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = os.read(descriptor, size + 1)
        if len(data) != size:  # It has changed, or its file system gives it in parts.
            data += io.FileIO(descriptor, closefd=False).readall()
        return data
    finally:
        os.close(descriptor)


def _check_size(size: int) -> None:
    if size == 0:
        raise InputError("the file is empty")
    if size > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB; save a smaller copy")
