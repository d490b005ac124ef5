"""Merges indexes into a new one, which appears atomically. Their segments are reused as they are."""

import os
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import sync_folder
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.store import Store
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.folder import LISTINGS, check_vacant, create_folder, describe_file, sweep, writing
from gpu_hcp.index.job_array import progress_of
from gpu_hcp.index.locks import locked
from gpu_hcp.index.manifest import Kind, Manifest, SegmentEntry, new_generation_offset
from gpu_hcp.index.path_index import PathIndex
from gpu_hcp.index.segment import Segment, write_segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Finish, Writer, commit
from gpu_hcp.model.model import Model
from gpu_hcp.readers.reader import ContainerOptions
from gpu_hcp_kernels.threads import thread_count

_PARTS_IN_MESSAGE = 20

AnswerPooling = Callable[[Snapshot, Sequence[Model]], Manifest]
"""Takes the merged rows and the indexes' models in order, and returns a manifest with all answers and concept heads."""


def _check_compatible(snapshots: Sequence[Snapshot], models: Sequence[str]) -> None:
    """Raise StorageError unless the indexes are compatible. ``models`` are their untaught models' fingerprints."""
    first = snapshots[0]
    for snapshot, model in zip(snapshots, models, strict=True):
        if model != models[0]:
            raise StorageError(
                f"{snapshot.folder} was made with another model than {first.folder}. "
                "Give all the same file with gpu-hcp rescore --model"
            )
        if snapshot.manifest.regions != first.manifest.regions:
            raise StorageError(
                f"{snapshot.folder} keeps {snapshot.manifest.regions} regions a photo, and {first.folder} "
                f"{first.manifest.regions}. Make them alike with gpu-hcp rescore --regions"
            )
        if snapshot.fault:
            raise StorageError(snapshot.problems()[0])


def _check_complete(folders: Sequence[Path]) -> None:
    """Raise StorageError unless any parts of a job array are all there, each once and finished."""
    parts = [(folder, progress) for folder in folders if (progress := progress_of(folder))]
    seen = Counter(progress.part for _, progress in parts)
    for folder, (part, finished) in parts:
        if part.of != parts[0][1].part.of:
            raise StorageError(
                f"{folder} is part {part}, and {parts[0][0]} part {parts[0][1].part}. Give one job's parts"
            )
        if seen[part] > 1:
            raise StorageError(f"part {part} is given twice, once as {folder}. Give each part once")
        if not finished:
            raise StorageError(f"part {part}, in {folder}, has not finished. Wait for its job, or run that again")
    count = parts[0][1].part.of if parts else 0
    present = {part.number for part in seen}
    if missing := [f"{number}/{count}" for number in range(count) if number not in present]:
        more = f" and {len(missing) - _PARTS_IN_MESSAGE} more" if len(missing) > _PARTS_IN_MESSAGE else ""
        raise StorageError(
            f"missing: part {', '.join(missing[:_PARTS_IN_MESSAGE])}{more}. "
            "Run index --shard for each, and give all parts"
        )


def merge(snapshots: Sequence[Snapshot], out: Path, with_answers: AnswerPooling, progress: bool) -> None:
    """Build the merged index beside ``out``, and then rename it. If a path is in several, the last index wins."""
    check_vacant(out)
    _check_complete([snapshot.folder for snapshot in snapshots])
    distinct = {snapshot.manifest.model.checksum: snapshot for snapshot in snapshots}
    models = {key: Model.from_bytes(snapshot.model_bytes(), str(snapshot.folder)) for key, snapshot in distinct.items()}
    index_models = [models[snapshot.manifest.model.checksum] for snapshot in snapshots]
    _check_compatible(snapshots, [model.untaught.fingerprint for model in index_models])
    out = Path(os.path.realpath(out))
    staging = out.with_name(f".{out.name[:100]}.merging")
    with writing(out.parent):
        staging.mkdir(exist_ok=True)
    with locked(staging):
        try:
            shutil.rmtree(folder := staging / "index", ignore_errors=True)
            _build(snapshots, folder, index_models[0], lambda merged: with_answers(merged, index_models), progress)
            with writing(out):
                folder.rename(out)
                sync_folder(out.parent)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _build(snapshots: Sequence[Snapshot], folder: Path, model: Model, finish: Finish, progress: bool) -> None:
    """Create the merged index in ``folder``, and compact it."""
    # Rows keep their generations, so the new index starts after all of those, with no earlier history.
    generation = max(snapshot.manifest.generation for snapshot in snapshots)
    offset = new_generation_offset(above=max(snapshot.manifest.public_generation for snapshot in snapshots))
    containers = reduce(ContainerOptions.joined, (snapshot.manifest.containers for snapshot in snapshots))
    empty = create_folder(folder, model.to_bytes(), snapshots[0].manifest.regions)
    empty = replace(empty, generation=generation, generation_offset=offset - generation, containers=containers)
    work = [(s, segment) for s in snapshots for segment, _ in s.of_kind(Kind.PHOTOS, Kind.FAILURES)]
    total = sum(segment.entry.live for _, segment in work)
    with (
        writing(folder),
        progress_bar("merging", total, progress, "row") as bar,
        ThreadPoolExecutor(thread_count()) as pool,
    ):
        entries: dict[str, SegmentEntry] = {}
        for entry in pool.map(lambda each: _import_segment(each[0], each[1], folder, empty), work):
            # An index and its copy have segments of the same name.
            name = uuid.uuid4().hex if entry.name in entries else entry.name
            entries[name] = replace(entry, name=name)
            bar.update(entry.live)
        for snapshot in snapshots:
            with suppress(OSError):
                shutil.copytree(snapshot.folder / LISTINGS, folder / LISTINGS, dirs_exist_ok=True)
    merged = _without_repeated_paths(
        folder, replace(empty, segments=tuple(entries.values()), oldest_generation=generation + 1)
    )
    commit(folder, empty, merged, finish)
    writer = Writer(Snapshot.latest(folder))
    writer.compact()
    sweep(folder, writer.manifest.file_names)


def _import_segment(snapshot: Snapshot, segment: Segment, folder: Path, manifest: Manifest) -> SegmentEntry:
    """Bring a segment into the new index, check every byte, and return its entry there.

    Files never change, so two indexes on one disk can share them. A segment of format 1 is rewritten.
    """
    entry = segment.entry
    if snapshot.manifest.format_version == 1:
        written = write_segment(folder, Rows.joined([segment.read(None, segment.live())]), manifest)
        return replace(written, generation=manifest.generation + 1)
    for file in entry.files.values():
        with suppress(FileNotFoundError):
            _link_or_copy(snapshot.folder / file.name, folder / file.name)
        if not (folder / file.name).exists() or describe_file(folder / file.name).checksum != file.checksum:
            segment.check()
            raise StorageError(next(iter(segment.problems()), f"the copy of {file.name} differs. Check the disk"))
    return replace(entry, generation=manifest.generation + 1)


def _link_or_copy(source: Path, target: Path) -> None:
    """Make a hard link to a file or, failing that, a synced copy. An existing target is left as it is."""
    try:
        os.link(source, target)
    except FileExistsError:
        return
    except OSError:
        shutil.copyfile(source, copy := target.with_name(f".{uuid.uuid4().hex}.partial"))
        with open(copy, "rb") as stream:
            os.fsync(stream.fileno())
        copy.replace(target)


def _without_repeated_paths(folder: Path, manifest: Manifest) -> Manifest:
    """Keep one row for each path: the last one, except that a photo's row wins over a failure's."""
    manifest = replace(manifest, segments=(*manifest.of_kind(Kind.FAILURES), *manifest.of_kind(Kind.PHOTOS)))
    snapshot = Snapshot(folder, manifest)
    doubles = np.sort(PathIndex(snapshot, Store()).doubles)
    dead = {segment.entry.name: rows for segment, rows, _ in snapshot.by_segment(doubles)}
    kept = (entry.without(dead[entry.name]) if entry.name in dead else entry for entry in manifest.segments)
    return replace(manifest, segments=tuple(entry for entry in kept if entry.live))
