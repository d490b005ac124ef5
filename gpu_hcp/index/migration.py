"""Brings an index of an earlier format to today's, in one commit and with no photo read. Its caller holds the lock."""

from dataclasses import replace

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.segment import write_segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import discard, publish


def up_to_date(snapshot: Snapshot, progress: bool) -> Snapshot:
    """For changes other than an update, which alone can rebuild what is damaged."""
    if snapshot.manifest.format_version > 1:  # Format 2 differs only in its manifest, which any commit replaces.
        return snapshot
    snapshot.check()
    if problems := snapshot.problems():
        raise StorageError(problems[0])
    return migrate(snapshot, progress)


def migrate(snapshot: Snapshot, progress: bool) -> Snapshot:
    """A damaged shard's rows are left behind, and ``snapshot`` knows of them afterwards."""
    folder, old, entries = snapshot.folder, snapshot.manifest, []
    if old.format_version > 1:
        return Snapshot(folder, publish(folder, old, old))
    size = len(snapshot.model_bytes())
    with progress_bar("upgrading the index", sum(entry.live for entry in old.segments), progress, "row") as bar:
        for segment in snapshot.segments:
            if len(rows := segment.sound(None)):
                entry = write_segment(folder, Rows.joined([segment.read(None, rows)]), old)
                entries.append(replace(entry, generation=old.generation))
            bar.update(segment.entry.live)
    oldest = old.generation + 1 if len(snapshot.lost()) else old.generation
    new = replace(old, model=old.model._replace(size=size), segments=tuple(entries), oldest_generation=oldest)
    new = publish(folder, old, new)
    discard(folder, old, new)
    return Snapshot(folder, new)
