"""Lists, stats and reads the files that photos are in. The walk and the index ask it, and not the system."""

import io
import os
import stat
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.remote import pool, remote_of
from gpu_hcp.core.urls import is_http, is_url


class Stamp(NamedTuple):
    """A file's version. One with the same stamp as before is not read again."""

    size: int
    version: int
    """For a file, see ``stamp_of_status``. For an object, a hash of its ETag, its time or its content."""


ABSENT, UNREADABLE, NO_FILE = Stamp(-1, 0), Stamp(-2, 0), Stamp(-3, 0)


def stamp_of_status(status: os.stat_result) -> tuple[int, int]:
    """Return a file's size and version, as in a ``Stamp``.

    The version includes the change time, which no program can set. An editor that keeps the size and restores the
    modification time, as ``exiftool -P`` does, is therefore noticed.
    """
    # 63 bits of nanoseconds end in 2262, and a camera with a wrong clock can pass that.
    return status.st_size, (status.st_mtime_ns + status.st_ctime_ns) % 2**63


class Entry(Enum):
    """What is at a path, after any links."""

    FILE = auto()
    FOLDER = auto()
    OTHER = auto()
    """A pipe, a device, or what cannot be examined."""
    DANGLING = auto()
    NOTHING = auto()


class Listing(NamedTuple):
    names: list[str]
    """All of a folder's, sorted."""
    folders: set[str]
    links: set[str]


class Store:
    """The local file system and, for a URL, its store. It remembers how folders are spelled, so it serves one run."""

    def __init__(self) -> None:
        self._spelled_folder = cache(self.spelled)
        self._spellings = lru_cache(64)(_spellings)

    @staticmethod
    def listing(folder: str) -> Listing:
        """Raises OSError."""
        with os.scandir(folder) as found:
            entries = list(found)
        # A folder can allow listing but forbid entering, which would fail every entry.
        os.stat(os.path.join(folder, "."))
        others = [entry for entry in entries if not entry.is_file(follow_symlinks=False)]
        return Listing(
            sorted(map(attrgetter("name"), entries)),
            {entry.name for entry in others if entry.is_dir(follow_symlinks=False)},
            {entry.name for entry in others if entry.is_symlink()},
        )

    @staticmethod
    def entry(path: str) -> Entry:
        if is_url(path):
            return _remote_entry(path if is_http(path) or path.endswith("://") else path.removesuffix("/"))
        try:
            mode = os.stat(path).st_mode
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return Entry.DANGLING if os.path.lexists(path) else Entry.NOTHING
        except OSError:
            return Entry.OTHER
        return Entry.FILE if stat.S_ISREG(mode) else Entry.FOLDER if stat.S_ISDIR(mode) else Entry.OTHER

    @staticmethod
    def stamp(path: str) -> Stamp:
        try:
            if is_url(path):
                return Stamp(*remote_of(path).size_and_version(path))
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError:
            return UNREADABLE
        return Stamp(*stamp_of_status(status))

    @classmethod
    def stamps(cls, folder: str, names: Sequence[str]) -> np.ndarray:
        """int64 [n, 2]. The folder's path is resolved once, and not for each file."""
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                found = [stamp_of_status(os.stat(name, dir_fd=descriptor)) for name in names]
            finally:
                os.close(descriptor)
            return np.fromiter(chain.from_iterable(found), np.int64, 2 * len(names)).reshape(-1, 2)
        return np.array([cls.stamp(os.path.join(folder, name)) for name in names], np.int64)

    @classmethod
    def all_stamps(cls, asked: Sequence[tuple[str, list[str]] | np.ndarray | Stamp | str]) -> np.ndarray:
        """Of names in several folders, and of URLs, with stamps that are known already in their places."""
        urls = [each for each in asked if isinstance(each, str)]
        found = dict(zip(urls, pool().map(cls.stamp, urls), strict=True))
        parts = (found[each] if isinstance(each, str) else each for each in asked)
        return np.vstack([each if isinstance(each, np.ndarray | Stamp) else cls.stamps(*each) for each in parts])

    @staticmethod
    def size(path: str) -> int | None:
        """None for what is no regular file, and might block when opened. Raises OSError."""
        status = os.stat(path)
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    @staticmethod
    def read(path: str, size: int) -> bytes:
        """In three system calls, where ``open`` and ``read`` make seven."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, size + 1)
            if len(data) != size:  # It has changed, or its file system gives it in parts.
                data += io.FileIO(descriptor, closefd=False).readall()
            return data
        finally:
            os.close(descriptor)

    @staticmethod
    def read_into(path: str, room: memoryview) -> int:
        """The size of a file that fits and comes in one call; else 0, for whatever cause. It never waits for a pipe."""
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                size = os.lseek(descriptor, 0, os.SEEK_END)
                return size if 0 < size < len(room) and os.preadv(descriptor, [room[: size + 1]], 0) == size else 0
            finally:
                os.close(descriptor)
        except (OSError, ValueError):
            return 0

    def real(self, path: str) -> str:
        """The one name of a place, through whichever link, and in whichever letter case, it was given."""
        return path if is_url(path) else self.spelled(os.path.realpath(path))

    def spelled(self, path: str) -> str:
        """An absolute path as its folders list it. On a disk that ignores letter case, other spellings open it too."""
        folder, name = os.path.split(path)
        if not name or is_url(path):
            return path
        folder, twin = self._spelled_folder(folder), name.swapcase()
        if twin != name and os.path.lexists(os.path.join(folder, twin)):
            alike = self._spellings(folder).get(_folded(name), [name])
            name = name if name in alike else alike[0]
        return os.path.join(folder, name)


def _remote_entry(url: str) -> Entry:
    try:
        if remote_of(url).is_folder(url):
            return Entry.FOLDER
    except FileNotFoundError:
        return Entry.NOTHING
    except OSError:  # One may be allowed to read an object, and not to list any.
        return Entry.FILE if _object_entry(url) is Entry.FILE else Entry.OTHER
    return _object_entry(url)


def _object_entry(url: str) -> Entry:
    try:
        return Entry.FILE if remote_of(url).info(url) else Entry.OTHER
    except (FileNotFoundError, NotADirectoryError):
        return Entry.NOTHING
    except OSError:
        return Entry.OTHER


def _spellings(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            found.setdefault(_folded(name), []).append(name)
    return found


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
