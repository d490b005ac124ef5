"""Describes where photos come from.

A ``Source`` is one photo. ``Files`` and ``Sources`` hold many, without a Python object for each.
"""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import IO, TYPE_CHECKING, Union

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.store import Entry, Stamp, Store
from gpu_hcp.core.urls import absolute, is_in_memory, is_url, split_url
from gpu_hcp.decode.pixels import Picture
from gpu_hcp.readers.container_listings import NO_CACHE, Listings
from gpu_hcp.readers.containers import SEPARATOR, Member, Members, split_member_path
from gpu_hcp.readers.member_lookup import find_member
from gpu_hcp.readers.video import is_video, spans_of

if TYPE_CHECKING:
    import torch

ImageInput = Union[StrPath, Picture, bytes, bytearray, memoryview, IO[bytes], "torch.Tensor"]


# Never changed once made. It is not frozen only because that would double the time of a folder walk.
@dataclass(slots=True, unsafe_hash=True)
class Source:
    """One photo: a file or container member (``root`` and ``path``), or an image in memory.

    That is a decoded ``picture``, or a file's ``content``. A source can be pickled.
    """

    name: str  # As the user spelled it.
    root: str | None = None  # The absolute folder that was named, or a named file's parent.
    path: str | None = None  # Relative to root; ``shard.tar::member.jpg`` for a member.
    picture: Picture | None = field(default=None, compare=False, repr=False)
    error: str | None = None  # Set for a folder or shard that could not be listed. It fails like a photo.
    member: Member | None = None
    content: bytes | None = field(default=None, compare=False, repr=False)  # Bytes that workers cannot fetch.
    sidecars: tuple[str, ...] = field(default=(), compare=False)  # The names of its sidecars, if they were looked for.

    @classmethod
    def of_file(cls, path: StrPath, listings: Listings = NO_CACHE) -> "Source":
        """Return the source for a path or URL, which may name a member as ``shard.tar::member.jpg``.

        For a photo of an index, give that index's ``listings``, which know its tables' columns and its videos' shots.
        """
        name = os.fspath(path)
        if (parts := split_member_path(name)) and (is_url(name) or Store.entry(name) is Entry.NOTHING):
            shard = cls(parts[0], *_root_and_path(parts[0]))
            if member := find_member(shard.location, parts[1], listings):
                return shard.inside(member).with_content()
            return cls(name, shard.root, f"{shard.path}{SEPARATOR}{parts[1]}")
        return cls(name, *_root_and_path(name)).with_content()

    def with_content(self) -> "Source":
        """Attach the bytes of a ``memory://`` object, which worker processes cannot read themselves."""
        with suppress(OSError, InputError):
            if is_in_memory(self.name):
                return replace(
                    self, content=self.member.read() if self.member else remote_of(self.name).read(self.name)
                )
        return self

    def inside(self, member: Member) -> "Source":
        """Return the source for one member of this shard."""
        suffix = SEPARATOR + member.name
        return Source(self.name + suffix, self.root, f"{self.path}{suffix}", member=member)

    @property
    def location(self) -> str:
        """The absolute path. An image in memory has only its name."""
        if self.root is None or self.path is None:
            return self.name
        return os.path.join(self.root, "") + self.path if self.path else self.root

    def stamp(self) -> Stamp:
        return self.member.stamp() if self.member else Store.stamp(self.location)


def _root_and_path(file: str) -> tuple[str, str]:
    return split_url(file) if is_url(file) else os.path.split(absolute(file))


@dataclass(slots=True)
class Files:
    """Consecutive photos of one folder or container, held as a list of names."""

    spelled: str
    """The prefix of each name, as the user spelled it."""
    root: str
    folder: str
    """The prefix of each name relative to the root. It is empty, or ends in a slash or ``::``."""
    names: list[str]
    members: Members | None = None
    stamps: np.ndarray | None = None
    """int64 [n, 2]: the sizes and versions of remote objects, which their listing provides."""
    sidecars: dict[str, tuple[str, ...]] | None = None
    """The names of the sidecars of those photos that have any, if they were looked for."""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: slice | np.ndarray) -> "Files":
        names = self.names[rows] if isinstance(rows, slice) else list(map(self.names.__getitem__, rows.tolist()))
        members = self.members.some(rows) if self.members else None
        stamps = None if self.stamps is None else self.stamps[rows]
        sidecars = {name: self.sidecars[name] for name in names if name in self.sidecars} if self.sidecars else None
        return Files(self.spelled, self.root, self.folder, names, members, stamps, sidecars)

    def source(self, row: int) -> Source:
        name = self.names[row]
        member = self.members.one(row, name) if self.members else None
        sidecars = self.sidecars.get(name, ()) if self.sidecars else ()
        return Source(self.spelled + name, self.root, self.folder + name, member=member, sidecars=sidecars)


Run = Files | Source
"""Consecutive photos of one folder or container, or a single photo."""


def members_of(run: Run) -> Members | None:
    """Return the locations of a run's photos in their container, or None if they are not in one."""
    if isinstance(run, Files):
        return run.members
    if run.member is None or run.content is not None:
        return None
    return Members(run.member.shard, run.member.shard_version, np.array([run.member.item[1:]], np.int64))


def size_of(run: Source | Sized) -> int:
    """Return the number of photos in a run or a batch."""
    return 1 if isinstance(run, Source) else len(run)


class Sources:
    """A sequence of photos, stored as runs."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = list(runs)

    @cached_property
    def starts(self) -> list[int]:
        """The position of each run's first photo, followed by the total number of photos."""
        return [0, *accumulate(map(size_of, self.runs))]

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, row: int) -> Source:
        run = self.runs[number := bisect_right(self.starts, row) - 1]
        return run.source(row - self.starts[number]) if isinstance(run, Files) else run

    def __iter__(self) -> Iterator[Source]:
        return chain.from_iterable(map(sources_in, self.runs))

    def cut(self, start: int, end: int) -> "Sources":
        """Return the photos from ``start`` up to ``end``."""
        numbers = range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, min(end, len(self)) - 1))
        runs = ((self.runs[number], self.starts[number]) for number in numbers)
        return Sources(
            run[max(0, start - run_start) : end - run_start] if isinstance(run, Files) else run
            for run, run_start in runs
        )

    def where(self, chosen: np.ndarray) -> "Sources":
        """Return the photos that the mask ``chosen``, bool [n], selects."""
        if chosen.all():
            return self
        rows, kept = np.flatnonzero(chosen), []
        bounds = np.searchsorted(rows, self.starts).tolist()
        for run, start, first, end in zip(self.runs, self.starts, bounds, bounds[1:], strict=False):
            if first < end:
                kept.append(run[rows[first:end] - start] if isinstance(run, Files) else run)
        return Sources(kept)

    def names(self) -> list[str]:
        """Return the photos' names as the user spelled them."""
        parts = (_prefixed(run.spelled, run.names) if isinstance(run, Files) else [run.name] for run in self.runs)
        return list(chain.from_iterable(parts))

    def spans(self) -> np.ndarray | None:
        """Return float64 [n, 2]: each shot's start and end in seconds, and NaN for photos. None if there is no shot."""
        spans = None
        for run, start in zip(self.runs, self.starts, strict=False):
            member = run.members if isinstance(run, Files) else run.member
            if member and is_video(member.shard):
                details = member.details if isinstance(member, Members) else np.array([member.item.detail])
                spans = np.full((len(self), 2), np.nan) if spans is None else spans
                spans[start : start + len(details)] = spans_of(details)
        return spans

    def paths(self) -> list[str]:
        """Return the photos' paths relative to their roots."""
        parts = (_prefixed(run.folder, run.names) if isinstance(run, Files) else [run.path or ""] for run in self.runs)
        return list(chain.from_iterable(parts))


def sources_in(run: Run) -> Iterable[Source]:
    return map(run.source, range(len(run))) if isinstance(run, Files) else [run]


def _prefixed(prefix: str, names: Sequence[str]) -> Iterable[str]:
    return map(prefix.__add__, names) if prefix else names
