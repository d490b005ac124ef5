"""Lists the rows for an export: those that pass a query's filters, their changes since a generation, or a sample."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.changes import changes_since
from gpu_hcp.search.filtering import Folders, select
from gpu_hcp.search.query import Query
from gpu_hcp.search.sampling import sample_rows

ADDED, UPDATED, REMOVED = "added", "updated", "removed"


class Block(NamedTuple):
    """Some rows of a listing, and how each has changed, or None if changes were not asked for."""

    rows: Rows
    """Removed rows have only their path columns."""
    changes: Sequence[str | None]


class Listing:
    """An iterable of blocks of rows, with any removals first.

    The rows are chosen when it is created, so it raises its errors about the query and the generation before any row is
    yielded.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        catalogue: Catalogue,
        model: Model,
        query: Query,
        since: int | None,
        names: list[str],
        sample: int | None,
    ) -> None:
        """List the columns ``names`` of the rows that pass ``query`` and, with ``since``, changed after it.

        With ``sample``, only that many of them are listed. Removals are all listed, and do not count.
        """
        if sample is not None and (not isinstance(sample, Integral) or isinstance(sample, bool) or sample < 1):
            raise UsageError(f"sample must be a whole number of 1 or more, not {sample!r}")
        self._catalogue, self._names, self._updated = catalogue, names, None
        self._removed: list[Rows] = []
        if since is None:
            self._chosen = _sampled(catalogue, select(query, catalogue, model).allowed, sample)
            return
        added, self._updated, removed = changes_since(since, snapshot, catalogue)
        in_folders = select(Query(under=query.under), catalogue, model, added | self._updated).allowed
        self._chosen = select(query, catalogue, model, in_folders).allowed
        if query.under:
            removed = [rows[held] for rows in removed if (held := Folders(query.under).hold(rows)).any()]
        # A row's earlier values are not stored, so an updated row that fails the filters is listed as removed,
        # whether or not it passed them before.
        dropped = catalogue.scan(PLACE, self._updated & in_folders & ~self._chosen)
        self._removed = [*removed, *(rows.copy() for _, rows in dropped)]
        self._chosen = _sampled(catalogue, self._chosen, sample)
        for segment, rows, _ in catalogue.snapshot.by_segment(np.flatnonzero(self._chosen)):
            segment.intact_rows(names, rows)
        if problems := snapshot.row_problems():
            raise StorageError(f"cannot tell all that has changed: {problems[0]}")

    def __iter__(self) -> Iterator[Block]:
        for rows in self._removed:
            yield Block(rows, [REMOVED] * len(rows))
        for numbers, rows in self._catalogue.scan(self._names, self._chosen):
            if self._updated is None:
                yield Block(rows, [None] * len(rows))
            else:
                yield Block(rows, np.array([ADDED, UPDATED], object).take(self._updated[numbers]).tolist())


def _sampled(catalogue: Catalogue, allowed: np.ndarray, sample: int | None) -> np.ndarray:
    return allowed if sample is None else sample_rows(catalogue, allowed, int(sample))
