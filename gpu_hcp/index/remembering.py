"""Decides which options for videos and tables an index remembers after a scan."""

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.store import Store
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.readers import Finder
from gpu_hcp.readers.containers import SEPARATOR, split_member_path
from gpu_hcp.readers.parquet import is_table
from gpu_hcp.readers.reader import ContainerOptions


def options_to_remember(snapshot: Snapshot, finder: Finder) -> ContainerOptions:
    """Return the finder's options, without new columns unless a table had them, as they may be mistyped.

    Raise UsageError if a new column would change the names or the images of rows that this run does not cover.
    """
    given = finder.listings.options
    without_new_columns = snapshot.manifest.containers._replace(videos=given.videos)
    if given == without_new_columns or not finder.tables_read:
        return without_new_columns
    store, before = Store(), snapshot.listings
    covered = set(map(store.real, finder.tables_read))
    for table in sorted(table for table in _tables_in(snapshot) if store.real(table) not in covered):
        old, new = before.contents_of(table), before._replace(options=given).contents_of(table)
        if old.names != new.names or (old.members.places != new.members.places).any():
            raise UsageError(
                f"an index reads all its tables by the same columns, and those given would change the rows of {table}. "
                "Name that table too, or make another index"
            )
    return given


def _tables_in(snapshot: Snapshot) -> set[str]:
    tables: set[str] = set()
    for _, rows in snapshot.scan(PLACE, Kind.PHOTOS):
        if SEPARATOR.encode() in rows.path.values.tobytes():
            tables.update(parts[0] for parts in map(split_member_path, rows.images()) if parts)
    return set(filter(is_table, tables))
