"""Finds labelled photos inside tar shards and Parquet tables."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.matching import best_matches
from gpu_hcp.readers.container_listings import NO_CACHE
from gpu_hcp.readers.containers import SEPARATOR, is_shard, members
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS, is_hidden
from gpu_hcp.readers.parquet import is_table
from gpu_hcp.readers.video import is_video


def is_photo(member: str) -> bool:
    """Tell whether a tar member has a photo's extension and no hidden part in its path."""
    return member.lower().endswith(PHOTO_EXTENSIONS) and not any(map(is_hidden, member.split("/")))


def photos_in(shard: str) -> set[str]:
    """Return the names of the photos in a tar shard, or of the rows in a table."""
    if is_table(shard):
        return set(NO_CACHE.contents_of(shard).names)
    names = set()
    with suppress(InputError):  # The members before any damage can still be read.
        for stored, member in members(shard):
            if is_photo(stored):
                names.add(member.name)
    return names


def shards_at(places: Iterable[Path]) -> list[Path]:
    """Return the shards among ``places``, and those directly inside the places that are folders."""
    files = (file for place in places for file in (sorted(place.glob("[!.]*")) if os.path.isdir(place) else [place]))
    return [
        file
        for file in dict.fromkeys(files)
        if is_shard(file.name) and not is_video(file.name) and os.path.isfile(file)
    ]


def find_members(names: Sequence[str], shards: Sequence[Path]) -> list[Path | None]:
    """Return the ``SHARD::member`` path for each name, or None if it is in no shard or in several."""
    found = [(shard, name) for shard in shards for name in sorted(photos_in(str(shard)))]
    wanted = [name.strip().replace(SEPARATOR, "/") for name in names]
    rows = best_matches(wanted, [f"{shard}/{name}" for shard, name in found])
    return [None if row is None else Path(f"{found[row][0]}{SEPARATOR}{found[row][1]}") for row in rows]
