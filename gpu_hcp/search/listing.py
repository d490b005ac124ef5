"""The rows that an export gives: all that pass a query's filters, or only what has changed among them."""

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
    rows: Rows
    """Those that were removed have only their places."""
    changes: Sequence[str | None]


class Listing:
    """It is settled, or refused, before the first row is given. Removals come first."""

    def __init__(
        self, snapshot: Snapshot, catalogue: Catalogue, model: Model, query: Query, since: int | None, names: list[str]
    ) -> None:
        """``names`` are the columns that are wanted."""
        self._catalogue, self._names, self._updated = catalogue, names, None
        self._removed: list[Rows] = []
        if since is None:
            self._chosen = select(query, catalogue, model).allowed
            return
        added, self._updated, removed = changes_since(since, snapshot, catalogue)
        placed = select(Query(under=query.under), catalogue, model, added | self._updated).allowed
        self._chosen = select(query, catalogue, model, placed).allowed
        if query.under:
            removed = [rows[held] for rows in removed if (held := Folders(query.under).hold(rows)).any()]
        # What a row was before is not kept, so one that no longer passes is removed whether or not it once did.
        dropped = catalogue.scan(PLACE, self._updated & placed & ~self._chosen)
        self._removed = [*removed, *(rows.copy() for _, rows in dropped)]
        for segment, rows, _ in catalogue.snapshot.by_segment(np.flatnonzero(self._chosen)):
            segment.sound(names, rows)
        if problems := snapshot.row_problems():
            raise StorageError(f"cannot tell all that has changed: {problems[0]}")

    def __iter__(self) -> Iterator[Block]:
        for rows in self._removed:
            yield Block(rows, [REMOVED] * len(rows))
        for numbers, rows in self._catalogue.scan(self._names, self._chosen):
            if self._updated is None:
                yield Block(rows, [None] * len(rows))
            else:
                yield Block(rows, np.where(self._updated[numbers], UPDATED, ADDED).tolist())
