"""Gives an index a model that needs what it does not hold, by reading its photos again.

The new rows collect in an index of their own inside the folder, so a run that stops is resumed, and searches see the
old rows until one manifest swaps them all. Whoever calls it holds the lock.
"""

import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import InputError, StorageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.executor import LocalExecutor
from gpu_hcp.index.folder import adopt, create_folder
from gpu_hcp.index.known import KnownRows
from gpu_hcp.index.manifest import Kind, Manifest
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.survey import task_for
from gpu_hcp.index.tasks import Tasks
from gpu_hcp.index.writer import Change, Finish, Writer, commit, ready_to_write
from gpu_hcp.io.images import QUIETLY, Failure
from gpu_hcp.io.store import Store
from gpu_hcp.model.model import Model

STAGING = "rescoring"
_NAMED_FAILURES = 3


def reread(snapshot: Snapshot, model: Model, regions: int, progress: bool, finish: Finish) -> None:
    staged = _resumed(snapshot.folder / STAGING, model, regions)
    known, writer = KnownRows(staged, Store()), Writer(staged)
    # A row keeps its generation, which also tells whether the index has taken its photo in anew since it was staged.
    born, in_flight = np.zeros(known.size + 1, np.int64), deque[int]()
    for numbers, rows in staged.scan(["generation"], Kind.PHOTOS):
        born[numbers] = rows.generation
    born[staged.lost()] = 0
    wanted, failures = np.zeros(known.size, bool), []
    with progress_bar("reading photos again", snapshot.manifest.count(Kind.PHOTOS), progress) as bar:

        def tasks() -> Iterator[Tasks]:
            for segment, _ in snapshot.of_kind(Kind.PHOTOS):
                rows = segment.read([*PLACE, "generation"], segment.live())
                numbers = known.look_up_rows(rows)
                there = born[numbers] == rows.generation
                wanted[numbers[there]] = True
                bar.update(int(there.sum()))
                rest = rows[~there]
                in_flight.extend(rest.generation.tolist())
                yield Tasks.of(map(task_for, map(str, rest.row_roots()), rest.path.texts()))

        executor = LocalExecutor(staged.folder, model, regions, QUIETLY)
        with writer.committing(), closing(executor.run(tasks())) as finished:
            for done in finished:
                generations = np.array([in_flight.popleft() for _ in range(len(done.tasks))], np.uint32)
                kept = Rows({"generation": np.delete(generations, list(done.problems))})
                writer.change(Change([rows | kept for rows in done.new if isinstance(rows, Rows) and "score" in rows]))
                failures += [Failure(task.source.location, why.reason) for task, why in done.failed()]
                bar.update(len(done.tasks))
    # Rows that the index has lost or changed since an earlier run staged them, and damaged ones.
    writer.change(Change(removed=np.append(np.flatnonzero(known.present & ~wanted), staged.lost())))
    writer.compact()
    if failures:
        raise _unreadable(snapshot.folder, failures)
    _swap(snapshot, staged.folder, writer.manifest, finish)


def _resumed(staging: Path, model: Model, regions: int) -> Snapshot:
    with suppress(StorageError):
        staged = Snapshot.latest(staging)
        if staged.manifest.regions == regions and staged.model_bytes() == model.to_bytes():
            ready_to_write(staged)
            staged.check()
            return staged
    shutil.rmtree(staging, ignore_errors=True)
    return Snapshot(staging, create_folder(staging, model.to_bytes(), regions))


def _swap(snapshot: Snapshot, staging: Path, staged: Manifest, finish: Finish) -> None:
    folder, old = snapshot.folder, snapshot.manifest
    generation = old.generation + 1
    photos = [replace(entry, generation=generation) for entry in staged.of_kind(Kind.PHOTOS)]
    adopt(folder, staging, replace(staged, segments=tuple(photos)).file_names)
    kept = [entry for entry in old.segments if entry.kind is not Kind.PHOTOS]
    new = replace(old, model=staged.model, segments=(*photos, *kept), regions=staged.regions, rescored=generation)
    commit(folder, old, new, finish)
    shutil.rmtree(staging, ignore_errors=True)


def _unreadable(folder: Path, failures: list[Failure]) -> InputError:
    named = "; ".join(f"{image}: {reason}" for image, reason in failures[:_NAMED_FAILURES])
    return InputError(
        f"cannot rescore {folder}: the model needs the photos, and {len(failures)} cannot be read ({named}). "
        "The index is as it was. Restore them, or run gpu-hcp index --prune; the same command then resumes"
    )
