"""Compares the inputs with the index, and says what is to be done. It writes nothing, and decodes nothing."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice
from threading import Event
from typing import IO, NamedTuple

import numpy as np

from gpu_hcp.index.absent import AbsentRows
from gpu_hcp.index.answer_matching import HASH_COLUMNS, hashes_in
from gpu_hcp.index.columns import NO_ROWS, Rows
from gpu_hcp.index.known import UNKNOWN, KnownRows
from gpu_hcp.index.pruning import Pruner, Pruning
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.survey import Survey, task_for
from gpu_hcp.index.tasks import Had, Task, Tasks
from gpu_hcp.io.images import Finder
from gpu_hcp.io.images.files import hash_files
from gpu_hcp.io.images.hashes import NO_HASH, FileHashes
from gpu_hcp.io.store import ABSENT
from gpu_hcp.io.workers import Crew
from gpu_hcp_kernels.threads import thread_count

_HASHED_AT_ONCE = 256


class Choices(NamedTuple):
    """As the options of ``index``."""

    prune: bool = False
    max_prune: float | None = None
    prune_excluded: bool = False
    retry_failed: bool = False
    progress: bool = False
    workers: int | None = None


class Carry(NamedTuple):
    """A file whose content the row ``origin`` has already: its own if only its time has changed, or one that moved."""

    task: Task
    origin: int
    picture_hash: bytes


class Edited(NamedTuple):
    """Files with new content that may differ from their rows' photos only in their metadata."""

    tasks: Tasks


Step = Tasks | Carry | Edited


class Plan:
    """``dropped`` rows go at once; then come the ``steps``; and last the ``pruning``, of what no step has claimed.

    ``unchanged`` and ``known_failed`` count the files that need no step, and ``beyond_repair`` the damaged rows
    whose photos are not there.
    """

    def __init__(
        self, snapshot: Snapshot, finder: Finder, choices: Choices, spool: IO[bytes], moved: Callable[[Rows], Rows]
    ) -> None:
        self._snapshot, self._choices = snapshot, choices
        self._known = known = KnownRows(snapshot, finder.store, moved)
        self._survey = survey = Survey(known, finder, spool, choices.retry_failed)
        _while_checking(snapshot, lambda: survey.walk(choices.progress))
        self._lost = np.zeros(snapshot.size, bool)
        self._lost[snapshot.lost()] = True
        self._absent = AbsentRows(known, survey, finder)
        self._repairs = self._repairable()
        redone, failed = self._lost & survey.settled, known.failed[:-1]
        self.unchanged = survey.unchanged - int((redone & ~failed).sum())
        self.known_failed = survey.known_failed - int((redone & failed).sum())
        self.step_count = survey.task_count + len(self._repairs)
        # With nothing found, the drive is more likely unmounted than the failures mended.
        stale = self._absent.stale_failures if self.found else NO_ROWS
        has_task = survey.seen & ~survey.settled
        beyond_repair = np.setdiff1d(np.flatnonzero(self._lost & ~has_task), self._repairs)
        self.beyond_repair = int((known.present & ~failed)[beyond_repair].sum())
        self.dropped = np.concatenate([known.doubles, stale, beyond_repair])
        self._pruner = Pruner(known, self._absent, choices.prune, choices.prune_excluded, choices.max_prune)
        # What is sure to be refused is refused before any work.
        self._pruner.check_roots()
        self._pruner.pruning(but_for_sizes=survey.task_sizes)

    @property
    def found(self) -> int:
        return self.unchanged + self.known_failed + self.step_count

    @property
    def missing(self) -> int:
        return len(self._absent.missing())

    @property
    def excluded(self) -> int:
        return len(self._absent.excluded())

    def steps(self) -> Generator[Step, None, None]:
        """Files are hashed as they come, so that a stop costs no more of that work than of any other."""
        repairs = self._repair_tasks(self._repairs)
        while len(some := Tasks.of(islice(repairs, _HASHED_AT_ONCE))):
            yield some
        with closing(Crew(thread_count())) as crew:
            for block in self._survey.tasks():
                if not self._worth_hashing(block).any():
                    yield block
                    continue
                for start in range(0, len(block), _HASHED_AT_ONCE):
                    yield from self._compared(block.cut(start, start + _HASHED_AT_ONCE), crew)

    def _worth_hashing(self, tasks: Tasks) -> np.ndarray:
        return self._has_photo_row(tasks) | np.isin(tasks.stamps[:, 0], self._absent.sizes)

    def _has_photo_row(self, tasks: Tasks) -> np.ndarray:
        has_row = tasks.had == Had.PHOTO
        has_row[has_row] = ~self._lost[tasks.old[has_row]]
        return has_row

    def _compared(self, tasks: Tasks, crew: Crew) -> Iterator[Step]:
        hashed, has_row = self._worth_hashing(tasks), self._has_photo_row(tasks)
        new, edited = np.ones(len(tasks), bool), np.zeros(len(tasks), bool)
        old = dict(zip(np.flatnonzero(has_row).tolist(), self._hashes_of(tasks.old[has_row]), strict=True))
        sources = tasks.sources.where(hashed)
        step = -(-len(sources) // thread_count()) or 1
        jobs = [crew.submit(hash_files, sources.cut(at, at + step)) for at in range(0, len(sources), step)]
        for row, found in zip(
            np.flatnonzero(hashed).tolist(), chain.from_iterable(map(crew.result, jobs)), strict=True
        ):
            if found is None:
                continue
            task, before = tasks[row], old.get(row)
            origin = task.old if before and before.content == found.content else self._absent.claim(found.content)
            if origin != UNKNOWN:
                new[row] = False
                yield Carry(task, origin, found.picture)
            elif before and before.picture in (found.picture, NO_HASH):
                new[row], edited[row] = False, True
        if edited.any():
            yield Edited(tasks.where(edited))
        if new.any():
            yield tasks.where(new)

    def pruning(self) -> Pruning:
        return self._pruner.pruning()

    def _repairable(self) -> np.ndarray:
        """The lost rows that have no task yet, and whose files are there, whether or not this run named them."""
        known, survey = self._known, self._survey
        wanted = self._lost & known.present & (survey.settled | ~survey.seen & ~known.failed[:-1])
        wanted[known.doubles] = False
        return np.fromiter((task.old for task in self._repair_tasks(np.flatnonzero(wanted))), np.int64)

    def _repair_tasks(self, lost: np.ndarray) -> Iterator[Task]:
        for numbers, rows in self._known.read([], lost):
            for number, root, path in zip(numbers.tolist(), rows.row_roots(), rows.path.texts(), strict=True):
                failed = self._known.failed[number]
                task = root and task_for(root, path, number, Had.SAME_FAILURE if failed else Had.PHOTO)
                if task and (failed or task.stamp != ABSENT):
                    yield task

    def _hashes_of(self, numbers: np.ndarray) -> list[FileHashes]:
        found = [FileHashes()] * len(numbers)
        for segment, rows, places in self._snapshot.by_segment(numbers):
            stored = segment.read(HASH_COLUMNS, rows)
            for row, place in enumerate(places.tolist()):
                found[place] = FileHashes(*hashes_in(stored, row))
        return found


def _while_checking(snapshot: Snapshot, walk: Callable[[], None]) -> None:
    """The walk keeps one core busy, and checking every stored byte the others."""
    stopped = Event()
    with ThreadPoolExecutor(1) as background:
        try:
            checked = background.submit(snapshot.check, lambda _: not stopped.is_set(), max(1, thread_count() - 1))
            walk()
            checked.result()
        finally:
            stopped.set()
