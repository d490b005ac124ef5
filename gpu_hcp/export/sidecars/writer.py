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
from gpu_hcp.core.store import Store
from gpu_hcp.core.text import NOT_XML
from gpu_hcp.export.sidecars import keywords
from gpu_hcp.export.sidecars.file import SidecarFile, mentions_gpu_hcp
from gpu_hcp.export.sidecars.fingerprint import fingerprint_of_file, is_same_picture
from gpu_hcp.export.sidecars.permissions import Access, default_mode
from gpu_hcp.export.sidecars.photo_metadata import Metadata, read_metadata, transferable
from gpu_hcp.export.sidecars.properties import merge_properties, overlaid
from gpu_hcp.metadata.copied_keywords import key_of, users_keywords
from gpu_hcp.metadata.copied_properties import users_properties
from gpu_hcp.metadata.keywords import LIGHTROOM, Keyword, Keywords
from gpu_hcp.metadata.namesakes import Namesakes, stated_extension
from gpu_hcp.metadata.packet import TOOLKIT
from gpu_hcp.metadata.record import Record

# Most of the time goes to waiting for the disk to sync, which threads overlap.
_THREADS, _PHOTOS_AT_ONCE = 8, 256
_CACHED_FOLDERS = 64

Status = Literal["created", "updated", "unchanged", "failed", "skipped"]


class TagUpdate(Enum):
    """What happens to the tags in a photo's sidecars. Only ``REPLACE`` writes where no export has written before."""

    REPLACE = auto()
    REMOVE_STALE = auto()
    KEEP = auto()


class Job(NamedTuple):
    """One photo whose sidecars are to be updated."""

    image: str
    """The photo's absolute path."""
    concepts: Sequence[str]
    update: TagUpdate = TagUpdate.REPLACE
    confirmed: Sequence[str] = ()
    """The concepts for which the user answered yes. They are written even if they were deleted from the sidecar."""
    content_hash: str | None = None
    stamp: tuple[int, int] | None = None
    """The file's size and version when it was indexed. With ``content_hash``, it shows whether the file has changed."""
    fingerprint: bytes | None = None
    """The picture's fingerprint, if it is known without decoding."""


class Outcome(NamedTuple):
    """What happened to one photo's sidecars."""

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
    """Write each photo's concepts to its sidecars, and yield one outcome for each photo, in order.

    ``naming`` decides the names of new sidecars: ``full`` for a.jpg.xmp, ``stem`` for a.xmp. ``path_of`` returns a
    concept's path, from the top of its hierarchy down.
    """
    listing = lru_cache(_CACHED_FOLDERS)(Namesakes.in_folder)
    writer = _Writer(naming, dry_run, path_of, default_mode())
    jobs = (Job(*photo) for photo in photos)
    with ThreadPoolExecutor(_THREADS) as pool:
        while block := list(islice(jobs, _PHOTOS_AT_ONCE)):
            yield from pool.map(writer.attempt, block, [listing(os.path.dirname(job.image)) for job in block])


class _Writer(NamedTuple):
    """Updates the sidecars of one photo at a time. It has no mutable state, so threads can share it."""

    naming: str
    dry_run: bool
    path_of: Callable[[str], Keyword]
    new_mode: int

    def attempt(self, job: Job, neighbours: Namesakes) -> Outcome:
        """Run a job. An error becomes the outcome ``failed``."""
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

        # All sidecars are read before any is written, so that nothing changes if one of them cannot be read.
        own, shared = _sidecars_of(photo, neighbours)
        if may_add and job.concepts:
            targets = own or [SidecarFile(_new_name(photo, neighbours, self.naming))]
        else:
            targets = [sidecar for sidecar in own if sidecar.was_exported]
        if not targets:
            return Outcome(job.image, "unchanged")
        embedded, picture = read_metadata(photo), job.fingerprint or fingerprint_of_file(photo)
        user_metadata = {sidecar.path: _users_metadata(sidecar, photo) for sidecar in [*shared, *own]}

        changed = []
        for target in targets:
            others = {
                path: metadata
                for path, metadata in user_metadata.items()
                if path != target.path and _holds_anything(metadata)
            }
            source = embedded
            for metadata in others.values():
                source = Metadata(
                    metadata.keywords.joined(source.keywords), overlaid(source.properties, metadata.properties)
                )
            self._merge(job, target, source, picture)
            if target.save([Access.of_source(path) for path in (photo, *others)], self.new_mode, self.dry_run):
                changed.append(target)
        status: Status = "unchanged"
        if changed:
            status = "updated" if changed[0].exists else "created"
        return Outcome(job.image, status, ", ".join(str(sidecar.path) for sidecar in changed))

    def _merge(self, job: Job, sidecar: SidecarFile, source: Metadata, picture: bytes) -> None:
        """Merge the job's tags and the ``source`` metadata into a sidecar in memory. ``picture`` is the fingerprint."""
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
            record.deleted_tags -= {key_of(path[-1]) for path in self._paths(job.confirmed)}
        elif job.update is TagUpdate.REMOVE_STALE:
            tags = [path for path in tags if key_of(path[-1]) in record.tags]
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
    """Tell whether the photo still has the content that was indexed.

    The file is hashed only if its stamp has changed, which also happens with a new mode or a new hard link.
    """
    if job.content_hash is None or Store.stamp(job.image) == job.stamp:
        return True
    with open(job.image, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().startswith(job.content_hash)


def _sidecars_of(photo: Path, neighbours: Namesakes) -> tuple[list[SidecarFile], list[SidecarFile]]:
    """Return the sidecars that belong to the photo alone, and those that it shares with other photos of its stem."""
    own, shared = [], []
    for path in neighbours.sidecars(photo):
        owners = neighbours.owners(path, _stated_extension_of(path))
        if photo not in owners:
            continue
        sidecar = SidecarFile(path)
        if len(owners) == 1 or _was_written_for(sidecar, owners) == photo:
            own.append(sidecar)
        else:
            shared.append(sidecar)
    return own, shared


def _was_written_for(sidecar: SidecarFile, photos: list[Path]) -> Path | None:
    """Return which of the ``photos`` that now share a sidecar it was exported for, or None if it has no record.

    If that photo is gone, the first one inherits the sidecar.
    """
    if sidecar.record is None:
        return None
    alike = (photo for photo in photos if is_same_picture(sidecar.record.picture, fingerprint_of_file(photo)))
    return next(alike, photos[0])


def _new_name(photo: Path, neighbours: Namesakes, naming: str) -> Path:
    """Return the path for a photo's new sidecar. Raises InputError if it would be shared with another photo."""
    if naming == "stem":
        path = photo.with_suffix(".xmp")
        taken = [sidecar for sidecar in neighbours.sidecars(photo) if sidecar.stem == photo.stem]
        owners = neighbours.owners(path, _stated_extension_of(taken[0] if taken else path))
        if owners == [photo]:
            return path
        if photo in owners:
            rival = next(owner for owner in owners if owner != photo)
            raise InputError(f"it would share {path} with {rival}. Use --sidecar full")
    return photo.with_name(f"{photo.name}.xmp")


def _stated_extension_of(sidecar: Path) -> str:
    """Return the extension that a sidecar says it is for.

    An unreadable sidecar gives an empty string, so that it fails only the photo that it then belongs to.
    """
    try:
        return stated_extension(SidecarFile(sidecar).packet.root)
    except InputError:
        return ""


def _users_metadata(sidecar: SidecarFile, photo: Path) -> Metadata:
    """Return what the user wrote in a sidecar.

    Copies are left out, or two sidecars would preserve each other's forever.
    """
    if sidecar.record is None:
        return Metadata(Keywords.of_packet(sidecar.packet.root), transferable(sidecar.packet.properties(), photo))
    properties = transferable(users_properties(sidecar.packet, sidecar.record), photo)
    return Metadata(users_keywords(sidecar.packet, sidecar.record), properties)


def _holds_anything(metadata: Metadata) -> bool:
    return bool(metadata.properties or metadata.keywords.whole())


def _inferred_record(sidecar: SidecarFile, photo: Path, offered: Keywords, tags: list[Keyword]) -> Record:
    """Return a record for a sidecar that is new, the user's own, or from a release that kept none."""
    created = sidecar.packet.toolkit == TOOLKIT
    # A sidecar that another program has rewritten may still be an export's. Adobe's sidecars name their photo, and
    # already hold all of its metadata.
    may_hide = created or (sidecar.was_exported and not stated_extension(sidecar.packet.root))
    record = Record(created=created, holds_properties=may_hide)
    copied = offered if created else Keywords()
    if sidecar.is_unrecorded_export_before(photo):
        # The keywords that it copied may be those of an earlier photo with the same name.
        copied = copied.joined(keywords.in_every_field(sidecar.packet))
    keywords.infer_entries(sidecar.packet, record, copied)
    keywords.respect_tag_list(sidecar.packet, record, offered, tags)
    return record
