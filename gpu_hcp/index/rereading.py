"""Rescores an index by reading its photos again, for a model that needs more than the rows hold.

The new rows collect in a staging index inside the folder, so an interrupted run can be resumed. Searches see the old
rows until one commit replaces them all. The caller holds the lock.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import InputError, StorageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.store import Store
from gpu_hcp.index.batches import batch_for_rows
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.executor import LocalExecutor
from gpu_hcp.index.folder import adopt, create_folder
from gpu_hcp.index.manifest import Kind, Manifest
from gpu_hcp.index.path_index import PathIndex
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Change, Finish, Writer, commit, ready_to_write
from gpu_hcp.model.model import Model
from gpu_hcp.readers import DEFAULT_LOADER, Batch, Failure

STAGING = "rescoring"
_NAMED_FAILURES = 3


def reread(snapshot: Snapshot, model: Model, regions: int, progress: bool, finish: Finish) -> None:
    """Run ``model`` on every photo, and commit all new rows at once.

    If any photo cannot be read, raise InputError and leave the index as it was.
    """
    staged = _resumed(snapshot.folder / STAGING, model, regions)
    path_index, writer = PathIndex(staged, Store()), Writer(staged)
    # A staged row keeps its generation, so a mismatch shows that its photo has been indexed again since then.
    generations = np.zeros(path_index.size + 1, np.int64)
    for numbers, rows in staged.scan(["generation"], Kind.PHOTOS):
        generations[numbers] = rows.generation
    generations[staged.lost()] = 0
    wanted, failures = np.zeros(path_index.size, bool), []
    with progress_bar("reading photos again", snapshot.manifest.count(Kind.PHOTOS), progress) as bar:

        def tasks() -> Iterator[Batch]:
            for segment, _ in snapshot.of_kind(Kind.PHOTOS):
                rows = segment.read([*PLACE, "generation"], segment.live())
                numbers = path_index.look_up_rows(rows)
                is_staged = generations[numbers] == rows.generation
                wanted[numbers[is_staged]] = True
                bar.update(int(is_staged.sum()))
                if not is_staged.all():
                    rest = rows[~is_staged]
                    yield batch_for_rows(rest, snapshot.listings).with_columns({"generation": rest.generation})

        executor = LocalExecutor(staged.folder, model, regions, DEFAULT_LOADER)
        with writer.committing(), closing(executor.run(tasks(), seen=None)) as finished:
            for batch, new in finished:
                writer.change(Change([rows for rows in new if isinstance(rows, Rows) and "score" in rows]))
                failures += batch.failures()
                bar.update(batch.input_count)
    # Drop the staged rows that are damaged, or that the index has removed or changed since an earlier run.
    writer.change(Change(removed=np.append(np.flatnonzero(path_index.present & ~wanted), staged.lost())))
    writer.compact()
    if failures:
        raise _unreadable(snapshot.folder, failures)
    _swap(snapshot, staged.folder, writer.manifest, finish)


def _resumed(staging: Path, model: Model, regions: int) -> Snapshot:
    """Return the staging index of an earlier run with the same model and regions, or else a new, empty one."""
    with suppress(StorageError):
        staged = Snapshot.latest(staging)
        if staged.manifest.regions == regions and staged.model_bytes() == model.to_bytes():
            ready_to_write(staged)
            staged.check()
            return staged
    shutil.rmtree(staging, ignore_errors=True)
    return Snapshot(staging, create_folder(staging, model.to_bytes(), regions))


def _swap(snapshot: Snapshot, staging: Path, staged: Manifest, finish: Finish) -> None:
    """Commit the staged photos and model in place of the index's own, and delete the staging index."""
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
