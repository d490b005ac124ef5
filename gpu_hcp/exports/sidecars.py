"""Keeps an XMP sidecar beside each photo up to date. Photos are only ever read."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from gpu_hcp.core.errors import GpuHcpError, InputError
from gpu_hcp.core.files import check_writable, replacing
from gpu_hcp.exports.xmp import EMPTY_PACKET, Keyword, Packet
from gpu_hcp.io.images.decoder import open_header
from gpu_hcp.io.images.exclusion import PHOTO_EXTENSIONS
from gpu_hcp.io.images.quiet import quietly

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
    neighbours: dict[str, list[str]]
    """The photos and sidecars of its folder, by their names without the last extension."""


def write_sidecars(
    photos: Iterable[tuple[str, Sequence[str]]], naming: str = "full", dry_run: bool = False
) -> Iterator[Outcome]:
    """One outcome for each (absolute path, concepts), in order.

    ``naming`` is that of new sidecars: ``full`` for a.jpg.xmp, ``stem`` for a.xmp.
    """
    listing = lru_cache(_FOLDERS_REMEMBERED)(_by_stem)
    jobs = (_Job(image, concepts, listing(os.path.dirname(image))) for image, concepts in photos)

    def attempt(job: _Job) -> Outcome:
        try:
            return _write(job, naming, dry_run)
        except GpuHcpError as error:
            return Outcome(job.image, "failed", str(error))

    with ThreadPoolExecutor(_THREADS) as pool:
        while block := list(islice(jobs, _PHOTOS_AT_ONCE)):
            yield from pool.map(attempt, block)


def _by_stem(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    try:
        for name in os.listdir(folder):
            if name.lower().endswith((*PHOTO_EXTENSIONS, ".xmp")):
                names[os.path.splitext(name)[0]].append(os.path.join(folder, name))
    except OSError:
        pass  # Each of its photos then fails by name.
    return dict(names)


def _write(job: _Job, naming: str, dry_run: bool) -> Outcome:
    image, name = job.image, os.path.basename(job.image)
    if not os.path.isfile(image) or not os.access(os.path.dirname(image), os.R_OK):
        raise InputError("the photo is gone, or its folder cannot be read. Run gpu-hcp index again")
    namesakes = job.neighbours.get(os.path.splitext(name)[0], [])
    by_stem = [path for path in namesakes if _is_sidecar(path)]
    rivals = [path for path in namesakes if not _is_sidecar(path) and path != image]
    by_name = [path for path in job.neighbours.get(name, []) if _is_sidecar(path)]
    if existing := list(dict.fromkeys(by_name + ([] if rivals else by_stem))):
        # All are read before any is written, so that a failure changes nothing.
        packets = {path: _read(path) for path in existing}
        changed = [path for path, packet in packets.items() if packet.merge(job.concepts)]
        for path in changed:
            _save(path, packets[path], dry_run)
        return Outcome(image, "updated" if changed else "unchanged", ", ".join(changed))
    if not job.concepts:
        return Outcome(image, "unchanged")
    path = (image if naming == "full" else os.path.splitext(image)[0]) + ".xmp"
    if rivals and naming == "stem":
        raise InputError(f"it would share {path} with {rivals[0]}. Use --sidecar full")
    # Photo managers prefer the new sidecar to the keywords that they showed until now.
    inherited = [keyword for shared in by_stem for keyword in _read(shared).user_keywords()]
    # The listing may be old, or the file system may ignore case.
    packet = _read(path) if os.path.lexists(path) else Packet(EMPTY_PACKET)
    packet.merge(job.concepts, inherited + _embedded_keywords(image))
    _save(path, packet, dry_run)
    return Outcome(image, "created", path)


def _is_sidecar(path: str) -> bool:
    return path[-4:].lower() == ".xmp"


def _read(path: str) -> Packet:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SIDECAR_BYTES:
            raise InputError(f"it is not a regular file of at most {MAX_SIDECAR_BYTES >> 20} MiB")
        with open(path, "rb") as stream:
            return Packet(stream.read())
    except (OSError, InputError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"left {path} alone: {reason}. Repair or remove it") from error


def _embedded_keywords(image: str) -> list[Keyword]:
    try:
        with open(image, "rb") as stream, quietly:
            content = open_header(stream).info.get("xmp")
        return Packet(content.rstrip(b"\0")).user_keywords() if content else []
    except Exception:  # Damaged metadata raises errors of many types, and shows no keyword in any tool.
        return []


def _save(path: str, packet: Packet, dry_run: bool) -> None:
    """A link stays a link, and the file keeps its permissions."""
    target = os.path.realpath(path)
    mode = stat.S_IMODE(os.stat(target).st_mode) if os.path.exists(target) else None
    if mode is not None and not mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        raise InputError(f"left {path} alone: it is read-only. Make it writable")
    if dry_run:
        return check_writable(target)
    with replacing(target) as stream:
        stream.write(packet.to_bytes())
        if mode is not None:
            os.fchmod(stream.fileno(), mode)
