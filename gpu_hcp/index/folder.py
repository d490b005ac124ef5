"""The files of an index's folder: checksummed reads and writes, the writer's lock, and clearing up."""

import fcntl
import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from gpu_hcp.core.errors import IndexLockedError, StorageError
from gpu_hcp.index.manifest import MANIFEST_NAME, Manifest, StoredFile, read_manifest, write_manifest
from gpu_hcp.io.files import TEMPORARY_SUFFIX, replacing, sync_folder
from gpu_hcp_kernels.threads import thread_count

LOCK_NAME = "lock"
SCORING_MARK = "scoring"
_OWN_FILE = re.compile(
    r"(model|shard|embeddings|regions)-[0-9a-f]{32}\.h5|work-[0-9a-f]{32}\.(json|begun)|\.[0-9a-f]{32}"
    + re.escape(TEMPORARY_SUFFIX)
)
_held_locks: set[int] = set()


class DamagedFileError(StorageError):
    """A file that the manifest names is gone or has changed, as opposed to being unreadable just now."""

    def __init__(self, folder: Path, file: StoredFile, fault: str) -> None:
        advice = "Run gpu-hcp index on the same photos to rebuild its rows"
        if file.name.startswith("model"):
            advice = "Copy the model that the index was made with to that name"
        super().__init__(f"{folder / file.name} {fault}. {advice}")
        self.file = file


def store(folder: Path, kind: str, content: bytes) -> StoredFile:
    """Writes a model or a shard under a name never used before. It counts once a manifest names it."""
    file = StoredFile(f"{kind}-{uuid.uuid4().hex}.h5", hashlib.sha256(content).hexdigest())
    with replacing(folder / file.name) as stream:
        stream.write(content)
    return file


def fetch(folder: Path, file: StoredFile, checked: bool = True) -> bytes:
    with _reading(folder, file) as stream:
        content = stream.read()
    if checked:
        _compare(folder, file, hashlib.sha256(content).hexdigest())
    return content


def problems_with(folder: Path, files: Sequence[StoredFile]) -> list[StorageError]:
    """Checks the files side by side, without holding any in memory."""

    def check(file: StoredFile) -> StorageError | None:
        try:
            with _reading(folder, file) as stream:
                _compare(folder, file, hashlib.file_digest(stream, "sha256").hexdigest())
        except StorageError as error:
            return error
        return None

    with ThreadPoolExecutor(thread_count()) as pool:
        return list(filter(None, pool.map(check, files)))


@contextmanager
def _reading(folder: Path, file: StoredFile) -> Iterator[BufferedReader]:
    try:
        with open(folder / file.name, "rb") as stream:
            yield stream
    except FileNotFoundError:
        raise DamagedFileError(folder, file, "is missing") from None
    except OSError as error:
        raise StorageError(f"cannot read {folder / file.name}: {error.strerror}") from error


def _compare(folder: Path, file: StoredFile, sha256: str) -> None:
    if sha256 != file.sha256:
        raise DamagedFileError(folder, file, "is damaged: its checksum is wrong")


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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Admits one writer. The system releases the lock when its holder dies, so none is ever stale."""
    with writing(folder):
        descriptor = os.open(folder / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o666)
    _held_locks.add(descriptor)
    try:
        with writing(folder):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise IndexLockedError(
                    f"{folder} is locked by another writer. Run this again when that one has finished"
                ) from None
        yield
    finally:
        _held_locks.discard(descriptor)
        os.close(descriptor)


def _close_inherited_locks() -> None:
    """A forked child would otherwise keep the index locked after the writer has gone."""
    while _held_locks:
        os.close(_held_locks.pop())


os.register_at_fork(after_in_child=_close_inherited_locks)


def sweep(folder: Path, keep: list[StoredFile]) -> None:
    """Deletes replaced shards and what killed writers left, and nothing else. Needs the lock."""
    with writing(folder):
        sync_folder(folder)  # Or a power cut could bring back a manifest that needs these files.
        for name in set(os.listdir(folder)) - {file.name for file in keep}:
            if _OWN_FILE.fullmatch(name):
                (folder / name).unlink()


def is_index(folder: Path) -> bool:
    return os.path.exists(folder / MANIFEST_NAME)


def create_folder(folder: Path, model: bytes) -> Manifest:
    """Makes an index with no rows, in a new or empty folder."""
    with writing(folder):
        check_vacant(folder)
        existed = folder.exists()
        folder.mkdir(exist_ok=True)
        with locked(folder):
            check_vacant(folder)  # Another writer may have been faster.
            try:
                sync_folder(folder.parent)
                manifest = Manifest(0, store(folder, "model", model))
                write_manifest(folder, manifest)
            except BaseException:
                _erase(folder, keep_folder=existed)
                raise
    return manifest


def erase_if_empty(folder: Path, keep_folder: bool) -> None:
    """Takes back the creation of an index that never got a row."""
    with suppress(StorageError), locked(folder):
        if not read_manifest(folder).shards:
            _erase(folder, keep_folder)


def _erase(folder: Path, keep_folder: bool) -> None:
    # This runs while another error is on its way to the user, and must not hide it.
    with suppress(OSError, StorageError):
        (folder / MANIFEST_NAME).unlink(missing_ok=True)
        sweep(folder, keep=[])
        (folder / LOCK_NAME).unlink()
        if not keep_folder:
            folder.rmdir()


def check_vacant(folder: Path) -> None:
    """What a killed creation leaves behind does not count as content. Shards do: they are somebody's work."""
    if not folder.parent.is_dir():
        raise StorageError(f"cannot create {folder}: there is no folder {folder.parent}. Create it first")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise StorageError(f"cannot create the index {folder}: it is a file. Give a new or empty folder")
    if is_index(folder):
        raise StorageError(f"{folder} is an index already. Open it, or give a new folder")
    for name in os.listdir(folder):
        if name.startswith("shard") or not (name == LOCK_NAME or _OWN_FILE.fullmatch(name)):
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
