"""One walk over the inputs that sorts files into those that need work and those that do not."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import IO, Any

import numpy as np

from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.store import ABSENT, UNREADABLE, Stamp, Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.batches import BatchSpool, Previous, stamp_of
from gpu_hcp.index.path_index import UNKNOWN, PathIndex, prefixed_paths
from gpu_hcp.readers import Batch, Files, Finder, Run, Source, Sources
from gpu_hcp.readers.batch import Rebatcher
from gpu_hcp.readers.describing import NO_SIDECARS, sidecar_stamp, sidecars_of
from gpu_hcp.workers.prefetch import Prefetcher

_BLOCK = 4096


class Scan:
    """Compares the stamps of the input files with the index's, and collects the files that need work as *tasks*.

    Walking before any work gives the progress bar its total, and shows which rows' files may have moved. The tasks wait
    in ``spool``, a temporary file, so that memory does not grow with their number.

    Three masks are indexed by row number. ``seen`` marks the rows whose files were found, ``settled`` those of them
    that need no work, and ``named_but_absent`` the photos whose files were named but do not exist.
    """

    def __init__(self, path_index: PathIndex, finder: Finder, spool: IO[bytes], retry_failed: bool) -> None:
        self._path_index, self._finder, self._retry_failed = path_index, finder, retry_failed
        self.tasks = BatchSpool(spool)
        self.unchanged = self.known_failed = self.task_count = 0
        self.seen, self.settled, self.named_but_absent = (np.zeros(path_index.size, bool) for _ in range(3))
        self.vanished_roots: set[str] = set()
        self.task_sizes = np.empty(0, np.int64)

    def walk(self, progress: bool) -> None:
        """List all inputs, fill in the masks and counts, and spool the tasks."""
        sizes = [self.task_sizes]
        with progress_bar("looking", None, progress, "file") as bar, closing(self._stamped()) as blocks:
            for block, stamps in blocks:
                if len(tasks := self._classify(block, stamps[:, :2], stamps[:, 2])):
                    self.tasks.add(tasks)
                    self.task_count += len(tasks)
                    sizes.append(tasks.stamp[:, 0].copy())
                bar.update(len(block))
        self.task_sizes = np.unique(np.concatenate(sizes))

    def _stamped(self) -> Generator[tuple[Sources, np.ndarray], None, None]:
        """Yield blocks of files with their ``_all_stamps``, which worker processes prefetch."""
        with closing(self._finder.runs()) as runs, closing(Prefetcher()) as prefetcher:
            rebatcher, pending = Rebatcher(runs), deque[tuple[Sources, Callable[[], np.ndarray]]]()
            while len(block := rebatcher.take(_BLOCK).sources) or pending:
                if len(block):
                    requests = [self._to_stamp(run) for run in block.runs]
                    pending.append((block, prefetcher.start(_all_stamps, requests, sidecars_of(block))))
                if len(pending) > prefetcher.at_once or not len(block):
                    oldest, stamps = pending.popleft()
                    yield oldest, stamps()

    def _to_stamp(self, run: Run) -> tuple[str, list[str]] | np.ndarray | Stamp | str:
        """Return a run's stamps if they are at hand, or else what ``Store.all_stamps`` needs to fetch them."""
        if isinstance(run, Source):
            needs_request = is_url(run.root) and not (
                run.member or run.error or run.content is not None or "\0" in run.name
            )
            return run.location if needs_request else stamp_of(run)
        if run.stamps is not None:
            return run.stamps
        return run.members.stamps() if run.members else (self._path_index.real_prefix(run.root) + run.folder, run.names)

    def _classify(self, block: Sources, stamps: np.ndarray, sidecar_stamps: np.ndarray) -> Batch:
        """Update the masks and counts for one block, and return its files that need work."""
        real_paths: list[bytes] = []
        for run in block.runs:
            folder, names = (run.folder, run.names) if isinstance(run, Files) else ("", [run.path or ""])
            real_paths += prefixed_paths(self._path_index.real_prefix(run.root) + folder, names)
        numbers = self._path_index.look_up(real_paths)
        old, failed = self._path_index.stamps[numbers], self._path_index.failed[numbers]
        photo = (numbers != UNKNOWN) & ~failed
        same = (stamps == old).all(1)

        # A listed photo that has gone, or a link whose drive is not mounted, keeps its row.
        no_file = stamps[:, 0] == ABSENT.size
        absent = photo & no_file
        unchanged = photo & same & ~no_file & (sidecar_stamps == self._path_index.sidecar_stamps[numbers])
        known_failed = failed & same & (not self._retry_failed)
        self.named_but_absent[numbers[absent]] = True
        self.seen[numbers[(numbers != UNKNOWN) & ~absent]] = True
        self.settled[numbers[unchanged | known_failed]] = True
        self.unchanged += int(unchanged.sum())
        self.known_failed += int(known_failed.sum())
        self.vanished_roots |= self._path_index.roots.intersection(source.location for source in block.where(no_file))
        previous = np.select(
            [photo, failed & same, failed & (old[:, 0] == UNREADABLE.size)],
            [Previous.PHOTO, Previous.SAME_FAILURE, Previous.TRANSIENT_FAILURE],
        )
        batch = Batch(block, {"stamp": stamps, "old_row": numbers, "previous": previous})
        return batch[~(absent | unchanged | known_failed)]


def _all_stamps(requests: Sequence[Any], sidecars: dict[int, list[str]]) -> np.ndarray:
    """Return int64 [n, 3]: each file's stamp, as ``Store.all_stamps`` gives it, and the stamp of its ``sidecars``."""
    stamps = Store.all_stamps(requests)
    of_sidecars = np.full(len(stamps), NO_SIDECARS)
    of_sidecars[list(sidecars)] = list(map(sidecar_stamp, sidecars.values()))
    return np.column_stack([stamps, of_sidecars])
