"""The worker tasks of the duplicate search: check that a file is unchanged since indexing, and compare two files."""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.urls import is_url
from gpu_hcp.decode.formats import ExternalFormat
from gpu_hcp.decode.frames import Frames
from gpu_hcp.decode.pixels import exif_orientation
from gpu_hcp.readers.containers import split_member_path
from gpu_hcp.readers.hashes import content_hash_of
from gpu_hcp.readers.parquet import is_table
from gpu_hcp.readers.reader import ContainerOptions
from gpu_hcp.readers.sources import Source, Sources
from gpu_hcp.readers.worker_jobs import places_in, read_file
from gpu_hcp.search.duplicates.alignment import Box
from gpu_hcp.search.duplicates.attachments import attachments
from gpu_hcp.search.duplicates.companions import companion_entries
from gpu_hcp.search.duplicates.confirming import Match, confirm
from gpu_hcp.search.duplicates.likeness import LEAST_CORRELATION, detail_correlation
from gpu_hcp.search.duplicates.metadata import Entry, Exposure, embedded_entries, exposure_of
from gpu_hcp.search.duplicates.table_rows import named_by, other_columns
from gpu_hcp.workers import WorkerContext

DISK, SHARDS, TABLES = "disk", "shards", "tables"
CHANGED = "it has changed since it was indexed"
_BUCKET = re.compile(r"(s3a?|gs|gcs|az|abfss?)://[^/]+")
"""In these stores, two keys of one bucket are two objects. Other servers may give one file under several URLs."""


class Indexed(NamedTuple):
    """A photo's name and content hash, as stored in the index."""

    image: str
    content_hash: str | None
    source: Source | None = None
    """Given only where a worker could not find the photo by its name."""
    containers: ContainerOptions = ContainerOptions()


class Status(NamedTuple):
    """The identity and times of a local file, after following links. A tar member has its shard's, plus its name."""

    device: int
    inode: int
    member: str
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, image: str) -> "Status | None":
        """Return the status of ``image``, or None if there is no such local file."""
        path, member = (None if os.path.lexists(image) else split_member_path(image)) or (image, "")
        try:
            stat = os.stat(path)
        except (OSError, ValueError):
            return None
        return cls(stat.st_dev, stat.st_ino, member, stat.st_mtime_ns, stat.st_ctime_ns)

    @property
    def identity(self) -> tuple[int, int, str]:
        """Return a key that is equal for all names of one file."""
        return self.device, self.inode, self.member


@dataclass(frozen=True)
class Inspection:
    """The result of inspecting a photo that is unchanged since indexing."""

    size: int
    status: Status | None
    """The file's status, or None if it is not local."""
    storage: str
    """``DISK``, ``SHARDS``, ``TABLES``, or a bucket's URL. A photo is replaced only by one in the same storage."""
    obstacle: str | None
    """Why the file must never be deleted, as in "it is a link", or None."""
    entries: frozenset[Entry]
    exposure: Exposure
    frames: int
    """The number of pages or frames; 0 if its pixels are not to be compared."""
    is_raw: bool
    named: str | None = None
    """The path or URL that a table's row names. The ``status`` is then that file's."""


def inspect(worker: WorkerContext, photo: Indexed, search: str) -> Inspection:
    """Read the photo and its metadata. Raises an error if it has gone or changed.

    ``search`` is new for each search, so that a worker never relies on what it listed for an earlier one.
    """
    named = named_in_worker(worker, photo.source) if photo.source else None
    status = Status.of(named or photo.image)
    data, source = _read(worker, photo)
    frames, exposure, orientation = Frames(data), Exposure(), 1
    is_raw = frames.header.format == "RAW"
    try:
        count = 0 if is_raw else frames.count()
    except Exception:  # A later page is damaged, so only equal bytes are sure to be a copy.
        count = 0
    try:
        frames = Frames(data)
        entries = set(attachments(frames))
        if not isinstance(frames.header, ExternalFormat):
            exposure, orientation = exposure_of(frames.header), exif_orientation(frames.header)
            entries |= embedded_entries(frames)
    except Exception:  # Damaged metadata raises errors of many types.
        entries = {Entry("metadata that cannot be read", str(photo.content_hash))}
    storage, obstacle = ("", "it is a row that only names a file") if named else storage_of(source)
    if storage == TABLES and source.member:
        entries |= other_columns(source.member, photo.containers)
    elif storage:
        entries |= set(companion_entries(source, entries, orientation, search))
    return Inspection(len(data), status, storage, obstacle, frozenset(entries), exposure, count, is_raw, named)


def named_in_worker(worker: WorkerContext, source: Source) -> str | None:
    """Return the path or URL that a table's row names, or None for any other photo."""
    return named_by(source.member) if source.member and is_table(source.member.shard) else None


def storage_of(source: Source) -> tuple[str, str | None]:
    """Return the photo's storage and any obstacle to deleting it. The storage is empty where nothing is deletable."""
    path = source.location
    if not is_url(path):
        is_link = os.path.islink(source.member.shard if source.member else path)
        storage = DISK if not source.member else TABLES if is_table(source.member.shard) else SHARDS
        return storage, "it is a link" if is_link else None
    if source.member:
        return "", f"it is inside a {'table' if is_table(source.member.shard) else 'shard'} that is not local"
    if bucket := _BUCKET.match(path):
        return bucket[0], None
    return "", "it is neither a local file nor an object in a bucket"


def compare(worker: WorkerContext, first: Indexed, second: Indexed, guess: Box) -> Match | None:
    """Decode both photos and compare them. Raises an error if either cannot be read, or has changed."""
    a, b = (Frames(_read(worker, photo)[0], worker.alone) for photo in (first, second))
    return confirm(a, b, guess)


def are_alike(worker: WorkerContext, first: Indexed, second: Indexed, orientation: int, guess: Box) -> bool:
    """Decode both photos' first frames, and return whether they come from one picture. Raises as ``compare`` does."""
    a, b = (next(iter(Frames(_read(worker, photo)[0], worker.alone))) for photo in (first, second))
    return detail_correlation(a, b, orientation, guess) >= LEAST_CORRELATION


def _read(worker: WorkerContext, photo: Indexed) -> tuple[bytes, Source]:
    """Return the photo's bytes and source. Raise InputError if its content hash has changed."""
    source = photo.source or Source.of_file(photo.image)
    [(path, member)] = places_in(Sources([source]), worker.owner)
    data = bytes(read_file(path or photo.image, member))
    if content_hash_of(data).hex() != photo.content_hash:
        raise InputError(CHANGED)
    return data, source
