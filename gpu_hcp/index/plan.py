"""Compares the inputs with the index, and says what is to be done. It writes nothing, and decodes nothing."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import Enum, auto
from itertools import chain
from threading import Event
from typing import IO, NamedTuple

import numpy as np

from gpu_hcp.core.store import ABSENT
from gpu_hcp.index.answers import HASH_COLUMNS, hashes_in
from gpu_hcp.index.batches import Previous, batch_for_rows
from gpu_hcp.index.columns import NO_ROWS, Rows
from gpu_hcp.index.missing_files import MissingFiles
from gpu_hcp.index.path_index import UNKNOWN, PathIndex
from gpu_hcp.index.pruning import Pruner, Pruning
from gpu_hcp.index.scan import Scan
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.readers import Batch, Finder
from gpu_hcp.readers.hashes import HASH_BYTES, NO_HASH, FileHashes
from gpu_hcp.readers.worker_jobs import hash_files
from gpu_hcp.workers import WorkerPool
from gpu_hcp_kernels.threads import thread_count

_HASHED_AT_ONCE = 256


class UpdateOptions(NamedTuple):
    """As the options of ``index``."""

    prune: bool = False
    max_prune: float | None = None
    prune_excluded: bool = False
    retry_failed: bool = False
    progress: bool = False
    workers: int | None = None


class Action(Enum):
    """What is to be done with a batch of files."""

    TAG = auto()
    """They are new content, and go through the model."""
    KEEP_ROW = auto()
    """The row ``origin`` has each one's content already: its own, or that of a file that has gone."""
    COMPARE = auto()
    """They have new content, but may differ from their rows' photos only in their metadata."""


Step = tuple[Action, Batch]


class Plan:
    """``dropped`` rows go at once; then come the ``steps``; and last the ``pruning``, of what no step has claimed.

    ``unchanged`` and ``known_failed`` count the files that need no step, and ``beyond_repair`` the damaged rows
    whose photos are not there.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        finder: Finder,
        choices: UpdateOptions,
        spool: IO[bytes],
        moved: Callable[[Rows], Rows],
    ) -> None:
        self._snapshot, self._choices = snapshot, choices
        self._known = known = PathIndex(snapshot, finder.store, moved)
        self._scan = scan = Scan(known, finder, spool, choices.retry_failed)
        _while_checking(snapshot, lambda: scan.walk(choices.progress))
        self._lost = np.zeros(snapshot.size, bool)
        self._lost[snapshot.lost()] = True
        self._absent = MissingFiles(known, scan, finder)
        self._repairs = self._repairable()
        redone, failed = self._lost & scan.settled, known.failed[:-1]
        self.unchanged = scan.unchanged - int((redone & ~failed).sum())
        self.known_failed = scan.known_failed - int((redone & failed).sum())
        self.step_count = scan.task_count + len(self._repairs)
        # With nothing found, the drive is more likely unmounted than the failures mended.
        stale = self._absent.stale_failures if self.found else NO_ROWS
        has_task = scan.seen & ~scan.settled
        beyond_repair = np.setdiff1d(np.flatnonzero(self._lost & ~has_task), self._repairs)
        self.beyond_repair = int((known.present & ~failed)[beyond_repair].sum())
        self.dropped = np.concatenate([known.doubles, stale, beyond_repair])
        self._pruner = Pruner(known, self._absent, choices.prune, choices.prune_excluded, choices.max_prune)
        # What is sure to be refused is refused before any work.
        self._pruner.check_roots()
        self._pruner.pruning(but_for_sizes=scan.task_sizes)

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
        for batch in self._repair_batches(self._repairs):
            yield Action.TAG, batch
        with closing(WorkerPool(thread_count())) as pool:
            for block in self._scan.tasks():
                if not self._worth_hashing(block).any():
                    yield Action.TAG, block
                    continue
                for start in range(0, len(block), _HASHED_AT_ONCE):
                    yield from self._compared(block[start : start + _HASHED_AT_ONCE], pool)

    def _worth_hashing(self, batch: Batch) -> np.ndarray:
        return self._has_photo_row(batch) | np.isin(batch.stamp[:, 0], self._absent.sizes)

    def _has_photo_row(self, batch: Batch) -> np.ndarray:
        has_row = batch.previous == Previous.PHOTO
        has_row[has_row] = ~self._lost[batch.old_row[has_row]]
        return has_row

    def _compared(self, batch: Batch, pool: WorkerPool) -> Iterator[Step]:
        """Hash the files that may have a row already, and sort the batch by what is to be done."""
        hashed, has_row = self._worth_hashing(batch), self._has_photo_row(batch)
        old = dict(zip(np.flatnonzero(has_row).tolist(), self._hashes_of(batch.old_row[has_row]), strict=True))
        sources = batch.sources.where(hashed)
        step = -(-len(sources) // thread_count()) or 1
        jobs = [pool.submit(hash_files, sources.cut(at, at + step)) for at in range(0, len(sources), step)]
        origins, edited = np.full(len(batch), UNKNOWN), np.zeros(len(batch), bool)
        picture_hashes, results = np.zeros((len(batch), HASH_BYTES), np.uint8), map(pool.result, jobs)
        for row, found in zip(np.flatnonzero(hashed).tolist(), chain.from_iterable(results), strict=True):
            if found is None:
                continue
            before, picture_hashes[row] = old.get(row), np.frombuffer(found.picture, np.uint8)
            is_unchanged = before and before.content == found.content
            origins[row] = batch.old_row[row] if is_unchanged else self._absent.claim(found.content)
            edited[row] = origins[row] == UNKNOWN and before is not None and before.picture in (found.picture, NO_HASH)
        known = origins != UNKNOWN
        steps = (
            (Action.KEEP_ROW, batch.with_columns({"origin": origins, "picture_hash": picture_hashes})[known]),
            (Action.COMPARE, batch[edited]),
            (Action.TAG, batch[~known & ~edited]),
        )
        yield from ((action, part) for action, part in steps if len(part))

    def pruning(self) -> Pruning:
        return self._pruner.pruning()

    def _repairable(self) -> np.ndarray:
        """The lost rows that have no task yet, and whose files are there, whether or not this run named them."""
        known, scan = self._known, self._scan
        wanted = self._lost & known.present & (scan.settled | ~scan.seen & ~known.failed[:-1])
        wanted[known.doubles] = False
        return np.concatenate([NO_ROWS, *(batch.old_row for batch in self._repair_batches(np.flatnonzero(wanted)))])

    def _repair_batches(self, lost: np.ndarray) -> Iterator[Batch]:
        for numbers, rows in self._known.read([], lost):
            if (has_file := np.array([root is not None for root in rows.row_roots()])).any():
                failed = self._known.failed[numbers[has_file]]
                previous = np.where(failed, Previous.SAME_FAILURE, Previous.PHOTO)
                batch = batch_for_rows(rows[has_file], numbers[has_file], previous)
                if len(batch := batch[failed | (batch.stamp[:, 0] != ABSENT.size)]):
                    yield batch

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
