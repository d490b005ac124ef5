"""One walk over the inputs that sorts files into those that need work and those that do not."""

import os
import pickle
from collections.abc import Iterator
from dataclasses import fields
from itertools import chain, islice
from operator import attrgetter
from typing import IO, NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.known import UNKNOWN, KnownRows
from gpu_hcp.index.shard import ABSENT, UNREADABLE, Stamp
from gpu_hcp.io.images import Finder, Source

_BLOCK = 4096
# Tasks are spooled as plain tuples, which pickle many times faster than objects.
_source_fields = attrgetter(*(field.name for field in fields(Source)))


class Task(NamedTuple):
    """A file to read, and the row that the index has for its path, or UNKNOWN."""

    source: Source
    stamp: Stamp
    old: int
    maybe_touched: bool  # The row is a photo of the same size, so only the time may have changed.
    retried: bool  # The row is a failure of this very file.


class Survey:
    """Walking first gives the progress bar its total, and tells which rows' files may have moved.

    The tasks wait in ``spool``, a temporary file, so that memory does not grow with their number.
    """

    def __init__(self, known: KnownRows, spool: IO[bytes]) -> None:
        self._known = known
        self._spool = spool
        self._blocks = 0
        self.unchanged = self.known_failed = self.task_count = 0
        self.seen = np.zeros(known.size, bool)
        self.named_but_absent = np.zeros(known.size, bool)
        self.vanished_roots: set[str] = set()
        self.task_sizes = np.empty(0, np.int64)

    def walk(self, finder: Finder, retry_failed: bool, progress: bool) -> None:
        sources, sizes = iter(finder), [self.task_sizes]
        with progress_bar("looking", None, progress, "file") as bar:
            while block := list(islice(sources, _BLOCK)):
                tasks = self._sort(block, retry_failed)
                pickle.dump(tasks, self._spool)
                self._blocks += 1
                self.task_count += len(tasks)
                sizes.append(np.array([size for _, (size, _), *_ in tasks], np.int64))
                bar.update(len(block))
        self.task_sizes = np.unique(np.concatenate(sizes))

    def tasks(self) -> Iterator[Task]:
        self._spool.seek(0)
        for _ in range(self._blocks):
            for source, stamp, old, maybe_touched, retried in pickle.load(self._spool):
                yield Task(Source(*source), Stamp(*stamp), old, maybe_touched, retried)

    def _sort(self, block: list[Source], retry_failed: bool) -> list[tuple]:
        prefix = self._known.real_prefix
        names = [prefix(source.root) + (source.path or "") for source in block]
        stamps = list(map(stamp_of, block, names))
        size, mtime_ns = np.fromiter(chain.from_iterable(stamps), np.int64, 2 * len(block)).reshape(-1, 2).T
        old = self._known.look_up(names)
        numbers, failed = old["number"], old["failed"]
        photo = (numbers != UNKNOWN) & ~failed
        same_size = size == old["size"]
        same = same_size & (mtime_ns == old["mtime_ns"])

        # A listed photo that has gone, or a link whose drive is not mounted, keeps its row.
        absent = photo & (size == ABSENT.size)
        unchanged = photo & same
        known_failed = failed & same & (not retry_failed)
        self.named_but_absent[numbers[absent]] = True
        nowhere = (block[row].location for row in np.flatnonzero(size == ABSENT.size))
        self.vanished_roots |= self._known.roots.intersection(nowhere)
        self.seen[numbers[(numbers != UNKNOWN) & ~absent]] = True
        self.unchanged += int(unchanged.sum())
        self.known_failed += int(known_failed.sum())

        to_do = np.flatnonzero(~(absent | unchanged | known_failed)).tolist()
        facts = (column[to_do].tolist() for column in (numbers, photo & same_size, failed & same))
        sources = (_source_fields(block[row]) for row in to_do)
        return list(zip(sources, (stamps[row] for row in to_do), *facts, strict=True))


def stamp_of(source: Source, name: str) -> tuple[int, int]:
    if source.picture is not None:
        raise InputError("an index holds files, not images in memory. Save the image and give its path")
    if "\0" in source.name:
        raise InputError(f"{source.name!r} is not a path: it holds a NUL character")
    if source.error is not None:
        return UNREADABLE
    if source.member is not None:
        return source.stat()
    try:
        status = os.stat(name)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError:
        return UNREADABLE
    # 64 bits of nanoseconds end in 2262, and a camera with a wrong clock can pass that.
    return status.st_size, status.st_mtime_ns if abs(status.st_mtime) < 9e9 else status.st_mtime_ns % 2**63
