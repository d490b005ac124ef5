"""The writer's exclusive lock, and the readers' shared mark, which never makes anyone wait."""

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
    """Hold the writer's lock, or raise IndexLockedError at once if another writer has it.

    The operating system releases the lock when its holder dies, so it is never stale.
    """
    from filelock import FileLock, Timeout  # Readers need not wait for its import.

    # A soft lock, which is just a file's presence, would outlive a killed writer.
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
    """Return whether this machine's list of locks shows a writer.

    It does not try the lock, because that would fail a writer that starts at the same moment.
    """
    with suppress(OSError):
        inode = (folder / LOCK_NAME).stat().st_ino
        return bool(re.search(rf"FLOCK +\w+ +WRITE +-?\d+ +\w+:\w+:{inode} ", Path("/proc/locks").read_text()))
    return False


class ReaderMark:
    """Tells writers that the index is being read, so that they do not delete replaced files while it lives.

    It is a shared ``flock`` on the folder itself, so it needs no permission to write.
    """

    def __init__(self, folder: Path) -> None:
        self._descriptor = -1
        with suppress(OSError):
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            weakref.finalize(self, os.close, self._descriptor)
        self._set(fcntl.LOCK_SH)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Release the mark for the block, so that a reader that writes can delete the files that it replaces."""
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
    """Return whether anybody holds a ``ReaderMark``. It is also true if the file system cannot tell."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        finally:
            os.close(descriptor)
    return True
