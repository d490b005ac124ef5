"""Writes a folder that gets its content only once that is complete, and never replaces a file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.core.files import TEMPORARY_SUFFIX, sync_folder
from gpu_hcp.core.urls import is_url

WORK_FOLDER = f".gpu-hcp{TEMPORARY_SUFFIX}"
"""It lies inside the new folder, which may be a mount point. Data loaders and ``index`` ignore it, as it is hidden."""


def check_new_folder(name: str) -> None:
    """Raise an error unless ``name`` is an empty local folder, or can become one. What a killed run left is allowed."""
    if is_url(name):
        raise UsageError(f"--format writes a local folder, and {name} is a URL. Export to a folder, and upload that")
    folder = Path(name)
    if not os.path.lexists(folder):
        if not folder.parent.is_dir():
            raise StorageError(f"cannot write {name}: there is no folder {folder.parent}. Create it first")
    elif not folder.is_dir():
        raise UsageError(f"--out {name} is not a folder. Give a new or empty folder")
    elif any(each.name != WORK_FOLDER or each.is_symlink() for each in folder.iterdir()):
        raise UsageError(f"--out {name} is not empty, and an export replaces nothing. Give a new or empty folder")


@contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """Yield an empty folder, whose content is moved to the folder ``name`` if the block ends without error."""
    check_new_folder(name)
    folder = Path(name).absolute()
    existed = folder.exists()
    try:
        with _locked_work_folder(folder) as content:
            check_new_folder(name)  # Another export may have finished in the meantime.
            yield content
            # Folders go first, so that a file never lists photos that are not there yet.
            for entry in sorted(content.iterdir(), key=Path.is_file):
                entry.rename(folder / entry.name)
            sync_folder(folder)
    except OSError as error:
        raise StorageError(f"cannot write {name}: {error.strerror or error}") from error
    finally:
        if not existed:
            with suppress(OSError):  # This removes it only if it is empty.
                folder.rmdir()


@contextmanager
def synced_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream that writes a file of a new folder, and sync the file to disk afterwards."""
    with path.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def _locked_work_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty, hidden folder below ``folder`` that no other export uses, and remove it afterwards."""
    work = folder / WORK_FOLDER
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise StorageError(f"another export is writing {folder}. Give another folder") from None
    try:
        with lock:
            shutil.rmtree(content := work / "content", ignore_errors=True)
            content.mkdir()
            try:
                yield content
            finally:
                shutil.rmtree(content, ignore_errors=True)
    finally:
        shutil.rmtree(work, ignore_errors=True)
