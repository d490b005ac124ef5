"""The registry of readers, and the photos inside their container files, which are named ``container::member``.

In this package, ``shard`` is the path or URL of any container. It is unrelated to ``--shard``, which takes a ``Part``.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.store import Stamp
from gpu_hcp.core.urls import without_query
from gpu_hcp.readers.reader import OF_CONTAINER, Container, Item, Reader

_REGISTERED = [
    "gpu_hcp.readers.tar:TarReader",
    "gpu_hcp.readers.parquet:ParquetReader",
    "gpu_hcp.readers.video:VideoReader",
]
READERS: list[Reader] = [resolve_name(name)() for name in _REGISTERED]
CONTAINER_EXTENSIONS = tuple(extension for reader in READERS for extension in reader.extensions)
SEPARATOR = "::"
_ANY_EXTENSION = "|".join(map(re.escape, CONTAINER_EXTENSIONS))
_MEMBER_PATH = re.compile(rf"(.*?(?:{_ANY_EXTENSION})(?:\?.*?)??){SEPARATOR}(.+)", re.IGNORECASE | re.DOTALL)


class Member(NamedTuple):
    """The location of a photo in its container, which is enough for any process to read it."""

    shard: str  # The container's absolute path or URL.
    shard_version: int
    item: Item  # The second and later items of one name end in #2, #3, ...

    @property
    def name(self) -> str:
        return self.item.name

    @property
    def size(self) -> int:
        return self.item.size

    def stamp(self) -> Stamp:
        """Return its stamp. A tar member gets its shard's version, as members' own times are often all zero."""
        return Stamp(self.size, self.shard_version if self.item.version == OF_CONTAINER else self.item.version)

    def read(self) -> bytes:
        return reader_of(self.shard).read_item(self.shard, self.shard_version, self.item)


class Members(NamedTuple):
    """The locations of many members of one container, without their names."""

    shard: str
    shard_version: int
    places: np.ndarray
    """int64 [n, 4]: the numbers of each ``Item``, which are its offset, size, detail and version."""

    @property
    def offsets(self) -> np.ndarray:
        return self.places[:, 0]

    @property
    def sizes(self) -> np.ndarray:
        return self.places[:, 1]

    @property
    def details(self) -> np.ndarray:
        return self.places[:, 2]

    def one(self, row: int, name: str) -> Member:
        return Member(self.shard, self.shard_version, Item(name, *self.places[row].tolist()))

    def some(self, rows: slice | np.ndarray) -> "Members":
        return self._replace(places=self.places[rows])

    def stamps(self) -> np.ndarray:
        """Return int64 [n, 2]: each member's ``Member.stamp``."""
        versions = self.places[:, 3]
        return np.column_stack([self.sizes, np.where(versions == OF_CONTAINER, self.shard_version, versions)])


def is_shard(name: str) -> bool:
    """Return whether a path or URL has the extension of any container. A URL's query string is ignored."""
    if "?" in name and SEPARATOR not in name and without_query(name).lower().endswith(CONTAINER_EXTENSIONS):
        return True
    return name.lower().endswith(CONTAINER_EXTENSIONS)


@lru_cache(maxsize=64)
def reader_of(shard: str) -> Reader:
    """Return the reader for a container's name. An unknown extension gets the first reader, which reports the error."""
    names = without_query(shard).lower(), shard.lower()
    return next((reader for name in names for reader in READERS if name.endswith(reader.extensions)), READERS[0])


def members(shard: str, stamp: Stamp | None = None) -> Iterator[tuple[str, Member]]:
    """Yield each item of a container, with its name as stored. Raise InputError where the container is damaged."""
    try:
        stream, stamp = reader_of(shard).open(shard, stamp)
        with stream:
            yield from members_in(Container(shard, stream, stamp))
    except OSError as error:
        raise unreadable(error) from error


def members_in(container: Container) -> Iterator[tuple[str, Member]]:
    """Yield each item of an open container as a member, with its name as stored."""
    distinct = name_distinguisher()
    for item in reader_of(container.location).list_items(container):
        name = distinct(stored := item.name)
        renamed = item if name == stored else item._replace(name=name)
        yield stored, Member(container.location, container.stamp.version, renamed)


def unreadable(error: OSError) -> InputError:
    return InputError(f"cannot read the file: {error.strerror or error}")


def name_distinguisher() -> Callable[[str], str]:
    """Return a function that gives each name back, but with ``#2``, ``#3`` and so on if it has been given before."""
    taken, repeats = set[str](), Counter[str]()

    def distinct(name: str) -> str:
        result = name
        while result in taken:
            repeats[name] += 1
            result = f"{name}#{repeats[name] + 1}"
        taken.add(result)
        return result

    return distinct


def distinct_names(names: Iterable[str]) -> Iterator[str]:
    """Yield the names of one container's items as its members have them."""
    return map(name_distinguisher(), names)


def split_member_path(path: str) -> tuple[str, str] | None:
    """Split ``shard.tar::member.jpg`` into the container and the member. Return None for any other path."""
    match = _MEMBER_PATH.fullmatch(path) if SEPARATOR in path else None
    return (match[1], match[2]) if match else None


def member_key(path: str) -> str | None:
    """Return the key of a tar member or of a table's row, and None for any other path."""
    parts = split_member_path(path)
    return reader_of(parts[0]).key_of(parts[1]) if parts else None
