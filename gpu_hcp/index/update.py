"""Brings an index up to date: makes a plan, carries it out, and commits. A dry run only counts the plan."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from gpu_hcp.core.files import StrPath
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.store import ABSENT
from gpu_hcp.index.answer_tracking import AnswerTracker
from gpu_hcp.index.answers import with_examples_of
from gpu_hcp.index.batches import TASK_COLUMNS, BatchSpool, Previous, keeps_old_row, replaced_rows
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.copies import Originals, SeenContent
from gpu_hcp.index.executor import Executor
from gpu_hcp.index.kept_rows import Kept, kept_rows
from gpu_hcp.index.legacy.migration import migrate
from gpu_hcp.index.manifest import FORMAT_VERSION, Kind, Manifest, SegmentEntry
from gpu_hcp.index.plan import Action, Plan, Step, UpdateOptions
from gpu_hcp.index.pruning import Pruning
from gpu_hcp.index.refreshing import backfill, compare_pictures, outdated_rows
from gpu_hcp.index.relocation import Relocation
from gpu_hcp.index.remembering import options_to_remember
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Change, Writer
from gpu_hcp.model.model import Model
from gpu_hcp.readers import Batch, Failure, Finder, Problem
from gpu_hcp.readers.batch import Rebatcher
from gpu_hcp.readers.describing import UNREAD

_SPOOL_BYTES_IN_MEMORY = 1 << 24
_COPIED_AT_ONCE = 2048


@dataclass
class Update:
    """The counts and messages of one run of ``index``.

    ``found = indexed + unchanged + moved + failed``. ``failures`` lists only those that no earlier run has reported.
    """

    found: int = 0
    indexed: int = 0
    metadata_only: int = 0
    """How many of the ``indexed`` photos still had the same picture, so that their tags were kept."""
    copies: int = 0
    """How many of the ``indexed`` photos had the same bytes as another, so that they were given its tags."""
    unchanged: int = 0
    backfilled: int = 0
    """The number of existing rows whose missing or outdated analyzer columns were filled in."""
    moved: int = 0
    failed: int = 0
    new_failed: int = 0
    missing: int = 0
    removed: int = 0
    ignored: int = 0
    seconds: float = 0.0
    device: str = "cpu"
    generation: int = 0
    dry_run: bool = False
    removed_by_folder: dict[str, int] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    found_any: bool = False
    """Whether the inputs held any photo, even if all belong to other parts of a job array."""

    def counts(self) -> dict[str, Any]:
        """Return the fields that a summary shows: all but the lists and ``found_any``."""
        return {
            name: value for name, value in vars(self).items() if not isinstance(value, list) and name != "found_any"
        }


class Updater:
    """One run of ``index``. ``relocate`` is the old and the new folder of ``--relocate``, if that was given."""

    def __init__(
        self, snapshot: Snapshot, finder: Finder, choices: UpdateOptions, relocate: Sequence[StrPath] | None = None
    ) -> None:
        self._snapshot, self._finder, self._options, self._relocate = snapshot, finder, choices, relocate
        self._started, self._result = time.monotonic(), Update()
        self._unread_sidecars: list[str] = []

    def preview(self) -> Update:
        """Return what ``run`` would do, with nothing written and nothing decoded."""
        self._result.dry_run, self._result.generation = True, self._snapshot.manifest.public_generation
        with SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY) as spool:
            moved = Relocation(self._snapshot, *self._relocate).moved if self._relocate else _in_place
            plan = Plan(self._snapshot, self._finder, self._options, spool, moved)
            if self._snapshot.manifest.model.name:
                self._snapshot.check_mirrored()
            self._result.warnings += self._snapshot.problems()
            with progress_bar("comparing", plan.step_count, self._options.progress and plan.step_count > 0) as bar:
                for action, batch in plan.steps():
                    if action is Action.KEEP_ROW:
                        for kept in kept_rows(batch, self._snapshot):
                            self._count_kept(kept)
                    else:
                        self._count_read(batch.with_failures(_certain_failures(batch)))
                    bar.update(len(batch))
            self._result.backfilled = len(outdated_rows(self._snapshot))
            return self._finished(plan, plan.pruning())

    def run(self, model: Callable[[], Model], executor: Callable[[int], Executor]) -> Update:
        """Carry out the update, and return what was done. The caller holds the lock.

        ``model`` returns the index's model, and is not called if there is nothing to do. ``executor`` takes the number
        of files that need work, and returns the executor for them.
        """
        snapshot, result, self._model = self._snapshot, self._result, model
        snapshot.check_mirrored()
        if snapshot.fault:
            result.warnings.append(f"{snapshot.fault}; it has been restored")
        if snapshot.manifest.format_version < FORMAT_VERSION:
            snapshot = migrate(self._snapshot, self._options.progress)
            result.warnings += _loss_warnings(self._snapshot)
        if self._relocate:
            snapshot = Relocation(snapshot, *self._relocate).commit()
        self._snapshot = snapshot
        with SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY) as spool:
            plan = Plan(snapshot, self._finder, self._options, spool, _in_place)
            result.warnings += _loss_warnings(snapshot)
            answers = with_examples_of(model(), snapshot.answers) if plan.step_count else []
            tracker = AnswerTracker(answers, snapshot)
            self._writer = writer = Writer(snapshot, tracker)
            # This reads the snapshot's files, which the first commit may delete.
            seen = SeenContent(snapshot, plan.step_count) if plan.step_count else None
            with writer.committing():
                writer.remember(options_to_remember(snapshot, self._finder))
                writer.change(Change(removed=plan.dropped))
                with progress_bar("indexing", plan.step_count, self._options.progress and plan.step_count > 0) as bar:
                    self._bar = bar
                    with closing(plan.steps()) as steps:
                        self._score(self._new_content(steps), partial(executor, plan.step_count), seen)
                pruning = plan.pruning()
                writer.change(Change(removed=np.append(np.array(pruning.numbers, int), pruning.failures)))
        writer.compact()
        result.generation = self._backfill(writer.manifest).public_generation
        result.warnings += tracker.warnings()
        return self._finished(plan, pruning)

    def _new_content(self, steps: Iterator[Step]) -> Iterator[Batch]:
        """Carry out the steps that need no backbone, and yield the files that do need it."""
        for action, batch in steps:
            if action is Action.KEEP_ROW:
                self._keep_rows(batch)
            elif action is Action.COMPARE:
                yield from self._edited_pictures(batch)
            else:
                yield batch

    def _edited_pictures(self, edited: Batch) -> Iterator[Batch]:
        """Record the files of which only the metadata has changed, and yield the others."""
        compared = list(compare_pictures(edited, self._snapshot, self._model().record, self._options.workers))
        for change, changed in compared:
            self._writer.change(change)
            self._result.indexed += len(change.removed)
            self._result.metadata_only += len(change.removed)
            self._bar.update(len(change.removed))
            if len(changed):
                yield changed

    def _keep_rows(self, batch: Batch) -> None:
        """Give files that were only touched or moved, or whose sidecars have changed, the rows that they had."""
        for kept in kept_rows(batch, self._snapshot):
            self._writer.change(kept.change)
            self._count_kept(kept)
        self._note_unread_sidecars(batch)
        self._bar.update(len(batch))

    def _score(self, batches: Iterator[Batch], make_executor: Callable[[], Executor], seen: SeenContent | None) -> None:
        """Give the batches' files their rows. Those whose content has been ``seen`` get a copy of an existing row."""
        first = next(batches, None)
        if first is None:
            return  # Before the model is loaded.
        executor = make_executor()
        with SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY) as file:
            copies = BatchSpool(file)
            self._score_distinct(chain([first], batches), executor, seen, copies)
            unmatched = self._copy_rows(copies)
            if (first := next(unmatched, None)) is None:
                return
            with closing(executor.run(chain([first], unmatched), None)) as finished:
                for batch, new in finished:
                    self._add_rows(batch, new)

    def _score_distinct(
        self, batches: Iterator[Batch], executor: Executor, seen: SeenContent | None, copies: BatchSpool
    ) -> None:
        """Run the batches through the executor, hand its rows to the writer, and add what it skips to ``copies``."""
        with closing(executor.run(batches, seen)) as finished:
            for number, (batch, new) in enumerate(finished):
                self._add_rows(batch, new)
                if batch.copies:
                    copies.add(batch.copies)
                if not number:
                    self._result.device = executor.device
                    self._bar.set_description(f"indexing on {executor.device}")
                self._bar.update(batch.input_count)

    def _copy_rows(self, copies: BatchSpool) -> Iterator[Batch]:
        """Give the copies the rows of their originals, and yield those whose original has no intact row."""
        if not copies:
            return
        self._writer.commit()
        originals, rebatcher = Originals(self._snapshot.folder), Rebatcher(copies)
        while len(batch := rebatcher.take(_COPIED_AT_ONCE)):
            new, found = originals.rows_for(batch)
            self._add_rows(batch[found], new)
            self._result.copies += int(found.sum())
            if not found.all():
                yield Batch(batch.sources, {name: batch.columns[name] for name in TASK_COLUMNS})[~found]

    def _add_rows(self, batch: Batch, new: Sequence[Rows | SegmentEntry]) -> None:
        self._writer.change(Change(new, replaced_rows(batch)))
        self._count_read(batch)
        self._note_unread_sidecars(batch)

    def _backfill(self, manifest: Manifest) -> Manifest:
        """Fill in the analyzers' columns that committed rows lack, and return the last manifest."""
        snapshot = Snapshot(self._snapshot.folder, manifest)
        if not len(numbers := outdated_rows(snapshot)):
            return manifest
        writer = Writer(snapshot, AnswerTracker(with_examples_of(self._model(), snapshot.answers), snapshot))
        with writer.committing(), progress_bar("filling in columns", len(numbers), self._options.progress) as bar:
            for change in backfill(numbers, snapshot, self._model().record, self._options.workers):
                writer.change(change)
                self._result.backfilled += len(change.removed)
                bar.update(len(change.removed))
        writer.compact()
        return writer.manifest

    def _count_read(self, batch: Batch) -> None:
        """Count a batch of files that were read, and record its new failures."""
        self._result.indexed += len(batch)
        if not (failed := batch.failed):
            return
        self._result.failed += len(failed)
        for source, problem, previous, row_stays in zip(
            failed.sources, failed.problem, failed.previous, keeps_old_row(failed), strict=True
        ):
            if previous == Previous.SAME_FAILURE or (previous == Previous.TRANSIENT_FAILURE and problem.transient):
                continue  # An earlier run has reported it.
            advice = ". Its row stays, and the next run tries again" if row_stays else ""
            self._result.failures.append(Failure(source.location, problem.reason + advice))

    def _count_kept(self, kept: Kept) -> None:
        result = self._result
        result.unchanged, result.moved = result.unchanged + kept.unchanged, result.moved + kept.moved
        result.indexed += kept.metadata_only
        result.metadata_only += kept.metadata_only

    def _note_unread_sidecars(self, batch: Batch) -> None:
        if "sidecar_stamp" in batch.columns:
            self._unread_sidecars += batch.sources.where(batch.sidecar_stamp == UNREAD).names()

    def _finished(self, plan: Plan, pruning: Pruning) -> Update:
        """Complete the result with the plan's counts and the warnings about rows that were kept or dropped."""
        result = self._result
        result.found, result.missing, result.ignored = plan.found, plan.missing, self._finder.ignored
        result.found_any = self._finder.found_any
        result.unchanged, result.failed = result.unchanged + plan.unchanged, result.failed + plan.known_failed
        result.new_failed, result.removed = len(result.failures), len(pruning.numbers)
        result.removed_by_folder = dict(sorted(pruning.removed.items()))
        result.seconds = round(time.monotonic() - self._started, 3)
        result.warnings += self._finder.warnings()
        if unread := self._unread_sidecars:
            result.warnings.append(
                f"photos whose sidecars cannot be read: {len(unread)}, such as {unread[0]}. "
                "They have their own dates and keywords, and the next run tries again"
            )
        if plan.beyond_repair:
            result.warnings.append(
                f"damaged rows that are dropped, as their photos are not there: {plan.beyond_repair}"
            )
        for folder, count in sorted(pruning.spared.items()):
            result.warnings.append(
                f"{folder} is empty, as if its drive were not mounted, so the rows under it stay: {count}. "
                "If those photos are really gone, remove it"
            )
        if self._options.prune and not self._options.prune_excluded and (excluded := plan.excluded):
            result.warnings.append(
                f"rows that --exclude matches, and that stay: {excluded}. --prune-excluded removes them"
            )
        if kept := result.missing - (result.removed - pruning.excluded):
            advice = "" if self._options.prune else "; --prune removes them"
            result.warnings.append(f"photos that are no longer there: {kept}. Their rows are kept{advice}")
        return result


def _in_place(rows: Rows) -> Rows:
    return rows


def _certain_failures(batch: Batch) -> dict[int, Problem]:
    """Return the failures that are certain with nothing decoded, by their positions."""
    problems, failed_before, sizes = {}, batch.previous == Previous.SAME_FAILURE, batch.stamp[:, 0]
    for row in np.flatnonzero(failed_before | (sizes <= 0)).tolist():
        reason = batch.sources[row].error or {ABSENT.size: "no such file", 0: "the file is empty"}.get(int(sizes[row]))
        if reason := "it failed before" if failed_before[row] else reason:
            problems[row] = Problem(reason)
    return problems


def _loss_warnings(snapshot: Snapshot) -> Iterator[str]:
    """Yield a warning for each damaged file, with the number of rows that have to be rebuilt."""
    for segment in snapshot.segments:
        lost = int((segment.lost & segment.entry.alive()).sum()) if segment.is_damaged else 0
        roots = ", ".join(root or "add_signatures" for root in segment.entry.roots)
        for fault in segment.faults():
            if lost and segment.entry.kind is not Kind.REMOVALS:
                yield (
                    f"{fault}. Rows to rebuild from their photos: {lost}. They came from {roots}; "
                    "if this run did not include all of that, index the rest again"
                )
            else:
                yield f"{fault}. No photo's row was in it"
