"""The files of an index's folder: making it, writing and checking whole files, and clearing up."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64

from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.core.files import TEMPORARY_SUFFIX, StrPath, replacing, sync_folder
from gpu_hcp.core.urls import checked_url, is_url
from gpu_hcp.index.column_file import ColumnFile, read_directory, write_columns
from gpu_hcp.index.columns import GROUPS, Column
from gpu_hcp.index.locks import LOCK_NAME, locked
from gpu_hcp.index.manifest import (
    COPY_NAME,
    COPY_SUFFIX,
    FORMAT_VERSION,
    MANIFEST_NAME,
    Manifest,
    StoredFile,
    new_generation_offset,
    read_manifest,
    write_manifest,
)
from gpu_hcp.index.mirrored import write_mirrored

COLUMNS_SUFFIX = ".columns"
SCORING_MARK, PART_NAME, LISTINGS = "scoring", "part.json", "listings"
_ID = "[0-9a-f]{32}"
MODEL_FILE = re.compile(rf"model-{_ID}\.h5")
ANSWERS_FILE = re.compile(rf"answers-{_ID}\.json")
_MIRRORED_FILE = re.compile(rf"({MODEL_FILE.pattern}|{ANSWERS_FILE.pattern})(\{COPY_SUFFIX})?")
COLUMN_FILE = re.compile(rf"({'|'.join(GROUPS)})-{_ID}\{COLUMNS_SUFFIX}")
_FORMAT_1_FILE = re.compile(rf"(shard|embeddings|regions)-{_ID}\.h5")
_TEMPORARY_FILE = re.compile(rf"work-{_ID}\.(json|begun)|\.{_ID}\{TEMPORARY_SUFFIX}")
_OWN_FILE = re.compile(
    "|".join(each.pattern for each in (_MIRRORED_FILE, COLUMN_FILE, _FORMAT_1_FILE, _TEMPORARY_FILE))
)
_READ_BYTES = 1 << 20


def store_model(folder: Path, content: bytes) -> StoredFile:
    """As every file, under a name never used before. It counts once a manifest names it."""
    return write_mirrored(folder, f"model-{uuid.uuid4().hex}.h5", content)


def store_answers(folder: Path, content: bytes) -> StoredFile:
    return write_mirrored(folder, f"answers-{uuid.uuid4().hex}.json", content)


def store_columns(folder: Path, group: str, columns: Mapping[str, Column], about: dict[str, Any]) -> StoredFile:
    name = f"{group}-{uuid.uuid4().hex}{COLUMNS_SUFFIX}"
    with replacing(folder / name) as stream:
        checksum = write_columns(stream, columns, about | {"format_version": FORMAT_VERSION, "group": group})
        return StoredFile(name, checksum, stream.tell())


def as_found(path: Path) -> StoredFile:
    """With the checksum that it has now. It is read, not mapped, so that a failing disk is an OSError."""
    digest: Any = xxh3_64() if path.suffix == COLUMNS_SUFFIX else hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:
        buffer = memoryview(bytearray(min(_READ_BYTES, 1 + os.fstat(stream.fileno()).st_size)))
        while size := stream.readinto(buffer):
            digest.update(buffer[:size])
        return StoredFile(path.name, digest.hexdigest(), stream.tell())


def as_checked(path: Path) -> StoredFile:
    """For columns that no manifest vouches for. If a block is damaged, the checksum is empty, and never matches."""
    file, rows = ColumnFile(path, ""), np.arange(read_directory(path).rows)
    return as_found(path)._replace(checksum="") if any(file.damage(file.names, rows)) else as_found(path)


def adopt(folder: Path, staging: Path, names: Iterable[str]) -> None:
    """Brings files in from a folder inside, which keeps them too if it can."""
    with writing(folder):
        for name in names:
            try:
                os.link(staging / name, folder / name)
            except OSError:  # Not every file system has links.
                os.replace(staging / name, folder / name)
        sync_folder(folder)


@contextmanager
def marked_as_scoring(folder: Path) -> Iterator[bool]:
    """Yields whether the last run died while it read photos, perhaps of one of them. Needs the lock."""
    mark = folder / SCORING_MARK
    died = mark.exists()
    with writing(folder):
        mark.touch()
    try:
        yield died
    finally:
        with suppress(OSError):
            mark.unlink()


def sweep(folder: Path, keep: Collection[str]) -> None:
    """Deletes replaced files and what killed writers left, and nothing else. Needs the lock."""
    with writing(folder):
        sync_folder(folder)  # Or a power cut could bring back a manifest that needs these files.
        for name in set(os.listdir(folder)) - set(keep):
            if _OWN_FILE.fullmatch(name):
                (folder / name).unlink()


def folder_named(path: StrPath) -> Path:
    if is_url(path):
        raise UsageError(
            f"an index is a folder on a disk, which is mapped into memory, and cannot be at {checked_url(str(path))}. "
            "Give a local folder, and copy it to the store afterwards"
        )
    return Path(path).absolute()


def is_index(folder: Path) -> bool:
    """Also one that has lost its manifests."""
    if any(os.path.exists(folder / name) for name in (MANIFEST_NAME, COPY_NAME)):
        return True
    return folder.is_dir() and any(map(COLUMN_FILE.fullmatch, os.listdir(folder)))


def create_folder(folder: Path, model: bytes, regions: int) -> Manifest:
    """Makes an index with no rows, in a new or empty folder."""
    with writing(folder):
        check_vacant(folder)
        existed = folder.exists()
        folder.mkdir(exist_ok=True)
        with locked(folder):
            check_vacant(folder)  # Another writer may have been faster.
            try:
                sync_folder(folder.parent)
                manifest = Manifest(
                    0, store_model(folder, model), regions=regions, generation_offset=new_generation_offset()
                )
                write_manifest(folder, manifest)
            except BaseException:
                _erase(folder, keep_folder=existed)
                raise
    return manifest


def erase_if_empty(folder: Path, keep_folder: bool) -> None:
    """Takes back the creation of an index that never got a row."""
    with suppress(StorageError), locked(folder):
        if not read_manifest(folder).segments:
            _erase(folder, keep_folder)


def _erase(folder: Path, keep_folder: bool) -> None:
    # This runs while another error is on its way to the user, and must not hide it.
    with suppress(OSError, StorageError):
        for name in (PART_NAME, COPY_NAME, MANIFEST_NAME):
            (folder / name).unlink(missing_ok=True)
        shutil.rmtree(folder / LISTINGS, ignore_errors=True)
        sweep(folder, keep=[])
        (folder / LOCK_NAME).unlink()
        if not keep_folder:
            folder.rmdir()


def check_vacant(folder: Path) -> None:
    """What a killed creation leaves behind does not count as content. Rows do: they are somebody's work."""
    if not folder.parent.is_dir():
        raise StorageError(f"cannot create {folder}: there is no folder {folder.parent}. Create it first")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise StorageError(f"cannot create the index {folder}: it is a file. Give a new or empty folder")
    if is_index(folder):
        raise StorageError(f"{folder} is an index already. Open it, or give a new folder")
    for name in os.listdir(folder):
        if not (
            name == LOCK_NAME or MODEL_FILE.fullmatch(name.removesuffix(COPY_SUFFIX)) or _TEMPORARY_FILE.fullmatch(name)
        ):
            raise StorageError(
                f"cannot create the index {folder}: it holds other files, such as {name}, and no "
                f"{MANIFEST_NAME}. Give a new or empty folder"
            )


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write to {folder}: {error.strerror}") from error
