"""Brings an index up to date: makes a plan, carries it out, and commits. A dry run only counts the plan."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from gpu_hcp.core.files import StrPath
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.answer_tracking import AnswerTracker
from gpu_hcp.index.answers import with_examples_of
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.executor import Executor, spares
from gpu_hcp.index.known import UNKNOWN
from gpu_hcp.index.manifest import FORMAT_VERSION, Kind
from gpu_hcp.index.metadata_edits import compare_pictures
from gpu_hcp.index.migration import migrate
from gpu_hcp.index.plan import Carry, Choices, Edited, Plan, Step
from gpu_hcp.index.pruning import Pruning
from gpu_hcp.index.relocation import Relocation
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tasks import Had, Task, Tasks
from gpu_hcp.index.writer import Change, Writer
from gpu_hcp.io.images import Failure, Finder, Problem
from gpu_hcp.io.store import ABSENT
from gpu_hcp.model.model import Model

_SPOOL_BYTES_IN_MEMORY = 1 << 24
_CARRIED_AT_ONCE = 256


@dataclass
class Update:
    """What a run did. ``found = indexed + unchanged + moved + failed``; ``failures`` are the new ones."""

    found: int = 0
    indexed: int = 0
    metadata_only: int = 0
    """Of the ``indexed`` photos, those whose picture was the same, so that their tags were kept."""
    unchanged: int = 0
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
    met_any: bool = False
    """Whether there were photos, if only for other parts."""

    def counts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, list) and name != "met_any"}


class Updater:
    """One run. Its caller holds the lock for ``run``, whose ``executor`` is told how many files need work."""

    def __init__(
        self, snapshot: Snapshot, finder: Finder, choices: Choices, relocate: Sequence[StrPath] | None = None
    ) -> None:
        self._snapshot, self._finder, self._choices, self._relocate = snapshot, finder, choices, relocate
        self._started, self._result = time.monotonic(), Update()

    def preview(self) -> Update:
        self._result.dry_run, self._result.generation = True, self._snapshot.manifest.public_generation
        with SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY) as spool:
            moved = Relocation(self._snapshot, *self._relocate).moved if self._relocate else _in_place
            plan = Plan(self._snapshot, self._finder, self._choices, spool, moved)
            if self._snapshot.manifest.model.name:
                self._snapshot.check_mirrored()
            self._result.warnings += self._snapshot.problems()
            with progress_bar("comparing", plan.step_count, self._choices.progress and plan.step_count > 0) as bar:
                for step in plan.steps():
                    if isinstance(step, Carry):
                        self._count_carried(step)
                        bar.update()
                    else:
                        tasks = step.tasks if isinstance(step, Edited) else step
                        self._count(len(tasks), list(_foreseen(tasks)))
                        bar.update(len(tasks))
            return self._finished(plan, plan.pruning())

    def run(self, model: Callable[[], Model], executor: Callable[[int], Executor]) -> Update:
        """``model`` gives the index's own, which is not loaded if there is nothing to do."""
        snapshot, result, self._model = self._snapshot, self._result, model
        snapshot.check_mirrored()
        result.warnings += [f"{snapshot.fault}; it has been restored"] if snapshot.fault else []
        if snapshot.manifest.format_version < FORMAT_VERSION:
            snapshot = migrate(self._snapshot, self._choices.progress)
            result.warnings += _loss_warnings(self._snapshot)
        self._snapshot = snapshot = Relocation(snapshot, *self._relocate).commit() if self._relocate else snapshot
        with SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY) as spool:
            plan = Plan(snapshot, self._finder, self._choices, spool, _in_place)
            result.warnings += _loss_warnings(snapshot)
            answers = with_examples_of(model(), snapshot.answers) if plan.step_count else []
            tracker = AnswerTracker(answers, snapshot)
            self._writer = writer = Writer(snapshot, tracker)
            with writer.committing():
                writer.change(Change(removed=plan.dropped))
                with progress_bar("indexing", plan.step_count, self._choices.progress and plan.step_count > 0) as bar:
                    self._bar = bar
                    with closing(plan.steps()) as steps:
                        self._score(self._new_content(steps), plan.step_count, executor)
                pruning = plan.pruning()
                writer.change(Change(removed=np.append(np.array(pruning.numbers, int), pruning.failures)))
        writer.compact()
        for image, concepts in tracker.left_behind.items():
            about = ", ".join(map(repr, concepts))
            result.warnings.append(f"{image} is now another picture, so your answers about {about} do not apply to it")
        result.generation = writer.manifest.public_generation
        return self._finished(plan, pruning)

    def _new_content(self, steps: Iterator[Step]) -> Iterator[Tasks]:
        """Records touched and moved photos with the rows that they had, and yields the other steps."""
        carried: list[Carry] = []
        for step in steps:
            if isinstance(step, Tasks):
                yield step
                continue
            if isinstance(step, Edited):
                yield from self._edited_pictures(step.tasks)
                continue
            carried.append(step)
            if len(carried) == _CARRIED_AT_ONCE:
                self._carry_over(carried)
                carried = []
        self._carry_over(carried)

    def _edited_pictures(self, tasks: Tasks) -> Iterator[Tasks]:
        """Record the files of which only the metadata has changed, and yield the others."""
        compared = list(compare_pictures(tasks, self._snapshot, self._model().record, self._choices.workers))
        for rows, replaced, changed in compared:
            self._writer.change(Change(rows, replaced))
            self._result.indexed += len(replaced)
            self._result.metadata_only += len(replaced)
            self._bar.update(len(replaced))
            if len(changed):
                yield changed

    def _carry_over(self, carried: list[Carry]) -> None:
        for segment, rows, places in self._snapshot.by_segment(np.array([each.origin for each in carried], int)):
            own, stored = [carried[place] for place in places], segment.read(None, rows).copy()
            old, origins = np.array([(each.task.old, each.origin) for each in own]).T
            stayed, now = old == origins, Tasks.of(each.task for each in own).places()
            # Through another spelling of its root, a row that stays is a new one to whoever exports it.
            stayed &= np.equal(now.images(), stored.images()) & np.equal(now.path.lengths, stored.path.lengths)
            now.generation[stayed] = stored.generation[stayed]
            # Rows of earlier releases gain their picture hash here.
            hashes = np.frombuffer(b"".join(each.picture_hash for each in own), np.uint8).reshape(len(own), -1)
            now |= Rows({"picture_hash": hashes})
            gone = np.concatenate([old[~stayed & (old != UNKNOWN)], origins[~stayed]])
            self._writer.change(Change([stored | now], gone, origins[stayed]))
            for each in own:
                self._count_carried(each)
        self._bar.update(len(carried))

    def _score(self, tasks: Iterator[Tasks], total: int, make_executor: Callable[[int], Executor]) -> None:
        first = next(tasks, None)
        if first is None:
            return  # Before the model is loaded.
        executor = make_executor(total)
        with closing(executor.run(chain([first], tasks))) as finished:
            for number, done in enumerate(finished):
                self._writer.change(Change(done.new, done.replaced()))
                self._count(len(done.tasks), done.failed())
                if not number:
                    self._result.device = executor.device
                    self._bar.set_description(f"indexing on {executor.device}")
                self._bar.update(len(done.tasks))

    def _count(self, tasks: int, failed: list[tuple[Task, Problem]]) -> None:
        self._result.indexed += tasks - len(failed)
        self._result.failed += len(failed)
        for task, problem in failed:
            if task.had is not Had.SAME_FAILURE and not (task.had is Had.PASSING_FAILURE and problem.passing):
                kept = ". Its row stays, and the next run tries again" * spares(problem, task)
                self._result.failures.append(Failure(task.source.location, problem.reason + kept))

    def _count_carried(self, carry: Carry) -> None:
        self._result.unchanged += carry.origin == carry.task.old
        self._result.moved += carry.origin != carry.task.old

    def _finished(self, plan: Plan, pruning: Pruning) -> Update:
        result = self._result
        result.found, result.missing, result.ignored = plan.found, plan.missing, self._finder.ignored
        result.met_any = self._finder.met_any
        result.unchanged, result.failed = result.unchanged + plan.unchanged, result.failed + plan.known_failed
        result.new_failed, result.removed = len(result.failures), len(pruning.numbers)
        result.removed_by_folder = dict(sorted(pruning.removed.items()))
        result.seconds = round(time.monotonic() - self._started, 3)
        if plan.beyond_repair:
            result.warnings.append(
                f"damaged rows that are dropped, as their photos are not there: {plan.beyond_repair}"
            )
        for folder, count in sorted(pruning.spared.items()):
            result.warnings.append(
                f"{folder} is empty, as if its drive were not mounted, so the rows under it stay: {count}. "
                "If those photos are really gone, remove it"
            )
        if self._choices.prune and not self._choices.prune_excluded and (excluded := plan.excluded):
            result.warnings.append(
                f"rows that --exclude matches, and that stay: {excluded}. --prune-excluded removes them"
            )
        if kept := result.missing - (result.removed - pruning.excluded):
            advice = "" if self._choices.prune else "; --prune removes them"
            result.warnings.append(f"photos that are no longer there: {kept}. Their rows are kept{advice}")
        return result


def _in_place(rows: Rows) -> Rows:
    return rows


def _foreseen(tasks: Tasks) -> Iterator[tuple[Task, Problem]]:
    """The failures that are sure with nothing decoded."""
    for row in np.flatnonzero((tasks.had == Had.SAME_FAILURE) | (tasks.stamps[:, 0] <= 0)).tolist():
        task = tasks[row]
        reason = task.source.error or {ABSENT.size: "no such file", 0: "the file is empty"}.get(task.stamp.size)
        if reason := "it failed before" if task.had is Had.SAME_FAILURE else reason:
            yield task, Problem(reason)


def _loss_warnings(snapshot: Snapshot) -> Iterator[str]:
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
