"""What turns files into rows: this process, or the workers of a Ray cluster."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from gpu_hcp.index import compaction
from gpu_hcp.index.columns import Ragged, Rows
from gpu_hcp.index.facts import facts_of
from gpu_hcp.index.folder import marked_as_scoring
from gpu_hcp.index.known import UNKNOWN
from gpu_hcp.index.manifest import SegmentEntry
from gpu_hcp.index.survey import Had, Task
from gpu_hcp.index.tags import tags_of
from gpu_hcp.io.images import Reading, Source
from gpu_hcp.io.store import UNREADABLE
from gpu_hcp.model.annotation import ScoredBatch

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model

READ_AHEAD = 4096
"""More photos than any default setting has in flight."""


class Problem(NamedTuple):
    reason: str
    passing: bool

    def spares(self, task: Task) -> bool:
        """Whether the row that the file had stays as it is."""
        return self.passing and task.had in (Had.PHOTO, Had.SAME_SIZE)


class Done(NamedTuple):
    """Rows, or segments of them; and each task, with its problem if it failed."""

    new: Sequence[Rows | SegmentEntry]
    outcomes: list[tuple[Task, Problem | None]]

    def replaced(self) -> np.ndarray:
        old = (task.old for task, problem in self.outcomes if not (problem and problem.spares(task)))
        return np.array([number for number in old if number != UNKNOWN], np.int64)


class Executor(Protocol):
    @property
    def device(self) -> str:
        """Known once ``run`` has yielded."""

    def run(self, tasks: Iterator[Task]) -> Generator[Done, None, None]: ...


@dataclass
class LocalExecutor:
    folder: Path
    model: "Model"
    regions: int
    reading: Reading

    @property
    def device(self) -> str:
        return self.model.device

    def run(self, tasks: Iterator[Task]) -> Generator[Done, None, None]:
        """If the last run died, a file that it had not committed may have killed it.

        Those files come first in this run. They are decoded in child processes, where one fails alone.
        """
        with marked_as_scoring(self.folder) as died:
            suspects = compaction.SEGMENT_ROWS + max(READ_AHEAD, 4 * (self.reading.batch_size or 0))
            yield from self.score(tasks, suspects * died)

    def score(self, tasks: Iterable[Task], suspects: int) -> Generator[Done, None, None]:
        """A batch at a time. The first ``suspects`` files are decoded in isolation, as are those that failed before."""
        in_flight: deque[Task] = deque()

        def sources() -> Iterator[Source]:
            for number, task in enumerate(tasks):
                in_flight.append(task)
                suspect = number < suspects or task.had is Had.SAME_FAILURE
                yield replace(task.source, isolated=True) if suspect else task.source

        reading = self.reading._replace(progress=False)
        with closing(self.model.score_batches(sources(), reading, described=True, regions=self.regions)) as batches:
            for batch in batches:
                yield self._done([in_flight.popleft() for _ in batch.photos], batch)

    def _done(self, tasks: list[Task], batch: ScoredBatch) -> Done:
        problems = [None if photo.error is None else Problem(photo.error, photo.passing) for photo in batch.photos]
        outcomes, new = list(zip(tasks, problems, strict=True)), []
        if len(batch.scores):
            seen = {"embedding": batch.embeddings, "code": batch.codes}
            new.append(
                places_of([task for task, problem in outcomes if problem is None])
                | facts_of([photo for photo in batch.photos if photo.error is None])
                | tags_of(batch, self.model.thresholds)
                # Copies, as a GPU's results lie in pinned memory, which is scarce.
                | Rows({name: values.copy() for name, values in seen.items() if values is not None})
            )
        if failed := [(task, problem) for task, problem in outcomes if problem and not problem.spares(task)]:
            # No file has that stamp, so the next run tries again.
            noted = [t._replace(stamp=UNREADABLE) if p.passing and t.stamp.size >= 0 else t for t, p in failed]
            reasons = Ragged.of_texts([problem.reason.replace("\0", " ") for _, problem in failed])
            new.append(places_of(noted) | Rows({"reason": reasons}))
        return Done(new, outcomes)


def places_of(tasks: Sequence[Task]) -> Rows:
    roots, paths = [task.source.root for task in tasks], [task.source.path or "" for task in tasks]
    return Rows.at(roots, paths, stamp=np.array([task.stamp for task in tasks], np.int64))
