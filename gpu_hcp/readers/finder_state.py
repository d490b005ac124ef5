"""What the local and the remote walk share with their ``Finder``."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from gpu_hcp.core.store import Stamp, Store
from gpu_hcp.readers.container_listings import Contents, Listings
from gpu_hcp.readers.exclusion import Globs
from gpu_hcp.readers.sources import Run, Source


class FinderState(Protocol):
    """The parts of a ``Finder`` that a walk uses."""

    store: Store
    own_folder: str | None
    with_sidecars: bool
    globs: Globs
    listings: Listings
    roots: list[str]
    shards: list[str]
    excluded: list[str]
    unreadable: list[tuple[str, str]]

    def ignore(self, name: str, reason: str) -> None: ...

    def passes_over_video(self, name: str) -> bool: ...

    def photos_in(self, shard: Source, contents: Callable[[str], Contents]) -> Iterator[Run]: ...

    def list_ahead(
        self, shards: Iterable[str], is_named: bool, stamps: dict[str, Stamp] | None = None
    ) -> Callable[[str], Contents]: ...
