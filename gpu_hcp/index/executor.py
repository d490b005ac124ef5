"""What turns files into rows: this process, or the workers of a Ray cluster."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from gpu_hcp.index import compaction
from gpu_hcp.index.columns import Ragged, Rows
from gpu_hcp.index.facts import facts_of
from gpu_hcp.index.folder import marked_as_scoring
from gpu_hcp.index.known import UNKNOWN
from gpu_hcp.index.manifest import SegmentEntry
from gpu_hcp.index.tags import KEPT_SCORES, tags_of, taught_tags
from gpu_hcp.index.tasks import Backlog, Had, Task, Tasks
from gpu_hcp.io.images import Problem, Reading
from gpu_hcp.io.store import UNREADABLE
from gpu_hcp.methods.feature_names import REGIONS
from gpu_hcp.model.annotation import ScoredBatch

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model

READ_AHEAD = 4096
"""More photos than any default setting has in flight."""


def spares(problem: Problem, task: Task) -> bool:
    """Whether the row that the file had stays as it is."""
    return problem.passing and task.had is Had.PHOTO


class Done(NamedTuple):
    """Rows, or segments of them; their tasks; and the problems of those that failed, by place."""

    new: Sequence[Rows | SegmentEntry]
    tasks: Tasks
    problems: dict[int, Problem]

    def failed(self) -> list[tuple[Task, Problem]]:
        return [(self.tasks[place], problem) for place, problem in self.problems.items()]

    def replaced(self) -> np.ndarray:
        spared = [place for place, problem in self.problems.items() if spares(problem, self.tasks[place])]
        old = np.delete(self.tasks.old, spared)
        return old[old != UNKNOWN]


class Executor(Protocol):
    @property
    def device(self) -> str:
        """Known once ``run`` has yielded."""

    def run(self, tasks: Iterator[Tasks]) -> Generator[Done, None, None]: ...


@dataclass
class LocalExecutor:
    folder: Path
    model: "Model"
    regions: int
    reading: Reading

    @property
    def device(self) -> str:
        return self.model.device

    def run(self, tasks: Iterator[Tasks]) -> Generator[Done, None, None]:
        """If the last run died, a file that it had not committed may have killed the card's decoder.

        Those files come first in this run. They are left to the workers, where one fails alone.
        """
        with marked_as_scoring(self.folder) as died:
            suspects = 2 * compaction.SEGMENT_ROWS + max(READ_AHEAD, 6 * (self.reading.batch_size or 0))
            yield from self.score(tasks, suspects * died)

    def score(self, tasks: Iterable[Tasks], suspects: int) -> Generator[Done, None, None]:
        """A batch at a time."""
        backlog, reading = Backlog(tasks), self.reading._replace(progress=False, wary=suspects)
        regions = self.regions or REGIONS * any(each.lesson.coding is not None for each in self.model.taught.values())
        batches = self.model.untaught.score_batches(backlog, reading, described=True, regions=regions, best=KEPT_SCORES)
        with closing(batches):
            for batch in batches:
                yield self._done(backlog.claim(batch.photos.sources), batch)

    def _done(self, tasks: Tasks, batch: ScoredBatch) -> Done:
        new: list[Rows] = []
        done, good = Done(new, tasks, batch.photos.problems), batch.photos.good
        if good.any():
            seen = {"embedding": batch.embeddings, "code": batch.codes, "sketch": batch.sketches}
            rows = (
                tasks.where(good).places()
                | facts_of(batch.photos.facts[good])
                | tags_of(batch.best, self.model.untaught.thresholds)
                | Rows({name: values for name, values in seen.items() if values is not None})
            )
            rows |= taught_tags(rows, self.model)
            new.append(rows if self.regions else rows.without("code"))
        if failed := [(task, problem) for task, problem in done.failed() if not spares(problem, task)]:
            # No file has that stamp, so the next run tries again.
            noted = (t._replace(stamp=UNREADABLE) if p.passing and t.stamp.size >= 0 else t for t, p in failed)
            reasons = Ragged.of_texts([problem.reason.replace("\0", " ") for _, problem in failed])
            new.append(Tasks.of(noted).places() | Rows({"reason": reasons}))
        return done
