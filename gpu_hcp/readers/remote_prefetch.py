"""Downloads remote photos concurrently, ahead of the worker that reads them one by one."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from gpu_hcp.core import remote
from gpu_hcp.core.urls import is_url
from gpu_hcp.readers.containers import Member, reader_of

BYTES_AHEAD = 128 << 20
UNKNOWN_SIZE = 1 << 20
"""The size that is assumed for an object when no listing has given it."""


class Fetch(NamedTuple):
    """A photo's bytes, or their pending download. It is read like a ``Member``."""

    size: int
    content: Future[bytes] | bytes

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.result()


class Unpacked(NamedTuple):
    """A photo's bytes, which another worker has put into a file. It is read like a ``Member``."""

    path: str
    offset: int
    size: int

    def read(self) -> bytes:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            return os.pread(descriptor, self.size, self.offset)
        finally:
            os.close(descriptor)


Content = Member | Fetch | Unpacked | None
"""What gives a photo's bytes, or None if they are read from its path."""
Place = tuple[str | None, Content]
"""A photo's path, which is None if there is nothing to read, and its content."""


def fetched_ahead(places: Iterable[tuple[str | None, Content, int]], most_bytes: int) -> Iterator[Place]:
    """Yield each path and member in order, with downloads started ahead.

    Objects over ``most_bytes`` are not fetched.
    """
    waiting: deque[Place] = deque()
    pending_bytes = 0
    for path, member, size in places:
        if path and is_url(path) and (member is None or is_file_in_archive(member)):
            if member is None and size <= 0:  # Some servers tell no length.
                size = UNKNOWN_SIZE
            call = (member.read,) if member else (_read, path, size)
            member = Fetch(size, remote.pool().submit(*call) if 0 < size <= most_bytes else b"")
        waiting.append((path, member))
        pending_bytes += member.size if isinstance(member, Fetch) else 0
        while len(waiting) > 2 * remote.AT_ONCE or pending_bytes > BYTES_AHEAD:
            if isinstance(first := waiting[0][1], Fetch):
                pending_bytes -= first.size
            yield waiting.popleft()
    yield from waiting


def is_file_in_archive(content: Content) -> bool:
    """Return whether it is a member whose size is known before it is read, unlike a table's row or a video's shot."""
    return isinstance(content, Member) and reader_of(content.shard).holds_files


def _read(url: str, size: int) -> bytes:
    return remote.remote_of(url).read(url, 0 if size == UNKNOWN_SIZE else size)
