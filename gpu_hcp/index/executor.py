"""What turns files into rows: this process, or the workers of a Ray cluster."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from gpu_hcp.index import writer
from gpu_hcp.index.folder import marked_as_scoring
from gpu_hcp.index.manifest import ShardEntry
from gpu_hcp.index.shard import Row, contents_of
from gpu_hcp.index.survey import Task
from gpu_hcp.io.images import Reading, Source
from gpu_hcp.model.model import Model

READ_AHEAD = 4096
"""More photos than any default setting has in flight."""


class Done(NamedTuple):
    """A row, or a shard of rows; and for each of them its task and the reason why it failed, if it did."""

    new: Row | ShardEntry
    outcomes: list[tuple[Task, str | None]]


class Executor(Protocol):
    @property
    def device(self) -> str:
        """Known once ``run`` has yielded."""

    def run(self, tasks: Iterator[Task]) -> Generator[Done, None, None]: ...


@dataclass
class LocalExecutor:
    folder: Path
    model: Model
    batch_size: int | None
    workers: int | None

    @property
    def device(self) -> str:
        return self.model.device

    def run(self, tasks: Iterator[Task]) -> Generator[Done, None, None]:
        """If the last run died, a file that it had not committed may have killed it.

        Those files come first in this run. They are decoded in child processes, where one fails alone.
        """
        with marked_as_scoring(self.folder) as died:
            suspects = died * (writer.SHARD_ROWS + max(READ_AHEAD, 4 * (self.batch_size or 0)))
            with closing(rows_of(tasks, self.model, suspects, self.batch_size, self.workers)) as rows:
                for task, row in rows:
                    yield Done(row, [(task, row.outcome if isinstance(row.outcome, str) else None)])


def rows_of(
    tasks: Iterable[Task], model: Model, suspects: int, batch_size: int | None, workers: int | None
) -> Generator[tuple[Task, Row], None, None]:
    """The first ``suspects`` files are decoded in isolation, as are those that failed before."""
    in_flight: deque[Task] = deque()

    def sources() -> Iterator[Source]:
        for number, task in enumerate(tasks):
            in_flight.append(task)
            yield replace(task.source, isolated=True) if number < suspects or task.retried else task.source

    batches = model.score_batches(sources(), Reading(batch_size, workers), hashes=True, regions=22)
    with closing(batches):
        for batch in batches:
            hashes = [photo.content_hash for photo in batch.photos if photo.error is None]
            contents = contents_of(batch, hashes, model.thresholds)
            for photo in batch.photos:
                task = in_flight.popleft()
                outcome = next(contents) if photo.error is None else photo.error
                yield task, Row(task.source.root, os.fsencode(task.source.path or ""), task.stamp, outcome)
