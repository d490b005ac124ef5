"""One writer at a time; and a mark that readers hold, which keeps nobody waiting."""

import errno
import fcntl
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_hcp.core.errors import IndexLockedError, StorageError

LOCK_NAME = "lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its holder dies, so none is ever stale."""
    from filelock import FileLock, Timeout  # Readers need not wait for its import.

    # The other kind of lock, a file's mere presence, would outlive a killed writer.
    lock = FileLock(folder / LOCK_NAME, blocking=False, fallback_to_soft=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise IndexLockedError(
            f"{folder} is locked by another writer. Run this again when that one has finished"
        ) from None
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise StorageError(
                f"cannot lock {folder}: its file system has no flock, so two writers could spoil the index. "
                "Mount it with locks, or write the index on another disk and copy it there"
            ) from error
        raise StorageError(f"cannot write to {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    """As far as this machine's list of locks tells. Trying the lock would fail a writer that starts just then."""
    with suppress(OSError):
        number = (folder / LOCK_NAME).stat().st_ino
        return bool(re.search(rf"FLOCK +\w+ +WRITE +-?\d+ +\w+:\w+:{number} ", Path("/proc/locks").read_text()))
    return False


class ReaderMark:
    """A shared ``flock`` on the folder itself, so it needs no right to write. While one lives, replaced files stay."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = -1
        with suppress(OSError):
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            weakref.finalize(self, os.close, self._descriptor)
        self._set(fcntl.LOCK_SH)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """For a reader that writes."""
        self._set(fcntl.LOCK_UN)
        try:
            yield
        finally:
            self._set(fcntl.LOCK_SH)

    def _set(self, operation: int) -> None:
        # Without a mark, a reader that misses a file starts again from the newest commit.
        with suppress(OSError, ValueError):
            fcntl.flock(self._descriptor, operation | fcntl.LOCK_NB)


def has_readers(folder: Path) -> bool:
    """True also where the file system cannot tell."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        finally:
            os.close(descriptor)
    return True
