"""Finds an index's manifest: as it was written, or else in its copy, or else from what the files say of themselves."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_hcp.core.errors import StorageError
from gpu_hcp.index.answers import written_at
from gpu_hcp.index.column_file import UnreadableDirectoryError, read_directory
from gpu_hcp.index.columns import ROWS, TAGS
from gpu_hcp.index.folder import ANSWERS_FILE, COLUMN_FILE, MODEL_FILE, as_checked, as_found
from gpu_hcp.index.manifest import (
    COPY_NAME,
    MANIFEST_NAME,
    DamagedManifestError,
    Kind,
    Manifest,
    SegmentEntry,
    check_version,
    read_manifest,
)


class Label(NamedTuple):
    """What a file of columns belongs to, and the state of the index when it was written."""

    written_ns: int
    path: Path
    rows: int
    segment: str
    group: str
    kind: str
    roots: list[str | None]
    model: str
    regions: int
    generation: int
    generation_offset: int | None


def latest_manifest(folder: Path) -> tuple[Manifest, str | None]:
    """With the fault, if it had to be recovered. Nothing is written."""
    try:
        return read_manifest(folder), None
    except DamagedManifestError as error:
        fault = str(error)
    with suppress(DamagedManifestError):
        return read_manifest(folder, COPY_NAME), fault
    if not folder.is_dir():
        cause = "it is a file" if folder.exists() else "it does not exist"
        raise StorageError(f"{folder} is not an index: {cause}. Make one with gpu-hcp index")
    if rebuilt := _rebuilt(folder):
        return rebuilt, f"{fault}, as is its copy, so rows that were removed may show again"
    if not any(map(MODEL_FILE.fullmatch, os.listdir(folder))):
        cause = fault if (folder / MANIFEST_NAME).exists() else f"it has no {MANIFEST_NAME}"
        raise StorageError(f"{folder} is not an index: {cause}. Make one with gpu-hcp index")
    raise StorageError(f"{fault}. Restore it from a backup, or index into a new folder")


def labels_in(folder: Path) -> Iterator[Label]:
    for name in filter(COLUMN_FILE.fullmatch, os.listdir(folder)):
        with suppress(UnreadableDirectoryError, FileNotFoundError):
            directory = read_directory(folder / name)
            check_version(folder, directory.about.get("format_version"))
            yield Label(**{key: directory.about.get(key) for key in Label._fields})._replace(  # type: ignore[arg-type]
                path=folder / name, rows=directory.rows
            )


def _rebuilt(folder: Path) -> Manifest | None:
    """Every row of every segment. Of rows with one path the later wins, which the next update sees to."""
    labels, names = sorted(labels_in(folder)), os.listdir(folder)
    models = {file.checksum: file for file in (as_found(folder / name) for name in filter(MODEL_FILE.fullmatch, names))}
    tagged = [label for label in labels if label.group == TAGS and label.model in models]
    # The shards of format 1 say nothing of their roots, and rows that had left them only in part would pass for all.
    if not tagged or any(name.startswith("shard-") for name in names):
        return None
    # A rescore that was cut off leaves tags of two models.
    covered = {model: sum(label.rows for label in tagged if label.model == model) for model in models}
    newest = max(tagged, key=lambda label: (covered[label.model], label.written_ns))
    segments: dict[str, dict[str, Label]] = {}
    for label in labels:
        if label.kind != Kind.REMOVALS and (label.group != TAGS or label.model == newest.model):
            segments.setdefault(label.segment, {})[label.group] = label
    # Commits that wrote no file cannot be counted, so no earlier generation's number may come again.
    generation = 2 * max(label.generation for label in labels) + 1000
    entries = tuple(
        SegmentEntry(name, Kind(own.kind), own.rows, tuple(own.roots), files, generation)
        for name, groups in segments.items()
        if (own := groups.get(ROWS)) and (TAGS in groups or own.kind == Kind.FAILURES)
        for files in [{group: as_checked(label.path) for group, label in groups.items()}]
    )
    # Answers are never rewritten in place, so the file that was written last holds the latest.
    answers = max(map(folder.joinpath, filter(ANSWERS_FILE.fullmatch, names)), key=written_at, default=None)
    return Manifest(
        generation,
        models[newest.model],
        entries,
        newest.regions,
        oldest_generation=generation,
        generation_offset=labels[-1].generation_offset or 0,
        answers=as_found(answers) if answers else None,
    )
