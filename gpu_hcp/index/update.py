"""Brings an index up to date with folders of photos, decoding only content that it does not know."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.absent import AbsentRows
from gpu_hcp.index.executor import Executor
from gpu_hcp.index.folder import DamagedFileError
from gpu_hcp.index.known import UNKNOWN, KnownRows
from gpu_hcp.index.manifest import Manifest, ShardEntry
from gpu_hcp.index.shard import Failure, Row
from gpu_hcp.index.survey import Survey, Task
from gpu_hcp.index.writer import Address, Writer
from gpu_hcp.io.images import Finder, content_hash

_SPOOL_BYTES_IN_MEMORY = 1 << 24
_LONG_RUN = 10_000  # photos


@dataclass
class Update:
    """What a run did. ``found = indexed + unchanged + moved + failed``; ``failures`` are the new ones."""

    found: int = 0
    indexed: int = 0
    unchanged: int = 0
    moved: int = 0
    failed: int = 0
    new_failed: int = 0
    missing: int = 0
    removed: int = 0
    ignored: int = 0
    seconds: float = 0.0
    device: str = "cpu"
    failures: list[Failure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def counts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, list)}


class Updater:
    """One run of an update. Its caller holds the lock. ``executor`` is told how many files need work."""

    def __init__(self, folder: Path, manifest: Manifest, executor: Callable[[int], Executor]) -> None:
        self._started = time.monotonic()
        self._executor = executor
        self._known = KnownRows(folder, manifest.shards)
        self._writer = Writer(folder, manifest)
        self._result = Update(warnings=[_loss_warning(folder, *loss) for loss in self._known.damaged])

    def run(self, finder: Finder, prune: bool, retry_failed: bool, relocated: bool, progress: bool) -> Update:
        result = self._result
        with SpooledTemporaryFile(_SPOOL_BYTES_IN_MEMORY) as spool:
            survey = Survey(self._known, spool)
            survey.walk(finder, retry_failed, progress)
            result.unchanged, result.failed = survey.unchanged, survey.known_failed
            result.found = survey.unchanged + survey.known_failed + survey.task_count
            self._absent = AbsentRows(self._known, survey, finder)
            if prune:
                self._absent.prunable()  # Its refusal comes before any change.
            try:
                self._drop_what_is_lost(relocated)
                with progress_bar("indexing", survey.task_count, progress and survey.task_count > 0) as bar:
                    self._bar = bar
                    self._score(self._new_content(survey.tasks()), survey.task_count)
                # Last, when every row that has only moved is claimed.
                if prune and (removed := self._absent.prunable()):
                    self._writer.change(None, self._addresses(*removed))
                    result.removed = len(removed)
                self._writer.commit()
            except BaseException:
                # Whatever stopped the run, finished work is kept, and the first cause is the one reported.
                with suppress(StorageError):
                    self._writer.commit()
                raise
        self._writer.compact()
        result.new_failed, result.missing = len(result.failures), self._absent.missing
        result.ignored, result.seconds = finder.ignored, round(time.monotonic() - self._started, 3)
        if kept := result.missing - result.removed:
            advice = "" if prune else "; --prune removes them"
            result.warnings.append(f"photos that are no longer there: {kept}. Their rows are kept{advice}")
        return result

    def _drop_what_is_lost(self, relocated: bool) -> None:
        lost = self._known.lost()
        lost += self._addresses(*self._known.doubles)
        # With nothing found, the drive is more likely unmounted than the failures mended.
        lost += self._addresses(*self._absent.stale_failures) if self._result.found else []
        if lost or relocated:
            self._writer.change(None, lost)

    def _new_content(self, tasks: Iterator[Task]) -> Iterator[Task]:
        """Records touched and moved photos with the scores that they had, and yields the other tasks."""
        for task in tasks:
            worth_hashing = task.maybe_touched or task.stamp.size in self._absent.sizes
            found = content_hash(task.source) if worth_hashing else None
            if found is None:
                yield task
            elif task.maybe_touched and self._hash_of(task.old) == found:
                self._carry_over(task, task.old)
                self._result.unchanged += 1
            elif (origin := self._absent.claim(found)) != UNKNOWN:
                self._carry_over(task, origin)
                self._result.moved += 1
            else:
                yield task

    def _score(self, tasks: Iterator[Task], total: int) -> None:
        first = next(tasks, None)
        if first is None:
            return  # Before the model is loaded, and torch with it.
        executor, result = self._executor(total), self._result
        with closing(executor.run(chain([first], tasks))) as finished, ExitStack() as afterwards:
            for number, (new, outcomes) in enumerate(finished):
                self._writer.change(new, self._addresses(*(task.old for task, _ in outcomes)))
                for task, reason in outcomes:
                    result.indexed += reason is None
                    result.failed += reason is not None
                    if reason is not None and not task.retried:
                        result.failures.append(Failure(task.source.location, reason))
                if not number:
                    result.device = executor.device
                    self._bar.set_description(f"indexing on {result.device}")
                    if total >= _LONG_RUN and not gc.get_freeze_count():
                        # Else the rows that await a commit make the collector walk all of torch again and again.
                        gc.freeze()
                        afterwards.callback(gc.unfreeze)
                self._bar.update(len(outcomes))

    def _hash_of(self, number: int) -> bytes:
        shard, row = self._known.row(number)
        return shard.content_hash(row)

    def _carry_over(self, task: Task, origin: int) -> None:
        shard, row = self._known.row(origin)
        new = Row(task.source.root, os.fsencode(task.source.path or ""), task.stamp, shard.content(row))
        self._writer.change(new, self._addresses(task.old, origin))
        self._bar.update()

    def _addresses(self, *numbers: int) -> list[Address]:
        return [self._known.address(number) for number in numbers if number != UNKNOWN]


def _loss_warning(folder: Path, entry: ShardEntry, fault: DamagedFileError) -> str:
    roots = ", ".join(root or "add_signatures" for root in entry.roots)
    return (
        f"{folder / fault.file.name} was damaged or missing, so its rows ({entry.live_images}) were dropped. "
        f"They came from {roots}; if this run did not include all of that, index the rest again"
    )
