"""Compares the inputs with the index, and decides what is to be done. It writes nothing and decodes nothing."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import Enum, auto
from itertools import chain
from threading import Event
from typing import IO, NamedTuple, TypeVar

import numpy as np

from gpu_hcp.core.store import ABSENT
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.answers import HASH_COLUMNS, hashes_in
from gpu_hcp.index.batches import Previous, batch_for_rows
from gpu_hcp.index.columns import NO_ROWS, Rows
from gpu_hcp.index.missing_files import MissingFiles
from gpu_hcp.index.path_index import UNKNOWN, PathIndex
from gpu_hcp.index.pruning import Pruner, Pruning
from gpu_hcp.index.scan import Scan
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.readers import Batch, Finder
from gpu_hcp.readers.describing import StampedDescription, description_columns
from gpu_hcp.readers.examining import describe_files, hash_files
from gpu_hcp.readers.hashes import HASH_BYTES, NO_HASH, FileHashes
from gpu_hcp.readers.sources import Sources, members_of
from gpu_hcp.readers.video import is_video
from gpu_hcp.workers import WorkerContext, WorkerPool
from gpu_hcp_kernels.threads import thread_count

_HASHED_AT_ONCE = 256
_Result = TypeVar("_Result")


class UpdateOptions(NamedTuple):
    """The options of ``gpu-hcp index`` that control an update, under the same names."""

    prune: bool = False
    max_prune: float | None = None
    prune_excluded: bool = False
    retry_failed: bool = False
    progress: bool = False
    workers: int | None = None


class Action(Enum):
    """What is to be done with a batch of files."""

    TAG = auto()
    """The files have new content, and go through the model."""
    KEEP_ROW = auto()
    """Each file's content is already in the row ``origin``: its own row, or that of a file that is gone.

    The batch has the files' descriptions, which their sidecars or names may have changed."""
    COMPARE = auto()
    """The files have new content, but may differ from their rows' photos only in their metadata."""


Step = tuple[Action, Batch]


class Plan:
    """The work of one update. Making a plan scans the inputs and checks the index's files.

    The ``dropped`` rows are removed first. Then come the ``steps``, and last the ``pruning`` of the missing rows that
    no step has claimed.

    ``unchanged`` and ``known_failed`` count the files that need no step. ``beyond_repair`` counts the damaged rows
    whose photos are not there to rebuild them.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        finder: Finder,
        choices: UpdateOptions,
        spool: IO[bytes],
        moved: Callable[[Rows], Rows],
    ) -> None:
        self._snapshot, self._options, self._listings = snapshot, choices, finder.listings
        self._path_index = path_index = PathIndex(snapshot, finder.store, moved)
        self._scan = scan = Scan(path_index, finder, spool, choices.retry_failed)
        _while_checking(snapshot, lambda: scan.walk(choices.progress))
        self._lost = np.zeros(snapshot.size, bool)
        self._lost[snapshot.lost()] = True
        self._missing_files = MissingFiles(path_index, scan, finder)
        self._repairs = self._repairable()
        redone, failed = self._lost & scan.settled, path_index.failed[:-1]
        self.unchanged = scan.unchanged - int((redone & ~failed).sum())
        self.known_failed = scan.known_failed - int((redone & failed).sum())
        self.step_count = scan.task_count + len(self._repairs)
        # If nothing was found, the drive is probably not mounted, so the recorded failures stay.
        stale = self._missing_files.stale_failures if self.found else NO_ROWS
        has_task = scan.seen & ~scan.settled
        beyond_repair = np.setdiff1d(np.flatnonzero(self._lost & ~has_task), self._repairs)
        self.beyond_repair = int((path_index.present & ~failed)[beyond_repair].sum())
        self.dropped = np.concatenate([path_index.doubles, stale, beyond_repair])
        self._pruner = Pruner(path_index, self._missing_files, choices.prune, choices.prune_excluded, choices.max_prune)
        # If pruning is certain to be refused, refuse it before any work is done.
        self._pruner.check_roots()
        self._pruner.pruning(except_sizes=scan.task_sizes)

    @property
    def found(self) -> int:
        """The number of files that were found."""
        return self.unchanged + self.known_failed + self.step_count

    @property
    def missing(self) -> int:
        """The number of photos whose files are gone. It is final once all steps have been taken."""
        return len(self._missing_files.missing())

    @property
    def excluded(self) -> int:
        """The number of indexed photos that ``--exclude`` matches."""
        return len(self._missing_files.excluded())

    def steps(self) -> Generator[Step, None, None]:
        """Yield batches of files, each with its action, starting with the repairs of damaged rows.

        Files are hashed only as the steps are consumed, so an interrupted run loses no more hashing than other work.
        """
        for batch in self._repair_batches(self._repairs):
            yield Action.TAG, batch
        with closing(WorkerPool(thread_count())) as pool:
            for block in self._scan.tasks:
                if not self._worth_hashing(block).any():
                    yield Action.TAG, block
                    continue
                for start in range(0, len(block), _HASHED_AT_ONCE):
                    batch = block[start : start + _HASHED_AT_ONCE]
                    same_file = self._has_only_other_sidecars(batch)
                    yield from self._steps_by_description(batch[same_file], pool)
                    yield from self._steps_by_hash(batch[~same_file], pool)

    def _has_only_other_sidecars(self, batch: Batch) -> np.ndarray:
        """Return bool [n]: the local photos and videos that are themselves unchanged."""
        can_have_sidecars = [
            not is_url(run.root) and (not (members := members_of(run)) or is_video(members.shard))
            for run in batch.sources.runs
        ]
        is_same = (batch.stamp == self._path_index.stamps[batch.old_row]).all(1)
        return is_same & self._has_photo_row(batch) & np.repeat(can_have_sidecars, np.diff(batch.sources.starts))

    def _steps_by_description(self, batch: Batch, pool: WorkerPool) -> Iterator[Step]:
        """Describe unchanged files again. One that cannot be read goes on to be decoded, which reports the cause."""
        results = _in_workers(pool, describe_files, batch.sources)
        is_read = np.array([result is not None for result in results], bool)
        if is_read.any():
            columns = description_columns(list(filter(None, results))) | {"origin": batch.old_row[is_read]}
            yield Action.KEEP_ROW, batch[is_read].with_columns(columns)
        if not is_read.all():
            yield Action.TAG, batch[~is_read]

    def _worth_hashing(self, batch: Batch) -> np.ndarray:
        """Return bool [n]: the files that have a row, or that have the size of a missing file."""
        return self._has_photo_row(batch) | np.isin(batch.stamp[:, 0], self._missing_files.sizes)

    def _has_photo_row(self, batch: Batch) -> np.ndarray:
        """Return bool [n]: the files whose paths have an intact row of a photo."""
        has_row = batch.previous == Previous.PHOTO
        has_row[has_row] = ~self._lost[batch.old_row[has_row]]
        return has_row

    def _steps_by_hash(self, batch: Batch, pool: WorkerPool) -> Iterator[Step]:
        """Hash the files that may have a row already, and sort the batch by what is to be done."""
        hashed, has_row = self._worth_hashing(batch), self._has_photo_row(batch)
        old = dict(zip(np.flatnonzero(has_row).tolist(), self._hashes_of(batch.old_row[has_row]), strict=True))
        origins, edited = np.full(len(batch), UNKNOWN), np.zeros(len(batch), bool)
        picture_hashes, descriptions = np.zeros((len(batch), HASH_BYTES), np.uint8), [StampedDescription()] * len(batch)
        results = _in_workers(pool, hash_files, batch.sources.where(hashed))
        for row, result in zip(np.flatnonzero(hashed).tolist(), results, strict=True):
            if result is None:
                continue
            hashes, descriptions[row] = result
            before, picture_hashes[row] = old.get(row), np.frombuffer(hashes.picture, np.uint8)
            is_unchanged = before is not None and before.content == hashes.content
            origins[row] = batch.old_row[row] if is_unchanged else self._missing_files.claim(hashes.content)
            edited[row] = origins[row] == UNKNOWN and before is not None and before.picture in (hashes.picture, NO_HASH)
        has_origin = origins != UNKNOWN
        examined = description_columns(descriptions) | {"origin": origins, "picture_hash": picture_hashes}
        steps = (
            (Action.KEEP_ROW, batch.with_columns(examined)[has_origin]),
            (Action.COMPARE, batch[edited]),
            (Action.TAG, batch[~has_origin & ~edited]),
        )
        yield from ((action, part) for action, part in steps if len(part))

    def pruning(self) -> Pruning:
        """Return the rows to prune. Call it after the steps, which claim the rows of moved files."""
        return self._pruner.pruning()

    def _repairable(self) -> np.ndarray:
        """Return the damaged rows that have no task yet and whose files exist, even outside this run's inputs."""
        path_index, scan = self._path_index, self._scan
        wanted = self._lost & path_index.present & (scan.settled | ~scan.seen & ~path_index.failed[:-1])
        wanted[path_index.doubles] = False
        return np.concatenate([NO_ROWS, *(batch.old_row for batch in self._repair_batches(np.flatnonzero(wanted)))])

    def _repair_batches(self, lost: np.ndarray) -> Iterator[Batch]:
        """Yield batches that read the files of damaged rows again, except for photos whose files are gone."""
        for numbers, rows in self._path_index.read([], lost):
            if (has_file := np.array([root is not None for root in rows.row_roots()])).any():
                failed = self._path_index.failed[numbers[has_file]]
                previous = np.where(failed, Previous.SAME_FAILURE, Previous.PHOTO)
                batch = batch_for_rows(rows[has_file], self._listings, numbers[has_file], previous)
                if len(batch := batch[failed | (batch.stamp[:, 0] != ABSENT.size)]):
                    yield batch

    def _hashes_of(self, numbers: np.ndarray) -> list[FileHashes]:
        """Return the stored hashes of those rows."""
        hashes = [FileHashes()] * len(numbers)
        for segment, rows, places in self._snapshot.by_segment(numbers):
            stored = segment.read(HASH_COLUMNS, rows)
            for row, place in enumerate(places.tolist()):
                hashes[place] = FileHashes(*hashes_in(stored, row))
        return hashes


def _in_workers(
    pool: WorkerPool, job: Callable[[WorkerContext, Sources], list[_Result]], sources: Sources
) -> list[_Result]:
    """Share the sources among the workers, and return a result for each."""
    step = -(-len(sources) // thread_count()) or 1
    jobs = [pool.submit(job, sources.cut(start, start + step)) for start in range(0, len(sources), step)]
    return list(chain.from_iterable(map(pool.result, jobs)))


def _while_checking(snapshot: Snapshot, walk: Callable[[], None]) -> None:
    """Call ``walk``, which keeps one CPU core busy, while the other cores check every stored byte."""
    stopped = Event()
    with ThreadPoolExecutor(1) as background:
        try:
            checked = background.submit(snapshot.check, lambda _: not stopped.is_set(), max(1, thread_count() - 1))
            walk()
            checked.result()
        finally:
            stopped.set()
