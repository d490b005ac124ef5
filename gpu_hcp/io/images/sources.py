"""Many photos' sources at once, with no object for each."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain

import numpy as np

from gpu_hcp.io.images.shards import Members
from gpu_hcp.io.images.source import Source


@dataclass(slots=True)
class Files:
    """Photos that follow each other in one folder or tar shard."""

    spelled: str
    """What stands before a name, as the user spelled it."""
    root: str
    folder: str
    """What stands before a name below the root. It is empty, or ends in a slash or a shard's separator."""
    names: list[str]
    members: Members | None = None
    stamps: np.ndarray | None = None
    """int64 [n, 2], for objects, whose listing tells them."""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: slice | np.ndarray) -> "Files":
        names = self.names[rows] if isinstance(rows, slice) else list(map(self.names.__getitem__, rows.tolist()))
        stamps = None if self.stamps is None else self.stamps[rows]
        return Files(self.spelled, self.root, self.folder, names, self.members and self.members.some(rows), stamps)

    def source(self, row: int) -> Source:
        name = self.names[row]
        member = self.members and self.members.one(row, name)
        return Source(self.spelled + name, self.root, self.folder + name, member=member)


Run = Files | Source


def size_of(run: Source | Sized) -> int:
    return 1 if isinstance(run, Source) else len(run)


class Sources:
    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = list(runs)

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(map(size_of, self.runs))]

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, row: int) -> Source:
        run = self.runs[number := bisect_right(self.starts, row) - 1]
        return run.source(row - self.starts[number]) if isinstance(run, Files) else run

    def __iter__(self) -> Iterator[Source]:
        return chain.from_iterable(map(sources_in, self.runs))

    def cut(self, start: int, end: int) -> "Sources":
        numbers = range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, min(end, len(self)) - 1))
        runs = ((self.runs[number], self.starts[number]) for number in numbers)
        return Sources(run[max(0, start - at) : end - at] if isinstance(run, Files) else run for run, at in runs)

    def where(self, chosen: np.ndarray) -> "Sources":
        """``chosen`` is bool [sources]."""
        if chosen.all():
            return self
        rows, kept = np.flatnonzero(chosen), []
        bounds = np.searchsorted(rows, self.starts).tolist()
        for run, start, first, end in zip(self.runs, self.starts, bounds, bounds[1:], strict=False):
            if first < end:
                kept.append(run[rows[first:end] - start] if isinstance(run, Files) else run)
        return Sources(kept)

    def names(self) -> list[str]:
        """As the user spelled them."""
        parts = (_after(run.spelled, run.names) if isinstance(run, Files) else [run.name] for run in self.runs)
        return list(chain.from_iterable(parts))

    def paths(self) -> list[str]:
        """Below their roots."""
        parts = (_after(run.folder, run.names) if isinstance(run, Files) else [run.path or ""] for run in self.runs)
        return list(chain.from_iterable(parts))


def sources_in(run: Run) -> Iterable[Source]:
    return map(run.source, range(len(run))) if isinstance(run, Files) else [run]


def _after(prefix: str, names: Sequence[str]) -> Iterable[str]:
    return map(prefix.__add__, names) if prefix else names
