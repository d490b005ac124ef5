"""Joins indexes into a new one, which appears whole or not at all. Segments are taken over as they are."""

import os
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import sync_folder
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.folder import LISTINGS, as_found, check_vacant, create_folder, sweep, writing
from gpu_hcp.index.known import KnownRows
from gpu_hcp.index.locks import locked
from gpu_hcp.index.manifest import Kind, Manifest, SegmentEntry, new_generation_offset
from gpu_hcp.index.parts import progress_of
from gpu_hcp.index.segment import Segment, write_segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Finish, Writer, commit
from gpu_hcp.io.store import Store
from gpu_hcp.model.model import Model
from gpu_hcp_kernels.threads import thread_count

_NAMED = 20

AnswerPooling = Callable[[Snapshot, Sequence[Model]], Manifest]
"""From the merged rows and the indexes' models, in their order, to a manifest with all their answers and lessons."""


def _check_alike(snapshots: Sequence[Snapshot], models: Sequence[str]) -> None:
    """``models`` are the fingerprints of their untaught models."""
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
    """Of parts, all must be there, once, and finished."""
    found = [(folder, progress) for folder in folders if (progress := progress_of(folder))]
    seen = Counter(progress.part for _, progress in found)
    for folder, (part, finished) in found:
        if part.of != found[0][1].part.of:
            raise StorageError(
                f"{folder} is part {part}, and {found[0][0]} part {found[0][1].part}. Give one job's parts"
            )
        if seen[part] > 1:
            raise StorageError(f"part {part} is given twice, once as {folder}. Give each part once")
        if not finished:
            raise StorageError(f"part {part}, in {folder}, has not finished. Wait for its job, or run that again")
    count, there = found[0][1].part.of if found else 0, {part.number for part in seen}
    if missing := [f"{number}/{count}" for number in range(count) if number not in there]:
        more = f" and {len(missing) - _NAMED} more" * (len(missing) > _NAMED)
        raise StorageError(
            f"missing: part {', '.join(missing[:_NAMED])}{more}. Run index --shard for each, and give all parts"
        )


def merge(snapshots: Sequence[Snapshot], out: Path, with_answers: AnswerPooling, progress: bool) -> None:
    """It is built beside ``out``, and renamed. Of rows for one path, the last index's counts."""
    check_vacant(out)
    _check_complete([each.folder for each in snapshots])
    distinct = {each.manifest.model.checksum: each for each in snapshots}
    models = {key: Model.from_bytes(each.model_bytes(), str(each.folder)) for key, each in distinct.items()}
    own = [models[each.manifest.model.checksum] for each in snapshots]
    _check_alike(snapshots, [model.untaught.fingerprint for model in own])
    out = Path(os.path.realpath(out))
    staging = out.with_name(f".{out.name[:100]}.merging")
    with writing(out.parent):
        staging.mkdir(exist_ok=True)
    with locked(staging):
        try:
            shutil.rmtree(folder := staging / "index", ignore_errors=True)
            _build(snapshots, folder, own[0], lambda merged: with_answers(merged, own), progress)
            with writing(out):
                folder.rename(out)
                sync_folder(out.parent)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _build(snapshots: Sequence[Snapshot], folder: Path, model: Model, finish: Finish, progress: bool) -> None:
    # Rows keep their generations, so the new index starts after all of those, and knows of no change before.
    generation = max(snapshot.manifest.generation for snapshot in snapshots)
    offset = new_generation_offset(above=max(snapshot.manifest.public_generation for snapshot in snapshots))
    empty = create_folder(folder, model.to_bytes(), snapshots[0].manifest.regions)
    empty = replace(empty, generation=generation, generation_offset=offset - generation)
    work = [(s, segment) for s in snapshots for segment, _ in s.of_kind(Kind.PHOTOS, Kind.FAILURES)]
    total = sum(segment.entry.live for _, segment in work)
    with (
        writing(folder),
        progress_bar("merging", total, progress, "row") as bar,
        ThreadPoolExecutor(thread_count()) as pool,
    ):
        entries: dict[str, SegmentEntry] = {}
        for entry in pool.map(lambda each: _taken_over(each[0], each[1], folder, empty), work):
            # An index and its copy have segments of one name.
            name = uuid.uuid4().hex if entry.name in entries else entry.name
            entries[name] = replace(entry, name=name)
            bar.update(entry.live)
        for snapshot in snapshots:
            with suppress(OSError):
                shutil.copytree(snapshot.folder / LISTINGS, folder / LISTINGS, dirs_exist_ok=True)
    merged = _without_doubles(
        folder, replace(empty, segments=tuple(entries.values()), oldest_generation=generation + 1)
    )
    commit(folder, empty, merged, finish)
    (writer := Writer(Snapshot.latest(folder))).compact()
    sweep(folder, writer.manifest.file_names)


def _taken_over(snapshot: Snapshot, segment: Segment, folder: Path, manifest: Manifest) -> SegmentEntry:
    """Every byte is checked. Files never change, so on one disk both indexes can share them."""
    entry = segment.entry
    if snapshot.manifest.format_version == 1:
        written = write_segment(folder, Rows.joined([segment.read(None, segment.live())]), manifest)
        return replace(written, generation=manifest.generation + 1)
    for file in entry.files.values():
        with suppress(FileNotFoundError):
            _bring(snapshot.folder / file.name, folder / file.name)
        if not (folder / file.name).exists() or as_found(folder / file.name).checksum != file.checksum:
            segment.check()
            raise StorageError(next(iter(segment.problems()), f"the copy of {file.name} differs. Check the disk"))
    return replace(entry, generation=manifest.generation + 1)


def _bring(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        return
    except OSError:
        shutil.copyfile(source, copy := target.with_name(f".{uuid.uuid4().hex}.partial"))
        with open(copy, "rb") as stream:
            os.fsync(stream.fileno())
        copy.replace(target)


def _without_doubles(folder: Path, manifest: Manifest) -> Manifest:
    """A photo's row goes before a failure's."""
    manifest = replace(manifest, segments=(*manifest.of_kind(Kind.FAILURES), *manifest.of_kind(Kind.PHOTOS)))
    snapshot = Snapshot(folder, manifest)
    doubles = np.sort(KnownRows(snapshot, Store()).doubles)
    dead = {segment.entry.name: rows for segment, rows, _ in snapshot.by_segment(doubles)}
    kept = (entry.without(dead[entry.name]) if entry.name in dead else entry for entry in manifest.segments)
    return replace(manifest, segments=tuple(entry for entry in kept if entry.live))
