"""Finds one member of a container by its name, as for ``shard.tar::a.jpg``."""

import time
from functools import lru_cache
from pathlib import PurePath

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.store import ABSENT, Stamp, Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.readers.container_listings import Contents, Listings
from gpu_hcp.readers.containers import Member, members, reader_of

_recent_stamps: dict[str, tuple[Stamp, float]] = {}
"""The stamp of the last remote container that a member was looked up in, and the time until which it is reused."""
_kept_listings: dict[tuple[str, Stamp, Listings], tuple[Contents, dict[str, int]]] = {}
"""The tables and videos that members were looked up in. Search results go back and forth between many."""
_KEPT_NAMES = 1_000_000


def find_member(shard: str, name: str, listings: Listings) -> Member | None:
    """Look up a member by name. Return None if it or its container does not exist."""
    stamp = ABSENT if "\0" in shard else _shard_stamp(shard)
    if stamp.size < 0:
        return None
    if reader_of(shard).holds_files:
        return _files_in(shard, stamp).get(name)
    contents, positions = _items_in(shard, stamp, listings)
    return contents.members.one(positions[name], name) if name in positions else None


def forget_lookups() -> None:
    """Make the next lookup of a member ask about its container again, and about the files that a table names."""
    _recent_stamps.clear()
    _kept_listings.clear()


def _shard_stamp(shard: str) -> Stamp:
    """Return a container's stamp. Where that takes a download, it is not repeated for each of its members."""
    if not is_url(shard):
        return Store.stamp(shard)
    stamp, until = _recent_stamps.get(shard, (ABSENT, 0.0))
    if (started := time.monotonic()) >= until:
        stamp, now = Store.stamp(shard), time.monotonic()
        _recent_stamps.clear()
        _recent_stamps[shard] = stamp, now + 10 * (now - started)  # Keeps these requests under 10% of the time.
    return stamp


@lru_cache(maxsize=2)
def _files_in(shard: str, stamp: Stamp) -> dict[str, Member]:
    """Return an archive's members by name, whatever their extensions. A list often names one shard many times."""
    listing = {}
    try:
        for _, member in members(shard, stamp):
            listing[member.name] = member
    except InputError as error:  # The members before the damage can still be read.
        if is_url(shard) and isinstance(error.__cause__, OSError):
            raise InputError(f"{shard}: {error}") from error  # Otherwise its photos would appear deleted.
    return listing


def _items_in(shard: str, stamp: Stamp, listings: Listings) -> tuple[Contents, dict[str, int]]:
    """Return the listing of a table or a video, and each name's position in it."""
    if kept := _kept_listings.get(key := (shard, stamp, listings)):
        return kept
    if sum(len(positions) for _, positions in list(_kept_listings.values())) > _KEPT_NAMES:
        _kept_listings.clear()
    contents = listings.contents_of(shard, stamp)
    positions = {name: position for position, name in enumerate(contents.names)}
    # Labels name their photos by a Path, which drops repeated and final slashes, as from a key that is a URL.
    for name in [name for name in contents.names if "/" in name]:
        positions.setdefault(str(PurePath(f"::{name}"))[2:], positions[name])
    _kept_listings[key] = contents, positions
    return contents, positions
