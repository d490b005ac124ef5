"""Lists, stats and reads the files that hold photos. The folder walk and the index do all of that through it."""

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
    """A file's size and version. A file whose stamp has not changed is not read again."""

    size: int
    version: int
    """For a file, see ``stamp_of_status``. For an object, a hash of its ETag, its time or its content."""


ABSENT, UNREADABLE, NO_FILE = Stamp(-1, 0), Stamp(-2, 0), Stamp(-3, 0)
"""Stamps that stand for a missing file, for one that cannot be examined, and for a row that has no file."""


def stamp_of_status(status: os.stat_result) -> tuple[int, int]:
    """Return a file's size and version, as in a ``Stamp``.

    The version includes the change time, which no program can set. An editor that keeps the size and restores the
    modification time, as ``exiftool -P`` does, is therefore noticed.
    """
    # 63 bits of nanoseconds end in 2262, and a camera with a wrong clock can pass that.
    return status.st_size, (status.st_mtime_ns + status.st_ctime_ns) % 2**63


class Entry(Enum):
    """The type of what is at a path, after following symbolic links."""

    FILE = auto()
    FOLDER = auto()
    OTHER = auto()
    """A pipe, a device, or something that cannot be examined."""
    DANGLING = auto()
    NOTHING = auto()


class Listing(NamedTuple):
    """The entries of one folder, and which of them are subfolders and symbolic links."""

    names: list[str]
    """The names of all entries, sorted."""
    folders: set[str]
    links: set[str]


class Store:
    """The local file system and remote stores. It caches the letter case of names, so use one for a single run."""

    def __init__(self) -> None:
        self._spelled_folder = cache(self.spelled)
        self._spellings = lru_cache(64)(_spellings)

    @staticmethod
    def listing(folder: str) -> Listing:
        """List a local folder. Raises OSError."""
        with os.scandir(folder) as scan:
            entries = list(scan)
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
        """Return the stamp of a file or an object, or ``ABSENT`` or ``UNREADABLE``."""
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
        """Return the stamps of files in one folder as int64 [n, 2]. The folder's path is resolved only once."""
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                stamps = [stamp_of_status(os.stat(name, dir_fd=descriptor)) for name in names]
            finally:
                os.close(descriptor)
            return np.fromiter(chain.from_iterable(stamps), np.int64, 2 * len(names)).reshape(-1, 2)
        return np.array([cls.stamp(os.path.join(folder, name)) for name in names], np.int64)

    @classmethod
    def all_stamps(cls, requests: Sequence[tuple[str, list[str]] | np.ndarray | Stamp | str]) -> np.ndarray:
        """Return int64 [n, 2] in order. Each request is a folder with names, a URL, or stamps already known."""
        urls = [request for request in requests if isinstance(request, str)]
        by_url = dict(zip(urls, pool().map(cls.stamp, urls), strict=True))
        parts = (by_url[request] if isinstance(request, str) else request for request in requests)
        return np.vstack(
            [request if isinstance(request, np.ndarray | Stamp) else cls.stamps(*request) for request in parts]
        )

    @staticmethod
    def size(path: str) -> int | None:
        """Return a file's size, or None if it is not a regular file and so might block when opened. Raises OSError."""
        status = os.stat(path)
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    @staticmethod
    def read(path: str, size: int) -> bytes:
        """Return a file's content, given its expected size, in three system calls where ``open`` makes seven."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, size + 1)
            if len(data) != size:  # The file has changed, or the read was short.
                data += io.FileIO(descriptor, closefd=False).readall()
            return data
        finally:
            os.close(descriptor)

    @staticmethod
    def read_into(path: str, room: memoryview) -> int:
        """Read a file into ``room`` with one read, and return its size, or 0 on any failure. A pipe never blocks it."""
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
        """Return the canonical path, whichever symbolic links and letter case it was given with."""
        return path if is_url(path) else self.spelled(os.path.realpath(path))

    def spelled(self, path: str) -> str:
        """Return an absolute path in the letter case that its folders list, for case-insensitive file systems."""
        folder, name = os.path.split(path)
        if not name or is_url(path):
            return path
        folder, swapped = self._spelled_folder(folder), name.swapcase()
        if swapped != name and os.path.lexists(os.path.join(folder, swapped)):
            candidates = self._spellings(folder).get(_folded(name), [name])
            name = name if name in candidates else candidates[0]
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
    """Return a folder's names, grouped by their case-folded form."""
    groups: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            groups.setdefault(_folded(name), []).append(name)
    return groups


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
