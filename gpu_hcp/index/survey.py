"""One walk over the inputs that sorts files into those that need work and those that do not."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import IO

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.columns import prefix_of
from gpu_hcp.index.known import UNKNOWN, KnownRows, joined_to
from gpu_hcp.index.tasks import Had, Task, Tasks
from gpu_hcp.io.images import Files, Finder, Run, Source, Sources
from gpu_hcp.io.images.sources import Portions
from gpu_hcp.io.store import ABSENT, UNREADABLE, Stamp, Store
from gpu_hcp.io.workers.errands import Errands

_BLOCK = 4096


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
        with progress_bar("looking", None, progress, "file") as bar, closing(self._stamped()) as blocks:
            for block, stamps in blocks:
                if len(tasks := self._sort(block, stamps)):
                    pickle.dump(tasks, self._spool)
                    self._blocks += 1
                    self.task_count += len(tasks)
                    sizes.append(tasks.stamps[:, 0].copy())
                bar.update(len(block))
        self.task_sizes = np.unique(np.concatenate(sizes))

    def tasks(self) -> Iterator[Tasks]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._blocks))

    def _stamped(self) -> Generator[tuple[Sources, np.ndarray], None, None]:
        """The files a block at a time, with their stamps, which workers find meanwhile."""
        with closing(self._finder.runs()) as runs, closing(Errands()) as errands:
            portions, waiting = Portions(runs), deque[tuple[Sources, Callable[[], np.ndarray]]]()
            while len(block := Sources(portions.take(_BLOCK))) or waiting:
                if len(block):
                    asked = [self._to_stamp(run) for run in block.runs]
                    waiting.append((block, errands.start(Store.all_stamps, asked)))
                if len(waiting) > errands.at_once or not len(block):
                    oldest, stamps = waiting.popleft()
                    yield oldest, stamps()

    def _to_stamp(self, run: Run) -> tuple[str, list[str]] | np.ndarray | Stamp | str:
        if isinstance(run, Source):
            asks = is_url(run.root) and not (run.member or run.error or run.content is not None or "\0" in run.name)
            return run.location if asks else stamp_of(run)
        if run.stamps is not None:
            return run.stamps
        return run.members.stamps() if run.members else (self._known.real_prefix(run.root) + run.folder, run.names)

    def _sort(self, block: Sources, stamps: np.ndarray) -> Tasks:
        real: list[bytes] = []
        for run in block.runs:
            below, names = (run.folder, run.names) if isinstance(run, Files) else ("", [run.path or ""])
            real += joined_to(self._known.real_prefix(run.root) + below, names)
        numbers = self._known.look_up(real)
        old, failed = self._known.stamps[numbers], self._known.failed[numbers]
        photo = (numbers != UNKNOWN) & ~failed
        same = (stamps == old).all(1)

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
        self.vanished_roots |= self._known.roots.intersection(source.location for source in block.where(nowhere))
        had = np.select(
            [photo, failed & same, failed & (old[:, 0] == UNREADABLE.size)],
            [Had.PHOTO, Had.SAME_FAILURE, Had.PASSING_FAILURE],
        )
        return Tasks(block, np.column_stack([stamps, numbers, had])).where(~(absent | unchanged | known_failed))


def stamp_of(source: Source) -> Stamp:
    if source.picture is not None:
        raise InputError("an index holds files, not images in memory. Save the image and give its path")
    if "\0" in source.name:
        raise InputError(f"{source.name!r} is not a path: it holds a NUL character")
    return UNREADABLE if source.error is not None else source.stamp()


def task_for(root: str, path: str, old: int = UNKNOWN, had: Had = Had.NOTHING) -> Task:
    """To read a row's photo again."""
    source = Source.of_file(prefix_of(root) + path)
    source.root, source.path = root, path
    return Task(source, stamp_of(source), old, had)
