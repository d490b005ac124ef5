"""One walk over the inputs that sorts files into those that need work and those that do not."""

import os
import pickle
from collections.abc import Iterator
from dataclasses import fields
from enum import IntEnum
from itertools import repeat
from operator import attrgetter
from typing import IO, NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.known import UNKNOWN, KnownRows, joined_to
from gpu_hcp.io.images import Files, Finder, Source
from gpu_hcp.io.store import ABSENT, UNREADABLE, Stamp

_BLOCK = 16_384
# Tasks are spooled as plain tuples, which pickle many times faster than objects.
_source_fields = attrgetter(*(field.name for field in fields(Source)))


class Had(IntEnum):
    """What the index has for a file's path."""

    NOTHING = 0
    """Or the failure of another file."""
    PHOTO = 1
    SAME_SIZE = 2
    """A photo of which only the time may have changed."""
    SAME_FAILURE = 3
    PASSING_FAILURE = 4


class Task(NamedTuple):
    """A file to read, and the number of the row that the index has for its path, or UNKNOWN."""

    source: Source
    stamp: Stamp
    old: int = UNKNOWN
    had: Had = Had.NOTHING


class Survey:
    """Walking first gives the progress bar its total, and tells which rows' files may have moved.

    The tasks wait in ``spool``, a temporary file, so that memory does not grow with their number. The masks go by the
    rows' numbers: those that were met, those of them that need no work, and those whose named file is not there.
    """

    def __init__(self, known: KnownRows, finder: Finder, spool: IO[bytes], retry_failed: bool) -> None:
        self._known, self._finder, self._spool, self._retry_failed = known, finder, spool, retry_failed
        self._blocks = 0
        self.unchanged = self.known_failed = self.task_count = 0
        self.seen, self.settled, self.named_but_absent = (np.zeros(known.size, bool) for _ in range(3))
        self.vanished_roots: set[str] = set()
        self.task_sizes = np.empty(0, np.int64)

    def walk(self, progress: bool) -> None:
        sizes = [self.task_sizes]
        with progress_bar("looking", None, progress, "file") as bar:
            for block in self._in_blocks():
                tasks, count = self._sort(block)
                pickle.dump(tasks, self._spool)
                self._blocks += 1
                self.task_count += len(tasks)
                sizes.append(np.array([size for _, (size, _), *_ in tasks], np.int64))
                bar.update(count)
        self.task_sizes = np.unique(np.concatenate(sizes))

    def tasks(self) -> Iterator[Task]:
        self._spool.seek(0)
        for _ in range(self._blocks):
            for source, stamp, old, had in pickle.load(self._spool):
                yield Task(Source(*source), Stamp(*stamp), old, Had(had))

    def _in_blocks(self) -> Iterator[list[Files | Source]]:
        block: list[Files | Source] = []
        count = 0
        for found in self._finder.groups():
            parts: list[Files | Source] = [found]
            if isinstance(found, Files) and len(found.names) > _BLOCK:
                parts = [
                    found._replace(names=found.names[at : at + _BLOCK]) for at in range(0, len(found.names), _BLOCK)
                ]
            for part in parts:
                block.append(part)
                count += len(part.names) if isinstance(part, Files) else 1
                if count >= _BLOCK:
                    yield block
                    block, count = [], 0
        if block:
            yield block

    def _sort(self, block: list[Files | Source]) -> tuple[list[tuple], int]:
        """The tasks, and the number of files."""
        real, owners, names, stamps = self._examine(block)
        numbers = self._known.look_up(real)
        old, failed = self._known.stamps[numbers], self._known.failed[numbers]
        photo = (numbers != UNKNOWN) & ~failed
        same_size, same = stamps[:, 0] == old[:, 0], (stamps == old).all(1)

        # A listed photo that has gone, or a link whose drive is not mounted, keeps its row.
        nowhere = stamps[:, 0] == ABSENT.size
        absent, unchanged, known_failed = (
            photo & nowhere,
            photo & same & ~nowhere,
            failed & same & (not self._retry_failed),
        )
        self.named_but_absent[numbers[absent]] = True
        self.seen[numbers[(numbers != UNKNOWN) & ~absent]] = True
        self.settled[numbers[unchanged | known_failed]] = True
        self.unchanged += int(unchanged.sum())
        self.known_failed += int(known_failed.sum())

        def source(row: int) -> Source:
            owner = owners[row]
            return owner.source(names[row]) if isinstance(owner, Files) else owner

        self.vanished_roots |= self._known.roots.intersection(
            source(row).location for row in np.flatnonzero(nowhere).tolist()
        )
        to_do = np.flatnonzero(~(absent | unchanged | known_failed))
        had = np.select(
            [photo & same_size, photo, failed & same, failed & (old[:, 0] == UNREADABLE.size)],
            [Had.SAME_SIZE, Had.PHOTO, Had.SAME_FAILURE, Had.PASSING_FAILURE],
        )
        sources = (_source_fields(source(row)) for row in to_do.tolist())
        return list(zip(sources, *(each[to_do].tolist() for each in (stamps, numbers, had)), strict=True)), len(real)

    def _examine(self, block: list[Files | Source]) -> tuple[list[bytes], list[Files | Source], list[str], np.ndarray]:
        """Each file's real path, what it was found as, its name there, and its stamp."""
        owners: list[Files | Source] = []
        real, names, stamps = [], [], []
        for found in block:
            prefix = self._known.real_prefix(found.root)
            if isinstance(found, Files):
                real += joined_to(prefix + found.folder, found.names)
                owners += repeat(found, len(found.names))
                names += found.names
                stamps.append(self._finder.store.stamps(prefix + found.folder, found.names))
            else:
                stamps.append(np.array([stamp_of(found)], np.int64))
                real.append(os.fsencode(prefix + (found.path or "")))
                owners.append(found)
                names.append("")
        return real, owners, names, np.concatenate(stamps)


def stamp_of(source: Source) -> Stamp:
    if source.picture is not None:
        raise InputError("an index holds files, not images in memory. Save the image and give its path")
    if "\0" in source.name:
        raise InputError(f"{source.name!r} is not a path: it holds a NUL character")
    return UNREADABLE if source.error is not None else source.stamp()


def task_for(root: str, path: str, old: int = UNKNOWN, had: Had = Had.NOTHING) -> Task:
    """To read a row's photo again."""
    source = Source.of_file(os.path.join(root, path))
    source.root, source.path = root, path
    return Task(source, stamp_of(source), old, had)
