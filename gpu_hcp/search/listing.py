"""Lists the rows for an export: all that pass a query's filters, or only those that changed since a generation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.changes import changes_since
from gpu_hcp.search.filtering import Folders, select
from gpu_hcp.search.query import Query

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
        """List the columns ``names`` of the rows that pass ``query`` and, with ``since``, changed after it."""
        self._catalogue, self._names, self._updated = catalogue, names, None
        self._removed: list[Rows] = []
        if since is None:
            self._chosen = select(query, catalogue, model).allowed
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
