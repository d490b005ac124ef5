"""Gives an index a model that needs what it does not hold, by reading its photos again.

The new rows collect in an index of their own inside the folder, so a run that stops is resumed, and searches see the
old rows until one manifest swaps them all. Whoever calls it holds the lock.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import InputError, StorageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.executor import LocalExecutor
from gpu_hcp.index.folder import create_folder, problems_with, sweep, writing
from gpu_hcp.index.known import UNKNOWN, KnownRows
from gpu_hcp.index.manifest import Manifest, read_manifest, write_manifest
from gpu_hcp.index.shard import Failure, Shard, Stamp, write_shard
from gpu_hcp.index.survey import Task, stamp_of
from gpu_hcp.index.writer import Writer
from gpu_hcp.io.files import sync_folder
from gpu_hcp.io.images import Source
from gpu_hcp.model.model import Model

STAGING = "rescoring"
_NAMED_FAILURES = 3


def reread(folder: Path, manifest: Manifest, model: Model, progress: bool) -> None:
    staging = folder / STAGING
    staged = _resumed(staging, model)
    known, rows = KnownRows(staging, staged.shards), Writer(staging, staged)
    wanted, failures = np.zeros(known.size, bool), []
    with progress_bar("reading photos again", sum(entry.live_images for entry in manifest.shards), progress) as bar:

        def tasks() -> Iterator[Task]:
            for shard in (Shard(folder, entry) for entry in manifest.shards):
                numbers = known.look_up(shard.images(shard.live_images, known.real_prefix))["number"]
                wanted[numbers[numbers != UNKNOWN]] = True
                bar.update(int((numbers != UNKNOWN).sum()))
                for place in shard.places(shard.live_images[numbers == UNKNOWN]):
                    source = replace(Source.of_file(place.image), root=place.root, path=place.path)
                    yield Task(source, Stamp(*stamp_of(source, place.image)), UNKNOWN, False, False)

        try:
            if lost := known.lost():
                rows.change(None, lost)
            with closing(LocalExecutor(staging, model, None, None).run(tasks())) as finished:
                for row, ((task, reason),) in finished:
                    if reason is None:
                        rows.change(row, [])
                    else:
                        failures.append(Failure(task.source.location, reason))
                    bar.update()
        except BaseException:
            with suppress(StorageError):
                rows.commit()
            raise
    # Rows that the index has lost since an earlier run staged them.
    rows.change(None, [known.address(number) for number in np.flatnonzero(~wanted).tolist()])
    rows.compact()
    if failures:
        raise _unreadable(folder, failures)
    _swap(folder, manifest, staging)


def _resumed(staging: Path, model: Model) -> Manifest:
    with suppress(StorageError):
        staged = read_manifest(staging)
        if staged.model.sha256 == model.fingerprint and not problems_with(staging, [staged.model]):
            sweep(staging, keep=staged.files)
            return staged
    shutil.rmtree(staging, ignore_errors=True)
    return create_folder(staging, model.to_bytes())


def _swap(folder: Path, manifest: Manifest, staging: Path) -> None:
    staged = read_manifest(staging)
    failed = [row for entry in manifest.shards if entry.failures for row in Shard(folder, entry).failed_rows()]
    shards = staged.shards + ((write_shard(folder, failed),) if failed else ())
    with writing(folder):
        for file in staged.files:
            try:
                os.link(staging / file.name, folder / file.name)
            except OSError:  # Not every file system has links.
                os.replace(staging / file.name, folder / file.name)
        sync_folder(folder)
    write_manifest(folder, Manifest(manifest.generation + 1, staged.model, shards))
    shutil.rmtree(staging, ignore_errors=True)


def _unreadable(folder: Path, failures: list[Failure]) -> InputError:
    named = "; ".join(f"{image}: {reason}" for image, reason in failures[:_NAMED_FAILURES])
    return InputError(
        f"cannot rescore {folder}: the model needs the photos, and {len(failures)} cannot be read ({named}). "
        "The index is as it was. Restore them, or run gpu-hcp index --prune; the same command then resumes"
    )
