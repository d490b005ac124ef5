"""Migrates an index to the current format, in one commit and with no photo read. The caller holds the lock."""

from dataclasses import replace

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.segment import write_segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import discard, publish


def up_to_date(snapshot: Snapshot, progress: bool) -> Snapshot:
    """Migrate an index of format 1 before a change other than an update.

    Raise StorageError if it is damaged, because only an update can rebuild rows.
    """
    if snapshot.manifest.format_version > 1:  # Format 2 differs only in its manifest, which any commit replaces.
        return snapshot
    snapshot.check()
    if problems := snapshot.problems():
        raise StorageError(problems[0])
    return migrate(snapshot, progress)


def migrate(snapshot: Snapshot, progress: bool) -> Snapshot:
    """Commit the index in the current format, and return the new snapshot.

    The rows of a damaged shard are left out. Afterwards the old ``snapshot`` reports them as lost.
    """
    folder, old, entries = snapshot.folder, snapshot.manifest, []
    if old.format_version > 1:
        return Snapshot(folder, publish(folder, old, old))
    size = len(snapshot.model_bytes())
    with progress_bar("upgrading the index", sum(entry.live for entry in old.segments), progress, "row") as bar:
        for segment in snapshot.segments:
            if len(rows := segment.intact_rows(None)):
                entry = write_segment(folder, Rows.joined([segment.read(None, rows)]), old)
                entries.append(replace(entry, generation=old.generation))
            bar.update(segment.entry.live)
    oldest = old.generation + 1 if len(snapshot.lost()) else old.generation
    new = replace(old, model=old.model._replace(size=size), segments=tuple(entries), oldest_generation=oldest)
    new = publish(folder, old, new)
    discard(folder, old, new)
    return Snapshot(folder, new)
