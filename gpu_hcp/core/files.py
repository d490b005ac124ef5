"""Writes a file, or an object, whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp
from typing import IO, BinaryIO

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.urls import checked_file_url, checked_url, is_url

StrPath = str | os.PathLike[str]
TEMPORARY_SUFFIX = ".partial"


def check_writable(path: StrPath) -> None:
    """Fails before a long job starts if its result could not be saved as ``path``."""
    if is_url(path):
        return _check_store(str(path))
    target = Path(path)
    if target.is_dir():
        raise StorageError(f"cannot write {path}: it is a folder. Give a file name")
    if not target.parent.is_dir():
        raise StorageError(f"cannot write {path}: there is no folder {target.parent}. Create it first")
    if not os.access(target.parent, os.W_OK):
        raise StorageError(f"cannot write {path}: no permission to write in {target.parent}")


@contextmanager
def replacing(path: StrPath, durable: bool = True) -> Iterator[BinaryIO]:
    """Yields a stream whose content replaces ``path`` once the block ends without error."""
    if is_url(path):
        yield from _uploading(str(path))
        return
    check_writable(path)
    target = Path(path)
    temporary = target.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(temporary, target)
        if durable:
            sync_folder(target.parent)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def open_bytes(path: StrPath) -> IO[bytes]:
    """A file or an object, for reading. Raises OSError."""
    if not is_url(path):
        return open(path, "rb")
    from gpu_hcp.core.remote import remote_of

    url = checked_file_url(str(path))
    return remote_of(url).open(url)


def _check_store(url: str) -> None:
    """A store may allow writing and nothing else, so only what is sure to fail is refused."""
    from gpu_hcp.core.remote import remote_of

    checked = checked_url(url)
    try:
        if remote_of(url).is_folder(checked):
            raise StorageError(f"cannot write {url}: it is a folder. Give a file name")
    except OSError as error:
        if error.errno == errno.EAGAIN or "bucket" in str(error.strerror):
            raise StorageError(f"cannot write {url}: {error.strerror}") from error


def _uploading(url: str) -> Iterator[BinaryIO]:
    """What cannot be sent stays on this machine."""
    from gpu_hcp.core.remote import remote_of

    store, (descriptor, name) = remote_of(checked_url(url)), mkstemp(Path(url).suffix, "gpu-hcp-")
    try:
        with open(descriptor, "wb") as stream:
            yield stream
    except BaseException:
        os.unlink(name)
        raise
    try:
        store.put(name, url)
    except OSError as error:
        raise StorageError(f"cannot write {url}: {error.strerror}. Its content is kept in {name}") from error
    os.unlink(name)


def sync_folder(folder: Path) -> None:
    """Makes the renames in ``folder`` survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Network file systems refuse it, and have made the rename last already.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(descriptor)
