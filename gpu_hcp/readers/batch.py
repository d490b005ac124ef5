"""The batch: the one container that takes photos from the reader, through the model, to the index's writer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, rows_where
from gpu_hcp.decode.pixels import Size
from gpu_hcp.readers.sources import Run, Source, Sources, size_of

Columns = dict[str, Array]
"""Arrays or tensors by name, each with one row for each photo."""


class Failure(NamedTuple):
    """A photo that could not be read, as it is reported to the user."""

    image: str
    reason: str


class Problem(NamedTuple):
    """Why a photo could not be read."""

    reason: str
    transient: bool = False
    """Whether another try may succeed, as after an I/O error."""


class Photo(NamedTuple):
    """One item of a batch, for callers that handle photos one by one."""

    source: Source
    error: str | None = None
    size: Size = (0, 0)
    orientation: int = 1


@dataclass(frozen=True, eq=False)
class Batch:
    """Photos, keyed by their sources, with named columns. Row ``i`` of every column belongs to ``sources[i]``.

    Each stage adds columns and passes on those that it was given, so nothing has to be matched up by position later.
    A column is read as an attribute, such as ``batch.pixels``. docs/architecture.md lists the columns of each stage.

    A photo that cannot be read moves to ``failed``, with the columns that it had until then and two more: its
    ``problem``, and its ``input_position`` among all photos that the batch started with. One whose content needs no
    scoring moves to ``copies``, with its ``input_position`` and without its pixels.
    """

    sources: Sources
    columns: Columns = field(default_factory=dict)
    failed: "Batch | None" = None
    copies: "Batch | None" = None

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """Concatenate one or more batches that have the same NumPy columns and no failures."""
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(Sources(run for part in parts for run in part.sources.runs), columns)

    def __len__(self) -> int:
        return len(self.sources)

    def __getattr__(self, name: str) -> Array:
        try:
            return vars(self)["columns"][name]
        except KeyError:
            raise AttributeError(f"the batch has no column {name!r}") from None

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        """Select photos by a slice or a boolean mask. The failures and copies are left behind."""
        if isinstance(rows, slice):
            sources = self.sources.cut(*rows.indices(len(self))[:2])
            return Batch(sources, {name: column[rows] for name, column in self.columns.items()})
        return Batch(
            self.sources.where(rows), {name: rows_where(column, rows) for name, column in self.columns.items()}
        )

    def with_columns(self, columns: Mapping[str, Array]) -> "Batch":
        return replace(self, columns={**self.columns, **columns})

    def without(self, *names: str) -> "Batch":
        return replace(self, columns={name: column for name, column in self.columns.items() if name not in names})

    def with_failures(self, problems: Mapping[int, Problem]) -> "Batch":
        """Move the photos at those positions to ``failed``."""
        if not problems:
            return self
        positions, has_failed = np.array(sorted(problems)), np.zeros(len(self), bool)
        has_failed[positions] = True
        causes = np.fromiter(map(problems.__getitem__, positions.tolist()), object)
        failed = self[has_failed].with_columns({"problem": causes, "input_position": positions})
        return replace(self[~has_failed], failed=failed)

    def with_copies(self, is_copy: np.ndarray) -> "Batch":
        """Move the photos that the mask marks to ``copies``."""
        if not is_copy.any():
            return self
        copies = self.without("pixels", "windows").with_columns({"input_position": np.flatnonzero(self.succeeded)})[
            is_copy
        ]
        return replace(self[~is_copy], failed=self.failed, copies=copies)

    @property
    def input_count(self) -> int:
        """The number of photos, including the failures and the copies."""
        return len(self) + len(self.failed or ()) + len(self.copies or ())

    @property
    def succeeded(self) -> np.ndarray:
        """bool [input_count]: which of the photos that the batch started with have not failed."""
        mask = np.ones(self.input_count, bool)
        mask[list(self.problems)] = False
        return mask

    @property
    def problems(self) -> dict[int, Problem]:
        """The failures' problems, by their input positions."""
        return dict(zip(self.failed.input_position.tolist(), self.failed.problem, strict=True)) if self.failed else {}

    def failures(self) -> list[Failure]:
        if not self.failed:
            return []
        return list(map(Failure, self.failed.sources.names(), (problem.reason for problem in self.failed.problem)))

    def photos(self) -> Iterator[Photo]:
        """Yield every photo of a decoded batch in input order, including those that failed."""
        decoded = zip(self.sources, self.dimensions.tolist(), self.orientation.tolist(), strict=True)
        problems, failed = self.problems, iter(self.failed.sources if self.failed else ())
        for position in range(self.input_count):
            if position in problems:
                yield Photo(next(failed), problems[position].reason)
            else:
                source, (width, height), orientation = next(decoded)
                yield Photo(source, None, (width, height), orientation)


class Rebatcher:
    """Regroups a stream of runs or batches into batches of a given size, and reads no further ahead than needed."""

    def __init__(self, stream: Iterable[Run | Batch]) -> None:
        self._stream = iter(stream)
        self._open: Run | Batch | None = None
        self._used = 0

    def take(self, count: int, each_source: Callable[[Source, int], Source] | None = None) -> Batch:
        """Return the next ``count`` photos, or as many as are left.

        ``each_source`` is called with every run that is a single ``Source``, and its position in the batch, before the
        stream advances. Its result replaces that source.
        """
        runs: list[Run] = []
        given, taken = [], 0
        for part in self.parts(count):
            if isinstance(part, Batch):
                given.append(part)
            for run in part.sources.runs if isinstance(part, Batch) else [part]:
                runs.append(each_source(run, taken) if each_source and isinstance(run, Source) else run)
                taken += size_of(run)
        return Batch(Sources(runs), Batch.joined(given).columns if given else {})

    def parts(self, count: int) -> Iterator[Run | Batch]:
        """Yield runs or batches that hold the next ``count`` photos, and split the last one if necessary."""
        while count:
            if self._open is None:
                self._open, self._used = next(self._stream, None), 0
            if (part := self._open) is None:
                return
            start, self._used = self._used, min(self._used + count, size_of(part))
            count -= self._used - start
            if self._used == size_of(part):
                self._open = None
            if start < self._used:
                yield part if isinstance(part, Source) else part[start : self._used]
