"""What a store says about an object, in the same form for every kind of store."""

import re
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+|\*)", re.IGNORECASE)


class Object(NamedTuple):
    url: str
    size: int
    """0 also if the store does not tell it."""
    version: int | None
    """A hash of its ETag, its time or its content. None if the store tells no version."""


class Status(NamedTuple):
    """The answer to a request for an object's metadata."""

    size: int
    """0 also if the store does not tell it."""
    versions: tuple[int, ...]
    """The version to store, followed by others that a listing may give for the same object. Empty if it has none."""
    is_folder: bool = False

    def object_at(self, url: str) -> Object:
        return Object(url, self.size, self.versions[0] if self.versions else None)


class RangeReply(NamedTuple):
    """The answer to a range request that gave the bytes which were asked for."""

    data: bytes
    versions: tuple[int, ...]


class IncompleteReplyError(Exception):
    """The store sent only a part of an object. The request is worth trying again."""


def version_of(tag: object) -> int:
    """Hash an ETag or a time to 63 bits. Stored indexes rely on this hash."""
    return xxh3_64_intdigest(str(tag).encode(errors="surrogateescape")) >> 1


def versions_of(tag: object) -> tuple[int, ...]:
    """Return a tag's version, then those with and without quotes, as some stores quote it only outside listings."""
    if not tag:
        return ()
    bare = str(tag).strip('"')
    return version_of(tag), version_of(bare), version_of(f'"{bare}"')


def range_length(content_range: str | None, start: int, end: int) -> int | None:
    """Return the length that a Content-Range header promises, or None if it is not the range ``start:end``.

    A range may end early only where the object does.
    """
    match = _CONTENT_RANGE.fullmatch((content_range or "").strip())
    if match is None:
        return None
    if match[3] != "*":
        end = min(end, int(match[3]))
    return end - start if (int(match[1]), int(match[2]) + 1) == (start, end) else None
