"""Reads a photo that is a file or an object of its own, within the limit on its size."""

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.store import Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.decode.decoder import open_header
from gpu_hcp.decode.quiet import quietly

MAX_FILE_BYTES = 1 << 30
# A larger file's header is checked before the whole file is read.
_LARGE_FILE_BYTES = 1 << 25


def read_plain_file(path: str) -> bytes:
    """Return the content of a path or URL. Raises InputError or OSError."""
    if is_url(path):
        check_size(len(data := remote_of(path).read(path)))
        return data
    if "\0" in path:
        raise InputError("no such file")
    if (size := Store.size(path)) is None:
        raise InputError("not a regular file")
    check_size(size)
    if size > _LARGE_FILE_BYTES:
        with open(path, "rb") as stream, quietly:
            open_header(stream)
    return Store.read(path, size)


def check_size(size: int) -> None:
    """Raise InputError if a photo's file is empty or too large."""
    if size == 0:
        raise InputError("the file is empty")
    if size > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB; save a smaller copy")
