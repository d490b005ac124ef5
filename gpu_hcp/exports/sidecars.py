"""Keeps an XMP sidecar beside each photo up to date. Photos are only ever read."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from gpu_hcp.core.errors import GpuHcpError, InputError
from gpu_hcp.core.files import check_writable, replacing
from gpu_hcp.exports.xmp import EMPTY_PACKET, Packet
from gpu_hcp.io.labels.keywords import Keywords
from gpu_hcp.io.labels.keywords_embedded import embedded
from gpu_hcp.io.labels.keywords_sidecars import Namesakes, stated_extension

MAX_SIDECAR_BYTES = 64 << 20
# Most of the time goes to waiting for the disk to sync, which threads overlap.
_THREADS, _PHOTOS_AT_ONCE = 8, 256
_FOLDERS_REMEMBERED = 64

Status = Literal["created", "updated", "unchanged", "failed"]


class Outcome(NamedTuple):
    image: str
    status: Status
    detail: str = ""
    """The sidecars that were written, or the reason for a failure."""


class _Job(NamedTuple):
    image: str
    concepts: Sequence[str]
    neighbours: Namesakes


def write_sidecars(
    photos: Iterable[tuple[str, Sequence[str]]], naming: str = "full", dry_run: bool = False
) -> Iterator[Outcome]:
    """One outcome for each (absolute path, concepts), in order.

    ``naming`` is that of new sidecars: ``full`` for a.jpg.xmp, ``stem`` for a.xmp.
    """
    listing = lru_cache(_FOLDERS_REMEMBERED)(Namesakes.in_folder)
    jobs = (_Job(image, concepts, listing(os.path.dirname(image))) for image, concepts in photos)

    def attempt(job: _Job) -> Outcome:
        try:
            return _write(job, naming, dry_run)
        except GpuHcpError as error:
            return Outcome(job.image, "failed", str(error))
        except OSError as error:
            return Outcome(job.image, "failed", f"cannot use {error.filename or job.image}: {error.strerror or error}")

    with ThreadPoolExecutor(_THREADS) as pool:
        while block := list(islice(jobs, _PHOTOS_AT_ONCE)):
            yield from pool.map(attempt, block)


def _write(job: _Job, naming: str, dry_run: bool) -> Outcome:
    image, photo = job.image, Path(job.image)
    if not os.path.isfile(photo) or not os.access(photo.parent, os.R_OK):
        raise InputError("the photo is gone, or its folder cannot be read. Run gpu-hcp index again")
    owners = {path: job.neighbours.owners(path, _stated(path)) for path in job.neighbours.sidecars(photo)}
    # All are read before any is written, so that a failure changes nothing.
    packets = {path: _read(path) for path in owners if photo in owners[path]}
    existing = [path for path in packets if owners[path] == [photo]]
    if not (existing or job.concepts):
        return Outcome(image, "unchanged")
    targets = existing or [_new_sidecar(photo, job.neighbours, naming)]
    if not existing:
        # The listing may be old, or the file system may ignore case.
        packets[targets[0]] = _read(targets[0]) if os.path.lexists(targets[0]) else Packet(EMPTY_PACKET)
    # Photo managers prefer a sidecar to the keywords that they would show without it.
    inside = embedded(photo)
    if inside.unread and job.concepts:
        raise InputError(f"a sidecar would hide keywords that cannot be read: {inside.unread[0]}")
    inherited = Keywords().joined(*(Keywords.of_packet(each.root) for each in packets.values()), inside.keywords)
    changed = [path for path in targets if packets[path].merge(job.concepts, inherited)]
    for path in changed:
        _save(path, packets[path], dry_run)
    status: Status = "unchanged" if not changed else "updated" if existing else "created"
    return Outcome(image, status, ", ".join(map(str, changed)))


def _new_sidecar(photo: Path, neighbours: Namesakes, naming: str) -> Path:
    if naming == "stem":
        path = photo.with_suffix(".xmp")
        taken = [each for each in neighbours.sidecars(photo) if each.stem == photo.stem]
        owners = neighbours.owners(path, _stated(taken[0] if taken else path))
        if owners == [photo]:
            return path
        if photo in owners:
            rival = next(owner for owner in owners if owner != photo)
            raise InputError(f"it would share {path} with {rival}. Use --sidecar full")
    return photo.with_name(f"{photo.name}.xmp")


def _stated(sidecar: Path) -> str:
    """One that cannot be read fails only the photo that it then belongs to."""
    try:
        return stated_extension(_read(sidecar).root)
    except InputError:
        return ""


def _read(path: Path) -> Packet:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SIDECAR_BYTES:
            raise InputError(f"it is not a regular file of at most {MAX_SIDECAR_BYTES >> 20} MiB")
        with open(path, "rb") as stream:
            return Packet(stream.read())
    except (OSError, InputError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"left {path} alone: {reason}. Repair or remove it") from error


def _save(path: Path, packet: Packet, dry_run: bool) -> None:
    """A link stays a link."""
    target, old = os.path.realpath(path), None
    with suppress(FileNotFoundError):
        old = os.stat(target)
    if old and not old.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        raise InputError(f"left {path} alone: it is read-only. Make it writable")
    if dry_run:
        return check_writable(target)
    with replacing(target) as stream:
        if old:
            _take_over(stream.fileno(), target, old)
        stream.write(packet.to_bytes())


def _take_over(descriptor: int, path: str, old: os.stat_result) -> None:
    """Gives the new file the old one's owner, group, access list and mode."""
    new = os.fstat(descriptor)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with suppress(OSError):
            os.fchown(descriptor, old.st_uid, old.st_gid)
        # Some file systems report success and change nothing.
        new = os.fstat(descriptor)
        if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
            raise InputError(f"left {path} alone: its owner or group would change. Run the export as its owner")
    # Only Linux has these calls, and not every file system has the attributes.
    with suppress(AttributeError, OSError):
        for name in os.listxattr(path):
            with suppress(OSError):
                os.setxattr(descriptor, name, os.getxattr(path, name))
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
