"""The registry of readers, and the photos inside their container files, which are named ``container::member``."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.store import ABSENT, Stamp, Store
from gpu_hcp.core.urls import is_url, without_query
from gpu_hcp.readers.reader import Item, Reader, open_container

_REGISTERED = [
    "gpu_hcp.readers.tar:TarReader",
]
READERS: list[Reader] = [resolve_name(name)() for name in _REGISTERED]
CONTAINER_EXTENSIONS = tuple(extension for reader in READERS for extension in reader.extensions)
SEPARATOR = "::"
_ANY_EXTENSION = "|".join(map(re.escape, CONTAINER_EXTENSIONS))
_MEMBER_PATH = re.compile(rf"(.*?(?:{_ANY_EXTENSION})(?:\?.*?)??){SEPARATOR}(.+)", re.IGNORECASE | re.DOTALL)
_recent_stamps: dict[str, tuple[Stamp, float]] = {}
"""The stamp of the last remote shard that a member was looked up in, and the time until which it is reused."""


class Member(NamedTuple):
    """The location of a file in its shard, which is enough for any process to read it with one seek."""

    shard: str  # An absolute path or a URL.
    name: str  # The second and later files of one name end in #2, #3, ...
    offset: int
    size: int
    version: int  # The shard's version, because members' own modification times are often all zero.
    checksum: int

    def read(self) -> bytes:
        item = Item(self.name, self.offset, self.size, self.checksum)
        return reader_of(self.shard).read_item(self.shard, self.version, item)


class Members(NamedTuple):
    """The locations of many members of one shard, without their names."""

    shard: str
    version: int
    places: np.ndarray
    """int64 [n, 3]: offset, size and checksum."""

    def one(self, row: int, name: str) -> Member:
        offset, size, checksum = self.places[row].tolist()
        return Member(self.shard, name, offset, size, self.version, checksum)

    def some(self, rows: slice | np.ndarray) -> "Members":
        return self._replace(places=self.places[rows])

    def stamps(self) -> np.ndarray:
        """Return int64 [n, 2]: each member's size, and the shard's version."""
        return np.column_stack([self.places[:, 1], np.full(len(self.places), self.version)])


def is_shard(name: str) -> bool:
    """Return whether a path or URL has the extension of a container. A URL's query string is ignored."""
    if "?" in name and SEPARATOR not in name and without_query(name).lower().endswith(CONTAINER_EXTENSIONS):
        return True
    return name.lower().endswith(CONTAINER_EXTENSIONS)


@lru_cache(maxsize=64)
def reader_of(shard: str) -> Reader:
    """Return the reader for a container's name. An unknown extension gets the first reader, which reports the error."""
    names = shard.lower(), without_query(shard).lower()
    return next((reader for reader in READERS if any(name.endswith(reader.extensions) for name in names)), READERS[0])


def members(shard: str, stamp: Stamp | None = None) -> Iterator[tuple[str, Member]]:
    """Yield each item of a container, with its name as stored. Raise InputError where the container is damaged."""
    repeats: Counter[str] = Counter()
    try:
        stream, version = open_container(shard, stamp)
        with stream:
            for stored, offset, size, checksum in reader_of(shard).list_items(stream, is_url(shard)):
                repeats[stored] += 1
                name = stored if repeats[stored] == 1 else f"{stored}#{repeats[stored]}"
                yield stored, Member(shard, name, offset, size, version, checksum)
    except OSError as error:
        raise InputError(f"cannot read the shard: {error.strerror or error}") from error


def split_member_path(path: str) -> tuple[str, str] | None:
    """Split ``shard.tar::member.jpg`` into the shard and the member. Return None for any other path."""
    match = _MEMBER_PATH.fullmatch(path) if SEPARATOR in path else None
    return (match[1], match[2]) if match else None


def member_key(path: str) -> str | None:
    """Return the WebDataset key of ``shard.tar::folder/key.any.jpg``: the member's path up to its name's first dot."""
    parts = split_member_path(path)
    if parts is None:
        return None
    folder, slash, name = parts[1].rpartition("/")
    return folder + slash + name.partition(".")[0]


def find_member(shard: str, name: str) -> Member | None:
    """Look up a member by name. Return None if it or its shard does not exist."""
    stamp = ABSENT if "\0" in shard else _shard_stamp(shard)
    return _listing(shard, stamp).get(name) if stamp.size >= 0 else None


def forget_stamps() -> None:
    """Make the next lookup of a member ask the store about its shard again."""
    _recent_stamps.clear()


def _shard_stamp(shard: str) -> Stamp:
    """Return a shard's stamp. Where that takes a download, it is not repeated for each of the shard's members."""
    if not is_url(shard):
        return Store.stamp(shard)
    stamp, until = _recent_stamps.get(shard, (ABSENT, 0.0))
    if (started := time.monotonic()) >= until:
        stamp, now = Store.stamp(shard), time.monotonic()
        forget_stamps()
        _recent_stamps[shard] = stamp, now + 10 * (now - started)  # Keeps these requests under 10% of the time.
    return stamp


@lru_cache(maxsize=2)
def _listing(shard: str, stamp: Stamp) -> dict[str, Member]:
    """Return a shard's members by name. It is cached, because a list often names one shard many times in a row."""
    listing = {}
    try:
        for _, member in members(shard, stamp):
            listing[member.name] = member
    except InputError as error:  # The members before the damage can still be read.
        if is_url(shard) and isinstance(error.__cause__, OSError):
            raise InputError(f"{shard}: {error}") from error  # Otherwise its photos would appear deleted.
    return listing
