"""Reads photos' dates, positions and keywords for an index, with the help of their sidecars and their names."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat
from math import nan
from typing import IO, NamedTuple
from urllib.parse import unquote

import numpy as np
from xxhash import xxh3_64_intdigest

from gpu_hcp.core.store import Store
from gpu_hcp.core.urls import is_http, is_url
from gpu_hcp.decode.metadata import Capture
from gpu_hcp.metadata.description import TAKEN_SOURCES, Description, describe
from gpu_hcp.metadata.sidecars import sidecars_among
from gpu_hcp.readers.containers import reader_of
from gpu_hcp.readers.sources import Files, Run, Source, Sources, members_of, size_of
from gpu_hcp.readers.video import is_video

NO_SIDECARS, UNREAD = 0, -1
"""Values of ``sidecar_stamp``: the photo has no sidecars, or they are yet to be read."""


class Surroundings(NamedTuple):
    """What describes a photo from outside."""

    name: str
    """Its file's name, or nothing if it has none."""
    sidecars: Sequence[str] = ()
    """Their absolute paths."""
    video: str | None = None
    """For a shot, the local video whose own keywords it gets."""


class StampedDescription(NamedTuple):
    """A photo's description, and the stamp of the sidecars that went into it."""

    description: Description = Description()
    sidecar_stamp: int = NO_SIDECARS

    def stored(self) -> tuple[bytes, int, float, float, int]:
        """Return the stored ``taken``, ``taken_source``, latitude, longitude and ``sidecar_stamp``."""
        taken, source, position, _ = self.description
        number = TAKEN_SOURCES.index(source) + 1 if source else 0
        return (taken or "").encode(), number, *(position or (nan, nan)), self.sidecar_stamp


class SidecarLookup:
    """Finds the sidecars of files that are named one by one. Each folder is listed once."""

    def __init__(self) -> None:
        self._in_folder = cache(_sidecars_in)

    def attach(self, source: Source) -> Source:
        """Set the ``sidecars`` of a local file or of a video's shot, and return the source."""
        file = source.member.shard if source.member else source.location
        if source.root is not None and not is_url(file) and (not source.member or is_video(file)):
            folder, name = os.path.split(file)
            source.sidecars = self._in_folder(folder).get(name, ())
        return source


def _sidecars_in(folder: str) -> dict[str, tuple[str, ...]]:
    try:
        return sidecars_among(sorted(os.listdir(folder)))
    except (OSError, ValueError):
        return {}


def sidecars_of(sources: Sources) -> dict[int, list[str]]:
    """Return the paths of the sidecars of those photos that have any, by position."""
    found: dict[int, list[str]] = {}
    for run, start in zip(sources.runs, sources.starts, strict=False):
        if not run.sidecars:
            continue
        members = members_of(run)
        if isinstance(run, Source):
            folder, rows = os.path.dirname(members.shard if members else run.location), [(start, run.sidecars)]
        else:
            folder = os.path.dirname(members.shard) if members else os.path.join(run.root, run.folder)
            rows = [(row, run.sidecars[name]) for row, name in enumerate(run.names, start) if name in run.sidecars]
        prefix = os.path.join(folder, "")
        found.update((row, [prefix + name for name in names]) for row, names in rows)
    return found


def surroundings_of(sources: Sources) -> Iterator[Surroundings]:
    """Yield each photo's surroundings."""
    sidecars = sidecars_of(sources)
    for run, start in zip(sources.runs, sources.starts, strict=False):
        members = members_of(run)
        video = members.shard if members and is_video(members.shard) and not is_url(members.shard) else None
        for row, name in enumerate(_file_names(run), start):
            yield Surroundings(name, sidecars.get(row, ()), video)


def _file_names(run: Run) -> Iterable[str]:
    """Return the names from which a run's photos may be dated. A shot has its video's, and a table's row none."""
    members = members_of(run)
    if members and not reader_of(members.shard).holds_files:
        return repeat(os.path.basename(members.shard) if is_video(members.shard) else "", size_of(run))
    paths = run.names if isinstance(run, Files) else [run.member.name if run.member else run.path or ""]
    if is_http(run.root or "") and not members:
        paths = [unquote(path.partition("?")[0]) for path in paths]
    return (path.rpartition("/")[2] for path in paths)


def sidecar_stamp(paths: Sequence[str]) -> int:
    """Return a positive number that changes when any of those sidecars does, or ``NO_SIDECARS``."""
    if not paths:
        return NO_SIDECARS
    return 1 + (xxh3_64_intdigest(b"".join(b"%d %d," % Store.stamp(path) for path in paths)) >> 2)


def describe_photo(photo: Surroundings, capture: Capture, content: bytes | IO[bytes] | None) -> StampedDescription:
    """Describe a photo. If a sidecar cannot be read now, it is left out, and the next run tries again."""
    if photo.video:
        with open(photo.video, "rb") as video:
            return describe_photo(photo._replace(video=None), capture, video)
    stamp = sidecar_stamp(photo.sidecars)  # Taken first, so that a change during the reading is noticed later.
    try:
        return StampedDescription(describe(photo.name, capture, content, photo.sidecars), stamp)
    except OSError:
        if isinstance(content, io.IOBase):
            content.seek(0)
        return StampedDescription(describe(photo.name, capture, content, ()), UNREAD)


def description_columns(photos: Sequence[StampedDescription]) -> dict[str, np.ndarray]:
    """Return the columns of a batch that hold those descriptions."""
    dtype = [("taken", "S25"), ("taken_source", "u1"), ("position", "<f8", 2), ("sidecar_stamp", "<i8")]
    rows = [
        (taken, source, position, stamp) for taken, source, *position, stamp in map(StampedDescription.stored, photos)
    ]
    table = np.array(rows, dtype)
    keywords = keyword_column(len(photos), {row: photo.description.keywords for row, photo in enumerate(photos)})
    return {name: table[name].copy() for name in table.dtype.names or ()} | {"keywords": keywords}


def keyword_column(count: int, keywords: dict[int, tuple[str, ...]]) -> np.ndarray:
    """Return an array of ``count`` tuples, which are empty except at the positions of ``keywords``."""
    column = np.empty(count, object)
    column.fill(())
    for row, words in keywords.items():
        column[row] = words
    return column
