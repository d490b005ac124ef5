"""The protocol of executors, which turn files into rows, and the executor that runs in this process."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.features.names import REGIONS
from gpu_hcp.index import compaction
from gpu_hcp.index.batches import failure_rows, rows_of
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.copies import SeenContent
from gpu_hcp.index.folder import marked_as_scoring
from gpu_hcp.index.manifest import SegmentEntry
from gpu_hcp.index.tags import KEPT_SCORES, tags_of, taught_tags
from gpu_hcp.model.tags import Ranked
from gpu_hcp.readers import Batch, LoaderOptions

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model

READ_AHEAD = 4096
"""An upper bound on the number of photos that the data loader has in flight with default settings."""


class Done(NamedTuple):
    """A batch that has been through the model, and its new rows or the segments that already hold those."""

    batch: Batch
    new: Sequence[Rows | SegmentEntry]


class Executor(Protocol):
    """Runs batches of files through the model and the analyzers."""

    @property
    def device(self) -> str:
        """The device that the model ran on. It is known once ``run`` has yielded."""

    def run(self, tasks: Iterator[Batch], seen: SeenContent | None) -> Generator[Done, None, None]:
        """Score the batches. Files whose content has been ``seen`` get no rows, and become their batch's ``copies``."""


@dataclass
class LocalExecutor:
    """Runs the model in this process. ``regions`` is the number of regions in a stored patch code, or 0 for none."""

    folder: Path
    model: "Model"
    regions: int
    reading: LoaderOptions

    @property
    def device(self) -> str:
        return self.model.device

    def run(self, tasks: Iterator[Batch], seen: SeenContent | None) -> Generator[Done, None, None]:
        """Score the batches, and leave a mark in the index's folder while doing so.

        If the last run died, a file that it had not committed may have crashed the GPU's decoder. Those files come
        first in this run, so they are decoded in worker processes, where a crash fails only one photo. Its
        copies were not committed either, and could push that file further back, so on a GPU this run scores copies too.
        """
        with marked_as_scoring(self.folder) as died:
            suspects = 2 * compaction.SEGMENT_ROWS + max(READ_AHEAD, 6 * (self.reading.batch_size or 0))
            yield from self.score(tasks, suspects if died else 0, None if died and self.device != "cpu" else seen)

    def score(self, tasks: Iterable[Batch], suspects: int, seen: SeenContent | None) -> Generator[Done, None, None]:
        """Yield each scored batch with its rows. The first ``suspects`` photos are not given to the GPU's decoder."""
        model = self.model
        reading = self.reading._replace(progress=False, cpu_only_count=suspects, find_copies=seen.add if seen else None)
        regions = self.regions or (REGIONS if model.layer and model.layer.needs_codes else 0)
        batches = model.untaught.score_batches(tasks, reading, analyzers=ANALYZERS, regions=regions, best=KEPT_SCORES)
        with closing(batches):
            for batch in batches:
                yield Done(batch, [*self._photo_rows(batch), *failure_rows(batch)])

    def _photo_rows(self, batch: Batch) -> list[Rows]:
        """Return the rows of the batch's photos, as a list of one or none."""
        if not len(batch):
            return []
        rows = rows_of(batch) | tags_of(Ranked.of(batch.columns), self.model.untaught.thresholds)
        rows |= taught_tags(rows, self.model)
        return [rows if self.regions else rows.without("code")]
