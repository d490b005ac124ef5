"""Collects changes to an index and commits them. The caller holds the index's lock."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.index import compaction
from gpu_hcp.index.answer_tracking import AnswerTracker
from gpu_hcp.index.answers import Answer, serialise_answers
from gpu_hcp.index.columns import NO_ROWS, PLACE, Rows
from gpu_hcp.index.folder import restore_mirrored, store_answers, sweep
from gpu_hcp.index.locks import has_readers
from gpu_hcp.index.manifest import (
    COPY_NAME,
    COPY_SUFFIX,
    FORMAT_VERSION,
    DamagedManifestError,
    Kind,
    Manifest,
    SegmentEntry,
    read_manifest,
    write_manifest,
)
from gpu_hcp.index.segment import write_segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.readers.reader import ContainerOptions

COMMIT_SECONDS = 20.0
"""The time after which waiting changes are committed, even if they do not fill a segment."""
OWN_SEGMENTS = 64
"""A run merges its own small segments whenever it has this many."""


class Change(NamedTuple):
    """Rows to add and to remove in the same commit. Row numbers are those of the writer's first snapshot."""

    new: Sequence[Rows | SegmentEntry] = ()
    """New rows, or segments that are written already."""
    removed: np.ndarray = NO_ROWS
    restated: np.ndarray = NO_ROWS
    """Old rows that reappear among the new ones at the same path. They are dropped with no record of a removal."""


def ready_to_write(snapshot: Snapshot) -> list[str]:
    """Make both manifests those of ``snapshot``, restore the files that are kept twice, and delete all others.

    Returns a message for each model or file of answers that had to be restored.
    """
    folder, manifest, copy = snapshot.folder, snapshot.manifest, None
    with suppress(DamagedManifestError):
        copy = read_manifest(folder, COPY_NAME)
    faults = {path: fault for file in manifest.mirrored_files for path, fault in restore_mirrored(folder, file).items()}
    if manifest.format_version > 1 and (snapshot.fault or copy != manifest):
        write_manifest(folder, manifest)
    sweep(folder, keep=manifest.file_names)
    if manifest.format_version < 3:  # Those formats kept no copy.
        faults.pop(folder / (manifest.model.name + COPY_SUFFIX), None)
    return [f"{path} was {fault}; it has been restored, and nothing is lost" for path, fault in faults.items()]


def publish(folder: Path, old: Manifest, new: Manifest) -> Manifest:
    """Commit ``new`` as the generation after ``old``, and return it with that generation."""
    new = replace(new, generation=old.generation + 1, format_version=FORMAT_VERSION)
    write_manifest(folder, new)
    return new


def discard(folder: Path, old: Manifest, new: Manifest) -> None:
    """Delete the files that a commit has replaced. If anybody is reading, they stay until the next writer starts."""
    if (replaced := old.file_names - new.file_names) and not has_readers(folder):
        for name in replaced:
            with suppress(OSError):
                (folder / name).unlink()


def with_answers(folder: Path, manifest: Manifest, answers: Sequence[Answer]) -> Manifest:
    """Write a new file of answers, and return the manifest that names it."""
    return replace(manifest, answers=store_answers(folder, serialise_answers(answers)))


Finish = Callable[[Snapshot], Manifest]
"""Takes a snapshot of rows that are written but not committed, and returns the manifest to commit."""


def commit(folder: Path, old: Manifest, new: Manifest, finish: Finish | None = None) -> None:
    """Publish ``new``, or the manifest that ``finish`` makes of it, and delete the files that are no longer named."""
    last = publish(folder, old, finish(Snapshot(folder, new)) if finish else new)
    discard(folder, old, last)
    discard(folder, new, last)


def removals_of(snapshot: Snapshot, numbers: np.ndarray, generation: int) -> Iterator[Rows | None]:
    """Yield rows that record the removal of those photos in ``generation``, a segment at a time.

    None is yielded where history is lost: for damaged paths, and for removal records that are themselves removed.
    Failures leave no record.
    """
    names = *PLACE, "generation"
    for segment, rows, _ in snapshot.by_segment(numbers):
        if segment.entry.kind is Kind.FAILURES:
            continue
        if segment.entry.kind is Kind.REMOVALS or len(segment.intact_rows(names, rows)) < len(rows):
            yield None
        else:
            yield segment.read(names, rows).copy() | Rows({"removed": np.full(len(rows), generation, np.uint32)})


class Writer:
    """Buffers changes, and commits them on a background thread.

    A new row and the removal of the rows that it replaces are always in the same commit.
    """

    def __init__(self, snapshot: Snapshot, tracker: AnswerTracker | None = None) -> None:
        """Start from ``snapshot``. A ``tracker`` moves answers to the new rows, in the commit that adds those."""
        self._tracker = tracker
        self._first, self._folder, self.manifest = snapshot, snapshot.folder, snapshot.manifest
        self._inherited = {entry.name for entry in snapshot.manifest.segments}
        self._changes: list[Change] = []
        self._waiting_rows, self._last_commit = 0, time.monotonic()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="gpu-hcp-commit")
        self._commit: Future[None] | None = None

    def change(self, change: Change) -> None:
        """Add a change, and start a commit if one is due.

        The commit runs in the background, so that a GPU does not wait for the disk. A later call raises its error.
        """
        if change.new or len(change.removed):
            self._changes.append(change)
        self._waiting_rows += sum(
            compaction.SEGMENT_ROWS if isinstance(part, SegmentEntry) else len(part) for part in change.new
        )
        due = self._waiting_rows >= compaction.SEGMENT_ROWS or time.monotonic() - self._last_commit >= COMMIT_SECONDS
        if due or (self._commit and self._commit.done()):
            self._wait()
        if due:
            own_segments = [entry for entry in self.manifest.segments if entry.name not in self._inherited]
            if sum(map(compaction.is_small, own_segments)) >= OWN_SEGMENTS:
                self._compact(own_segments)
            self._waiting_rows, self._last_commit = 0, time.monotonic()
            self._commit = self._thread.submit(self._write, len(self._changes))

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Commit when the block ends. Whatever stops it, finished work is kept, and the first error is raised."""
        try:
            yield
            self.commit()
        except BaseException:
            with suppress(StorageError, KeyboardInterrupt):
                self._wait()
            with suppress(StorageError):
                self.commit()
            raise

    def commit(self) -> None:
        """Commit all waiting changes, and wait until that is done."""
        self._wait()
        self._waiting_rows, self._last_commit = 0, time.monotonic()
        self._commit = self._thread.submit(self._write, None)
        self._wait()

    def _wait(self) -> None:
        """Wait for the running commit, even if interrupted: the lock must not be released while the thread writes."""
        commit, interrupt = self._commit, None
        while commit and not commit.done():
            try:
                wait([commit])
            except KeyboardInterrupt as error:
                interrupt = error
        self._commit = None
        if interrupt:
            raise interrupt
        if commit:
            commit.result()

    def _write(self, count: int | None) -> None:
        """Commit the first ``count`` changes, or all if None. It runs on the commit thread, which gets no signals.

        The writer's own state is updated last. After an error, a second call therefore builds on the same old manifest,
        and its segments replace the first call's instead of adding to them.
        """
        if not (changes := self._changes[:count]):
            return
        old, generation = self.manifest, self.manifest.generation + 1
        removed = np.unique(np.concatenate([change.removed for change in changes]))
        gone = np.concatenate([removed, *(change.restated for change in changes)])
        dead = {segment.entry.name: rows for segment, rows, _ in self._first.by_segment(gone)}
        kept = (entry.without(dead[entry.name]) if entry.name in dead else entry for entry in old.segments)
        records = list(removals_of(self._first, removed, generation))
        new = [part for change in changes for part in change.new]
        added = write_rows(self._folder, [part for part in (*new, *records) if isinstance(part, Rows)], old)
        added += [part for part in new if isinstance(part, SegmentEntry)]
        segments = *(entry for entry in kept if entry.live), *(replace(part, generation=generation) for part in added)
        oldest = generation if None in records else old.oldest_generation
        manifest, answers = replace(old, segments=segments, oldest_generation=oldest), []
        if self._tracker:
            written = Snapshot(self._folder, replace(old, segments=tuple(added))).segments
            if (answers := self._tracker.followed(written, generation)) != self._tracker.answers:
                manifest = with_answers(self._folder, manifest, answers)
        self.manifest = publish(self._folder, old, manifest)
        if self._tracker:
            self._tracker.answers = answers
        del self._changes[: len(changes)]
        discard(self._folder, old, self.manifest)

    def remember(self, containers: ContainerOptions) -> None:
        """Commit the options with which containers are read, if they are new. Call it before any change."""
        if containers != self.manifest.containers:
            self._advance(replace(self.manifest, containers=containers))

    def compact(self) -> None:
        """Commit, compact the index and trim its history. Row numbers are no longer valid afterwards."""
        self.commit()
        self._compact(self.manifest.segments)
        if (trimmed := compaction.with_bounded_history(self.manifest)) != self.manifest:
            self._advance(trimmed)

    def _compact(self, entries: Sequence[SegmentEntry]) -> None:
        """Merge those of ``entries`` that need it, with one commit for each new segment."""
        damaged = {segment.entry.name for segment in self._first.segments if segment.is_damaged}
        snapshot = Snapshot(self._folder, replace(self.manifest, segments=tuple(entries)))
        for group in compaction.groups_to_merge(snapshot.segments, damaged):
            if merged := compaction.merged(self.manifest, group):
                self._advance(merged)

    def _advance(self, manifest: Manifest) -> None:
        """Commit a manifest, and delete the files that it replaces."""
        old, self.manifest = self.manifest, publish(self._folder, self.manifest, manifest)
        discard(self._folder, old, self.manifest)


def write_rows(folder: Path, parts: Sequence[Rows], manifest: Manifest) -> list[SegmentEntry]:
    """Write rows as new segments, and return their entries. Parts with the same columns share segments."""
    by_schema: dict[object, list[Rows]] = {}
    for rows in parts:
        by_schema.setdefault(rows.schema, []).append(rows)
    groups = (group for compatible in by_schema.values() for group in compaction.segment_sized_groups(compatible, len))
    return [write_segment(folder, Rows.joined(group, to_write=True), manifest) for group in groups]
