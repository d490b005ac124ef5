"""Fetches photos that are objects side by side, ahead of whoever reads them one by one."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from gpu_hcp.core import remote
from gpu_hcp.core.urls import is_url
from gpu_hcp.io.images.shards import Member

BYTES_AHEAD = 128 << 20
UNKNOWN_SIZE = 1 << 20
"""What an object is taken to weigh that no listing has told of."""


class Fetch(NamedTuple):
    """In a member's place: what gives a photo's bytes."""

    size: int
    content: Future[bytes] | bytes

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.result()


Place = tuple[str | None, Member | Fetch | None]


def fetched_ahead(places: Iterable[tuple[str | None, Member | Fetch | None, int]], most_bytes: int) -> Iterator[Place]:
    """Each place comes with its size. What is too large is not fetched."""
    waiting: deque[Place] = deque()
    held = 0
    for path, member, size in places:
        if path and is_url(path) and not isinstance(member, Fetch):
            if member is None and size <= 0:  # Some servers tell no length.
                size = UNKNOWN_SIZE
            start = (member.read,) if member else (_read, path, size)
            member = Fetch(size, remote.pool().submit(*start) if 0 < size <= most_bytes else b"")
        waiting.append((path, member))
        held += member.size if member else 0
        while len(waiting) > 2 * remote.AT_ONCE or held > BYTES_AHEAD:
            held -= first.size if (first := waiting[0][1]) else 0
            yield waiting.popleft()
    yield from waiting


def _read(url: str, size: int) -> bytes:
    return remote.remote_of(url).read(url, 0 if size == UNKNOWN_SIZE else size)
