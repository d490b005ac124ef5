"""Files that an update is to read, many at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.index.columns import Rows
from gpu_hcp.index.known import UNKNOWN
from gpu_hcp.io.images import Files, Run, Source, Sources
from gpu_hcp.io.images.shards import Member, Members
from gpu_hcp.io.images.sources import size_of
from gpu_hcp.io.store import Stamp


class Had(IntEnum):
    """What the index has for a file's path."""

    NOTHING = 0
    """Or the failure of another file."""
    PHOTO = 1
    SAME_FAILURE = 2
    PASSING_FAILURE = 3


class Task(NamedTuple):
    """A file to read, and the number of the row that the index has for its path, or UNKNOWN."""

    source: Source
    stamp: Stamp
    old: int = UNKNOWN
    had: Had = Had.NOTHING


@dataclass(frozen=True, eq=False)
class Tasks:
    sources: Sources
    table: np.ndarray
    """int64 [n, 4]: the other fields of each ``Task``."""

    @classmethod
    def of(cls, tasks: Iterable[Task]) -> "Tasks":
        listed = list(tasks)
        table = np.array([(*task.stamp, task.old, task.had) for task in listed], np.int64).reshape(-1, 4)
        return cls(Sources(task.source for task in listed), table)

    @property
    def stamps(self) -> np.ndarray:
        return self.table[:, :2]

    @property
    def old(self) -> np.ndarray:
        return self.table[:, 2]

    @property
    def had(self) -> np.ndarray:
        return self.table[:, 3]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, row: int) -> Task:
        size, version, old, had = self.table[row].tolist()
        return Task(self.sources[row], Stamp(size, version), old, Had(had))

    def cut(self, start: int, end: int) -> "Tasks":
        return Tasks(self.sources.cut(start, end), self.table[start:end])

    def where(self, chosen: np.ndarray) -> "Tasks":
        return Tasks(self.sources.where(chosen), self.table[chosen])

    def places(self) -> Rows:
        """New rows with their paths and stamps."""
        numbers: dict[str | None, int] = {}
        roots = [numbers.setdefault(run.root, len(numbers)) for run in self.sources.runs]
        root = np.repeat(np.array(roots, np.uint32), list(map(size_of, self.sources.runs)))
        return Rows.below(tuple(numbers), root, self.sources.paths(), stamp=self.stamps.copy())

    def fields(self) -> dict[str, Any]:
        """Ready for JSON."""
        return {"runs": list(map(_run_fields, self.sources.runs)), "table": self.table.ravel().tolist()}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Tasks":
        return cls(Sources(map(_run_from, fields["runs"])), np.array(fields["table"], np.int64).reshape(-1, 4))


class Backlog:
    """Turns blocks of tasks into one stream of runs, and gives the tasks back in other portions."""

    def __init__(self, blocks: Iterable[Tasks]) -> None:
        self._blocks, self._table = blocks, np.empty((0, 4), np.int64)

    def __iter__(self) -> Iterator[Run]:
        for block in self._blocks:
            self._table = np.concatenate([self._table, block.table])
            yield from block.sources.runs

    def claim(self, sources: Sources) -> Tasks:
        """``sources`` are the next of those that it has yielded."""
        table, self._table = self._table[: len(sources)], self._table[len(sources) :]
        return Tasks(sources, table)


def _run_fields(run: Run) -> list[Any]:
    if isinstance(run, Source):
        return [None, run.name, run.root, run.path, run.error, run.member]
    members = run.members and [run.members.shard, run.members.version, run.members.places.tolist()]
    return [run.names, run.spelled, run.root, run.folder, members, None if run.stamps is None else run.stamps.tolist()]


def _run_from(fields: list[Any]) -> Run:
    names, spelled, root, path, *rest = fields
    if names is None:
        error, member = rest
        return Source(spelled, root, path, None, error, member and Member(*member))
    members, stamps = rest
    return Files(
        spelled,
        root,
        path,
        names,
        members and Members(members[0], members[1], np.array(members[2], np.int64)),
        stamps and np.array(stamps, np.int64),
    )
