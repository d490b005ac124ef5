"""Writes a file whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gpu_hcp.core.errors import StorageError

StrPath = str | os.PathLike[str]
TEMPORARY_SUFFIX = ".partial"


def check_writable(path: StrPath) -> None:
    """Fails before a long job starts if its result could not be saved as ``path``."""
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
