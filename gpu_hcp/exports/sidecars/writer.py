"""Keeps the XMP sidecars beside each photo up to date. Photos are only ever read."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from gpu_hcp.core.errors import GpuHcpError, InputError
from gpu_hcp.exports.sidecars import keywords
from gpu_hcp.exports.sidecars.file import SidecarFile, mentions_gpu_hcp
from gpu_hcp.exports.sidecars.fingerprint import fingerprint_of_file, is_same_picture
from gpu_hcp.exports.sidecars.packet import TOOLKIT
from gpu_hcp.exports.sidecars.permissions import Access, default_mode
from gpu_hcp.exports.sidecars.photo_metadata import Metadata, read_metadata, transferable
from gpu_hcp.exports.sidecars.properties import merge_properties, overlaid, users_properties
from gpu_hcp.exports.sidecars.record import Record
from gpu_hcp.io.labels.keywords import LIGHTROOM, Keyword, Keywords
from gpu_hcp.io.labels.keywords_sidecars import Namesakes, stated_extension
from gpu_hcp.io.labels.words import NOT_XML
from gpu_hcp.io.store import Store

# Most of the time goes to waiting for the disk to sync, which threads overlap.
_THREADS, _PHOTOS_AT_ONCE = 8, 256
_FOLDERS_REMEMBERED = 64

Status = Literal["created", "updated", "unchanged", "failed", "skipped"]


class TagUpdate(Enum):
    """What happens to the tags in a photo's sidecars. Only ``REPLACE`` writes where no export has written before."""

    REPLACE = auto()
    REMOVE_STALE = auto()
    KEEP = auto()


class Job(NamedTuple):
    image: str
    """The photo's absolute path."""
    concepts: Sequence[str]
    update: TagUpdate = TagUpdate.REPLACE
    confirmed: Sequence[str] = ()
    """The concepts for which the user answered yes. They are written even if they were deleted from the sidecar."""
    content_hash: str | None = None
    stamp: tuple[int, int] | None = None
    """With ``content_hash``, the version of the file that the concepts were found in."""
    fingerprint: bytes | None = None
    """The picture's, if it is known without decoding."""


class Outcome(NamedTuple):
    image: str
    status: Status
    detail: str = ""
    """The sidecars that were written, or the reason why none was."""


def write_sidecars(
    photos: Iterable[Job | tuple[str, Sequence[str]]],
    naming: str = "full",
    dry_run: bool = False,
    path_of: Callable[[str], Keyword] = lambda concept: (concept,),
) -> Iterator[Outcome]:
    """Write each photo's concepts to its sidecars, and yield one outcome for each, in order.

    ``naming`` is that of new sidecars: ``full`` for a.jpg.xmp, ``stem`` for a.xmp. ``path_of`` gives the names that
    a concept is written as, from the top of its hierarchy down.
    """
    listing = lru_cache(_FOLDERS_REMEMBERED)(Namesakes.in_folder)
    writer = _Writer(naming, dry_run, path_of, default_mode())
    jobs = (Job(*photo) for photo in photos)
    with ThreadPoolExecutor(_THREADS) as pool:
        while block := list(islice(jobs, _PHOTOS_AT_ONCE)):
            yield from pool.map(writer.attempt, block, [listing(os.path.dirname(job.image)) for job in block])


class _Writer(NamedTuple):
    naming: str
    dry_run: bool
    path_of: Callable[[str], Keyword]
    new_mode: int

    def attempt(self, job: Job, neighbours: Namesakes) -> Outcome:
        try:
            return self._write(job, neighbours)
        except GpuHcpError as error:
            return Outcome(job.image, "failed", str(error))
        except OSError as error:
            return Outcome(job.image, "failed", f"cannot use {error.filename or job.image}: {error.strerror or error}")

    def _write(self, job: Job, neighbours: Namesakes) -> Outcome:
        photo, may_add = Path(job.image), job.update is TagUpdate.REPLACE
        if not (may_add or (os.path.isfile(photo) and any(map(mentions_gpu_hcp, neighbours.sidecars(photo))))):
            return Outcome(job.image, "unchanged")
        if not os.path.isfile(photo) or not os.access(photo.parent, os.R_OK):
            raise InputError("the photo is gone, or its folder cannot be read. Run gpu-hcp index again")
        if not _is_as_indexed(job):
            return Outcome(job.image, "skipped", "it has changed since it was indexed. Run gpu-hcp index again")

        # All are read before any is written, so that one which cannot be read changes nothing.
        own, shared = _sidecars_of(photo, neighbours)
        if may_add and job.concepts:
            targets = own or [SidecarFile(_new_name(photo, neighbours, self.naming))]
        else:
            targets = [sidecar for sidecar in own if sidecar.was_exported]
        if not targets:
            return Outcome(job.image, "unchanged")
        inside, picture = read_metadata(photo), job.fingerprint or fingerprint_of_file(photo)
        users = {sidecar.path: _users_metadata(sidecar, photo) for sidecar in [*shared, *own]}

        changed = []
        for target in targets:
            others = {path: each for path, each in users.items() if path != target.path and _holds_anything(each)}
            source = inside
            for each in others.values():
                source = Metadata(each.keywords.joined(source.keywords), overlaid(source.properties, each.properties))
            self._merge(job, target, source, picture)
            if target.save([Access.of_source(path) for path in (photo, *others)], self.new_mode, self.dry_run):
                changed.append(target)
        status: Status = "unchanged" if not changed else "updated" if changed[0].exists else "created"
        return Outcome(job.image, status, ", ".join(str(each.path) for each in changed))

    def _merge(self, job: Job, sidecar: SidecarFile, source: Metadata, picture: bytes) -> None:
        packet, tags = sidecar.packet, self._paths(job.concepts)
        inferred = sidecar.record is None
        if sidecar.record is None:
            sidecar.record = _inferred_record(sidecar, Path(job.image), source.keywords, tags)
        record = sidecar.record
        same_picture = is_same_picture(record.picture, picture)
        if not (same_picture and record.picture):
            record.picture = picture
        if same_picture:
            keywords.note_deletions(packet, record, source.keywords, inferred)
        else:
            record.deleted_tags, record.deleted_keywords = set(), set()

        if job.update is TagUpdate.REPLACE:
            record.deleted_tags -= {keywords.key_of(path[-1]) for path in self._paths(job.confirmed)}
        elif job.update is TagUpdate.REMOVE_STALE:
            tags = [path for path in tags if keywords.key_of(path[-1]) in record.tags]
        else:
            tags = keywords.recorded_tags(packet, record) if same_picture else []
        keywords.merge_keywords(packet, record, tags, source.keywords)
        if record.holds_properties:
            merge_properties(packet, record, source.properties, same_picture)
        record.write(packet)

    def _paths(self, concepts: Sequence[str]) -> list[Keyword]:
        """Return each concept's path, with names that XML and the hierarchical fields can hold."""
        paths = ([NOT_XML.sub("", name).strip() for name in self.path_of(concept)] for concept in concepts)
        return [tuple(LIGHTROOM.spell((name,)) for name in path) for path in paths if all(path)]


def _is_as_indexed(job: Job) -> bool:
    """The file is read only if its stamp has changed, as it also does with a new mode or a new link."""
    if job.content_hash is None or Store.stamp(job.image) == job.stamp:
        return True
    with open(job.image, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().startswith(job.content_hash)


def _sidecars_of(photo: Path, neighbours: Namesakes) -> tuple[list[SidecarFile], list[SidecarFile]]:
    """Return the sidecars that are the photo's alone, and those that it shares with others of its stem."""
    own, shared = [], []
    for path in neighbours.sidecars(photo):
        owners = neighbours.owners(path, _stated(path))
        if photo not in owners:
            continue
        sidecar = SidecarFile(path)
        if len(owners) == 1 or _was_written_for(sidecar, owners) == photo:
            own.append(sidecar)
        else:
            shared.append(sidecar)
    return own, shared


def _was_written_for(sidecar: SidecarFile, photos: list[Path]) -> Path | None:
    """Of photos that have come to share a sidecar, return the one whose it was. If that is gone, the first has it."""
    if sidecar.record is None:
        return None
    alike = (each for each in photos if is_same_picture(sidecar.record.picture, fingerprint_of_file(each)))
    return next(alike, photos[0])


def _new_name(photo: Path, neighbours: Namesakes, naming: str) -> Path:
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
        return stated_extension(SidecarFile(sidecar).packet.root)
    except InputError:
        return ""


def _users_metadata(sidecar: SidecarFile, photo: Path) -> Metadata:
    """Return what the user wrote in a sidecar. Its copies are left out, or two sidecars would keep each other's."""
    if sidecar.record is None:
        return Metadata(Keywords.of_packet(sidecar.packet.root), transferable(sidecar.packet.properties(), photo))
    properties = transferable(users_properties(sidecar.packet, sidecar.record), photo)
    return Metadata(keywords.users_keywords(sidecar.packet, sidecar.record), properties)


def _holds_anything(metadata: Metadata) -> bool:
    return bool(metadata.properties or metadata.keywords.whole())


def _inferred_record(sidecar: SidecarFile, photo: Path, offered: Keywords, tags: list[Keyword]) -> Record:
    """Return a record for a sidecar that is new, the user's own, or from a release that kept none."""
    created = sidecar.packet.toolkit == TOOLKIT
    # One that another program has rewritten may still be an export's. Adobe's name their photo, and are complete.
    may_hide = created or (sidecar.was_exported and not stated_extension(sidecar.packet.root))
    record = Record(created=created, holds_properties=may_hide)
    copied = offered if created else Keywords()
    if sidecar.is_unrecorded_export_before(photo):
        # The keywords that it took over may be those of the photo that had this name before.
        copied = copied.joined(keywords.in_every_field(sidecar.packet))
    keywords.infer_entries(sidecar.packet, record, copied)
    keywords.respect_tag_list(sidecar.packet, record, offered, tags)
    return record
