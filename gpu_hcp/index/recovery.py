"""Finds an index's manifest: the file itself, or else its copy, or else one rebuilt from the files of columns."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpu_hcp.core.errors import StorageError
from gpu_hcp.index.answers import written_at
from gpu_hcp.index.column_file import UnreadableDirectoryError, read_directory
from gpu_hcp.index.columns import ROWS, TAGS
from gpu_hcp.index.folder import ANSWERS_FILE, COLUMN_FILE, MODEL_FILE, describe_checked_file, describe_file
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
from gpu_hcp.readers.reader import ContainerOptions


class FileHeader(NamedTuple):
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
    containers: dict[str, Any] | None


def latest_manifest(folder: Path) -> tuple[Manifest, str | None]:
    """Return the newest manifest and, if it had to be recovered, what was wrong. Nothing is written."""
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


def headers_in(folder: Path) -> Iterator[FileHeader]:
    """Yield the header of every file of columns in the folder whose directory can be read."""
    for name in filter(COLUMN_FILE.fullmatch, os.listdir(folder)):
        with suppress(UnreadableDirectoryError, FileNotFoundError):
            directory = read_directory(folder / name)
            check_version(folder, directory.about.get("format_version"))
            yield FileHeader(**{key: directory.about.get(key) for key in FileHeader._fields})._replace(  # type: ignore[arg-type]
                path=folder / name, rows=directory.rows
            )


def _rebuilt(folder: Path) -> Manifest | None:
    """Rebuild a manifest from the files' headers, or return None if that is not possible.

    Every row of every segment is live in it. Where rows have the same path, the next update keeps the later one.
    """
    headers, names = sorted(headers_in(folder)), os.listdir(folder)
    models = {
        file.checksum: file for file in (describe_file(folder / name) for name in filter(MODEL_FILE.fullmatch, names))
    }
    tagged = [header for header in headers if header.group == TAGS and header.model in models]
    # Shards of format 1 do not record their roots, and a partly migrated index would be mistaken for a complete one.
    if not tagged or any(name.startswith("shard-") for name in names):
        return None
    # An interrupted rescore leaves tags of two models.
    covered = {model: sum(header.rows for header in tagged if header.model == model) for model in models}
    newest = max(tagged, key=lambda header: (covered[header.model], header.written_ns))
    segments: dict[str, dict[str, FileHeader]] = {}
    for header in headers:
        if header.kind != Kind.REMOVALS and (header.group != TAGS or header.model == newest.model):
            segments.setdefault(header.segment, {})[header.group] = header
    # Commits that wrote no file leave no trace, so jump far ahead to avoid reusing a generation's number.
    generation = 2 * max(header.generation for header in headers) + 1000
    entries = tuple(
        SegmentEntry(name, Kind(rows_label.kind), rows_label.rows, tuple(rows_label.roots), files, generation)
        for name, groups in segments.items()
        if (rows_label := groups.get(ROWS)) and (TAGS in groups or rows_label.kind == Kind.FAILURES)
        for files in [{group: describe_checked_file(header.path) for group, header in groups.items()}]
    )
    # Answers are never rewritten in place, so the file that was written last holds the latest.
    answers = max(map(folder.joinpath, filter(ANSWERS_FILE.fullmatch, names)), key=written_at, default=None)
    return Manifest(
        generation,
        models[newest.model],
        entries,
        newest.regions,
        oldest_generation=generation,
        generation_offset=headers[-1].generation_offset or 0,
        answers=describe_file(answers) if answers else None,
        containers=ContainerOptions(**headers[-1].containers or {}),
    )
