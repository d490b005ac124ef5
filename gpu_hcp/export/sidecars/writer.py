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
from gpu_hcp.export.sidecars import keywords, markers
from gpu_hcp.export.sidecars.file import SidecarFile, mentions_gpu_hcp
from gpu_hcp.export.sidecars.fingerprint import fingerprint_of_file, is_same_picture
from gpu_hcp.export.sidecars.permissions import Access, default_mode
from gpu_hcp.export.sidecars.photo_metadata import Metadata, read_metadata, transferable
from gpu_hcp.export.sidecars.properties import merge_properties, overlaid
from gpu_hcp.metadata.copied_keywords import key_of, users_keywords
from gpu_hcp.metadata.copied_properties import users_properties
from gpu_hcp.metadata.keywords import LIGHTROOM, Keyword, Keywords
from gpu_hcp.metadata.namesakes import Namesakes, stated_extension
from gpu_hcp.metadata.packet import TOOLKIT, Packet, Properties, new_property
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


class TaggedShot(NamedTuple):
    """One shot of a video. Its times are in seconds."""

    start: float
    end: float
    concepts: Sequence[str]
    fingerprint: bytes


class Job(NamedTuple):
    """One photo or video whose sidecars are to be updated."""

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
    shots: Sequence[TaggedShot] = ()
    """A video's shots, in order. Its ``concepts`` are those of all of them."""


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
            if job.shots:
                # A new mode alone makes a video count as changed, and its sidecars must not stay open meanwhile.
                self._restrict(photo, neighbours)
            return Outcome(job.image, "skipped", "it has changed since it was indexed. Run gpu-hcp index again")

        # All sidecars are read before any is written, so that nothing changes if one of them cannot be read.
        own, shared = _sidecars_of(photo, neighbours)
        if may_add and job.concepts:
            targets = own or [_new_sidecar(job, _new_name(photo, neighbours, self.naming))]
        else:
            targets = [sidecar for sidecar in own if sidecar.was_exported]
        if not targets:
            return Outcome(job.image, "unchanged")
        embedded, picture = _metadata_of(job), job.fingerprint or fingerprint_of_file(photo)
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

    def _restrict(self, photo: Path, neighbours: Namesakes) -> None:
        """Close the exported sidecars to those who cannot read the photo, and leave their content as it is."""
        for sidecar in _sidecars_of(photo, neighbours)[0]:
            if sidecar.was_exported:
                sidecar.save([Access.of_source(photo)], self.new_mode, self.dry_run)

    def _merge(self, job: Job, sidecar: SidecarFile, source: Metadata, picture: bytes) -> None:
        """Merge the job's tags and the ``source`` metadata into a sidecar in memory. ``picture`` is the fingerprint."""
        packet, tags = sidecar.packet, self._paths(job.concepts)
        inferred = sidecar.record is None
        if sidecar.record is None:
            sidecar.record = _inferred_record(sidecar, Path(job.image), source.keywords, tags)
        record = sidecar.record
        # A video is still the same one as long as it has the shot that was recorded.
        pictures = (picture, *(shot.fingerprint for shot in job.shots))
        same_picture = any(is_same_picture(record.picture, each) for each in pictures)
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
            properties = self._with_markers(job, packet, record, source.properties) if job.shots else source.properties
            merge_properties(packet, record, properties, same_picture)
        record.write(packet)

    def _with_markers(self, job: Job, packet: Packet, record: Record, source: Properties) -> Properties:
        """Return ``source`` with the shots' markers, which name only the tags that the keyword fields now hold."""

        def written(shot: TaggedShot) -> list[str]:
            return [path[-1] for path in self._paths(shot.concepts) if key_of(path[-1]) in record.tags]

        track = markers.track_of((shot.start, shot.end, written(shot)) for shot in job.shots)
        markers.update_track(users_properties(packet, record), track)
        return markers.with_track(source, track)

    def _paths(self, concepts: Sequence[str]) -> list[Keyword]:
        """Return each concept's path, with names that XML and the hierarchical fields can hold."""
        paths = ([NOT_XML.sub("", name).strip() for name in self.path_of(concept)] for concept in concepts)
        return [tuple(LIGHTROOM.spell((name,)) for name in path) for path in paths if all(path)]


def _is_as_indexed(job: Job) -> bool:
    """Tell whether the photo still has the content that was indexed.

    The file is hashed only if its stamp has changed, which also happens with a new mode or a new hard link. A video
    has only its stamp to go by, since the index holds hashes of its frames alone.
    """
    if job.shots:
        return Store.stamp(job.image) == job.stamp
    if job.content_hash is None or Store.stamp(job.image) == job.stamp:
        return True
    with open(job.image, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().startswith(job.content_hash)


def _metadata_of(job: Job) -> Metadata:
    if not job.shots:
        return read_metadata(Path(job.image))
    from gpu_hcp.export.sidecars.video_metadata import read_video_metadata  # It imports PyAV.

    return read_video_metadata(Path(job.image))


def _new_sidecar(job: Job, path: Path) -> SidecarFile:
    """Return an empty sidecar. A video's ``a.xmp`` names its extension, or a later photo ``a.jpg`` would take it."""
    sidecar, file = SidecarFile(path), Path(job.image)
    if job.shots and path.stem == file.stem:
        sidecar.packet.set_property(new_property("photoshop:SidecarForExtension", [file.suffix[1:]]))
    return sidecar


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
