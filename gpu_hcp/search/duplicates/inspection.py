"""What workers do with candidates: check that a file is as it was indexed, and compare two files."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.urls import is_url
from gpu_hcp.io.images.files import digest_of, places_in, read_file
from gpu_hcp.io.images.frames import Frames
from gpu_hcp.io.images.source import Source
from gpu_hcp.io.images.sources import Sources
from gpu_hcp.io.workers import Seat
from gpu_hcp.search.duplicates.alignment import Box
from gpu_hcp.search.duplicates.attachments import attachments
from gpu_hcp.search.duplicates.companions import companion_entries
from gpu_hcp.search.duplicates.confirming import Match, confirm
from gpu_hcp.search.duplicates.metadata import Entry, Exposure, embedded_entries, exposure_of

CHANGED = "it has changed since it was indexed"


class Indexed(NamedTuple):
    """A photo as the index knows it."""

    image: str
    content_hash: str | None
    source: Source | None = None
    """Given only where a worker could not find the photo by its name."""


class Status(NamedTuple):
    """Of a local file, after following any links."""

    device: int
    inode: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: str) -> "Status | None":
        """Return None if there is no such file."""
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        return cls(found.st_dev, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)


@dataclass(frozen=True)
class Inspection:
    """A photo that still has its indexed content."""

    size: int
    status: Status | None
    """None for a tar member or an object."""
    obstacle: str | None
    """Why it is no file that could be deleted, as in "it is a link"."""
    entries: frozenset[Entry]
    exposure: Exposure
    frames: int
    """The number of pages or frames; 0 if its pixels are not to be compared."""
    is_raw: bool


def inspect(seat: Seat, photo: Indexed) -> Inspection:
    """Read the photo and its metadata. Raises an error if it has gone or changed."""
    status = None if is_url(photo.image) else Status.of(photo.image)
    data, source = _read(seat, photo)
    frames, exposure, entries = Frames(data), Exposure(), set[Entry]()
    is_raw = frames.header.format == "RAW"
    try:
        count = 0 if is_raw else frames.count()
    except Exception:  # A later page is damaged, so only equal bytes are sure to be a copy.
        count = 0
    try:
        frames = Frames(data)
        exposure = exposure_of(frames.header)
        entries = {*attachments(frames), *embedded_entries(frames)}
    except Exception:  # Damaged metadata raises errors of many types.
        entries = {Entry("metadata that cannot be read", str(photo.content_hash))}
    obstacle = None
    if source.member:
        obstacle = "it is inside an archive"
    elif is_url(photo.image):
        obstacle = "it is not a local file"
    else:
        entries |= set(companion_entries(photo.image, entries))
        if os.path.islink(photo.image):
            obstacle = "it is a link"
    return Inspection(len(data), status, obstacle, frozenset(entries), exposure, count, is_raw)


def compare(seat: Seat, first: Indexed, second: Indexed, guess: Box) -> Match | None:
    """Decode both photos and compare them. Raises an error if either cannot be read, or has changed."""
    a, b = (Frames(_read(seat, photo)[0], seat.alone) for photo in (first, second))
    return confirm(a, b, guess)


def _read(seat: Seat, photo: Indexed) -> tuple[bytes, Source]:
    source = photo.source or Source.of_file(photo.image)
    [(path, member)] = places_in(Sources([source]), seat.owner)
    data = bytes(read_file(path or photo.image, member))
    if digest_of(data).hex() != photo.content_hash:
        raise InputError(CHANGED)
    return data, source
