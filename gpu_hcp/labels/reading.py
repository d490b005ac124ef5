"""Reads local labels in any format, finds their photos, and merges the entries of each photo."""

import gc
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.urls import holds_secret
from gpu_hcp.labels import class_codes, in_memory
from gpu_hcp.labels.formats import read_records
from gpu_hcp.labels.in_memory import LabelSource
from gpu_hcp.labels.locator import Names, Search
from gpu_hcp.labels.members import find_members, shards_at
from gpu_hcp.labels.records import Entry, LabelledImage, Labels, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.spellings import before_upload, without_address
from gpu_hcp.labels.splits import Splits
from gpu_hcp.labels.tag_cells import Known, TagCells
from gpu_hcp.labels.text import reading
from gpu_hcp.labels.words import check_concept_count
from gpu_hcp.readers.containers import SEPARATOR

UNLISTED = ("absent", "unknown")
_SIGNED = "its URL holds a password or a signature, which would be stored and shown"
Elsewhere = Callable[[Sequence[str]], list[Path | None]]
"""Takes the names of photos that were not found on disk, and returns a path or None for each."""


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would scan millions of live records repeatedly and double the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_gc_paused()
def read_local_labels(
    labels: LabelSource,
    images: StrPath | None = None,
    *,
    strict: bool = False,
    photos: bool = True,
    unlisted: str | None = None,
    split: str | None = None,
    held_out: bool = False,
    tag_separator: str | None = None,
    known: Known = tuple,
    limited: bool = True,
    elsewhere: Elsewhere | None = None,
) -> Labels:
    """Read a local file or folder of labels, a dict or a table.

    Args:
        labels: A path, a dict from photos to concepts, a DataFrame or an Arrow table.
        images: The photos' folder, if it is not in a usual place.
        strict: Raise InputError for a malformed entry or a missing photo, instead of listing it in ``skipped``.
        photos: If false, no photo is looked for, and each path is the name as written.
        unlisted: Whether a concept that a photo's labels omit is ``absent`` or ``unknown``. With ``unknown``, the
            default for keywords, photos with no concept are left out.
        split: The split to read, if the data set has splits. The default is the training split.
        held_out: Default to the validation or test split instead.
        tag_separator: The text between the tags in a cell.
        known: Returns vocabularies whose names are never mistaken for several tags separated by spaces.
        limited: If false, there may be more than ``MAX_CONCEPTS`` concepts, for a vocabulary to select from.
        elsewhere: Looks up the photos that are not found on disk.
    """
    path = Path(in_memory.name_of(labels))
    if unlisted not in (None, *UNLISTED):
        raise UsageError(f"unknown value {unlisted!r} for --unlisted: use {' or '.join(UNLISTED)}")
    if photos and images is not None and not os.path.isdir(images) and not shards_at([Path(images)]):
        raise InputError(f"there is no folder {images}. Give --images the folder that holds the photos")
    folder = None if images is None else Path(images)
    request = Request(Splits(split, held_out), TagCells(tag_separator, known), folder, photos)
    with reading(path):
        if in_memory.is_path(labels):
            stream, are_keywords = read_records(path, request)
        else:
            stream, are_keywords = in_memory.read(labels, images, request), False
        records = list(stream)
        if in_memory.is_path(labels) and not are_keywords:
            records = class_codes.named(path, records)
    request.splits.check_used(path)
    request.tags.check(path)
    entries = [record for record in records if isinstance(record, Entry)]
    skipped = [record for record in records if isinstance(record, Skipped)]
    if limited:
        check_concept_count(len({concept for entry in entries for concept in entry.concepts}), path)
    if photos:
        groups = _group_by_photo(path, folder, entries, skipped, elsewhere)
    else:
        groups = {}
        for entry in entries:
            if holds_secret(name := without_address(entry.photo)) and "://" in entry.photo:
                skipped.append(Skipped(entry.item, _SIGNED))
            else:
                groups.setdefault(entry.file or (entry.home or Path()) / name, []).append(entry)
    labelled = [_merged(photo, group, skipped) for photo, group in groups.items()]
    concepts = sorted({concept for image in labelled for concept in image.concepts})
    if skipped and (strict or not concepts):
        more = f" (and {len(skipped) - 1} more)" if len(skipped) > 1 else ""
        advice = "Without --strict it is skipped" if concepts else "No usable label is left"
        raise InputError(f"{skipped[0].item}: {skipped[0].reason}{more}. {advice}")
    if not concepts and are_keywords:
        raise InputError(
            f"{path} has no label file, no XMP keyword that a person gave, and no folder for each concept. "
            "Give the labels' file"
        )
    if not concepts:
        raise InputError(f"{path} gives no photo a concept. Give labelled photos")
    unlisted = unlisted or ("unknown" if are_keywords else "absent")
    kept = [image for image in labelled if image.concepts or unlisted == "absent"]
    if any(SEPARATOR in str(image.path) for image in kept[:1]):
        # Only the most recent shards' listings are cached, so each shard's photos must be read together.
        kept.sort(key=lambda image: str(image.path).partition(SEPARATOR)[0])
    chosen = ", ".join(filter(None, request.splits.chosen or ())) or None
    return Labels(kept, concepts, skipped, unlisted, len(labelled) - len(kept), chosen)


def _group_by_photo(
    path: Path, images: Path | None, entries: list[Entry], skipped: list[Skipped], elsewhere: Elsewhere | None
) -> dict[Path, list[Entry]]:
    """Group the entries by their photo's file, and add each missing photo to ``skipped`` once.

    Raises InputError if more than half of the photos are missing.
    """
    photos: dict[Path, list[Entry]] = {}
    found, missing = list(_search(path, images, entries)), []
    if not any(photo for _, photo, _ in found) and (shards := shards_at([images or path.parent])):
        members = find_members([group[0].photo for group, _, _ in found], shards)
        found = [(group, member, images or path.parent) for (group, _, _), member in zip(found, members, strict=True)]
    count = len(found)
    missing += [Skipped(group[0].item, _SIGNED) for group, photo, _ in found if not photo and _is_signed(group[0])]
    found = [(group, photo, folder) for group, photo, folder in found if photo or not _is_signed(group[0])]
    not_found = [group[0].photo for group, photo, _ in found if not photo]
    found_elsewhere = iter(elsewhere(not_found) if elsewhere and not_found else ())
    for group, photo, folder in found:
        if photo := photo or next(found_elsewhere, None) or _extract_embedded(group[0]):
            photos.setdefault(photo, []).extend(group)
        else:
            missing.append(Skipped(group[0].item, f"there is no photo {group[0].photo!r} in {folder}"))
    if 2 * len(missing) > count:
        raise InputError(
            f"{len(missing)} of {count} photos are missing ({missing[0].item}: {missing[0].reason}). "
            "Give --images the folder that holds them"
        )
    skipped.extend(missing)
    return photos


def _is_signed(entry: Entry) -> bool:
    return "://" in entry.photo and holds_secret(entry.photo.strip())


def _search(path: Path, images: Path | None, entries: list[Entry]) -> Iterator[tuple[list[Entry], Path | None, Path]]:
    """Yield, for each photo that is named, its entries, its file or None, and the folder that was searched."""
    yield from (([entry], entry.file, entry.file.parent) for entry in entries if entry.file)
    labelled_stems = {(entry.home, Path(entry.item).stem) for entry in entries if entry.home}
    entries = [entry for entry in entries if not entry.file]
    written = [without_address(entry.photo) if "/" in entry.photo else entry.photo for entry in entries]
    originals = before_upload(written)
    search = Search(images.parent if images and not images.is_dir() else images, uploaded=any(originals))
    sets: dict[tuple[Path | None, str, str], dict[Names, list[Entry]]] = {}
    for entry, name, original in zip(entries, written, originals, strict=True):
        # A name that was copied from another photo's label file must not lead to that photo.
        label_stem = Path(entry.item).stem if entry.aliases else ""
        aliases = [
            n for n in entry.aliases if (stem := Path(n).stem) == label_stem or (entry.home, stem) not in labelled_stems
        ]
        aliases += [original] if original else []
        # If the user gave a folder, photos are looked for around the label file that was found in it.
        file = "" if entry.home else entry.item.rpartition(", ")[0]
        sets.setdefault((entry.home, file, entry.subset), {}).setdefault((name, *aliases), []).append(entry)
    for (home, file, subset), groups in sets.items():
        labels = path if path.is_file() else Path(file)
        folder, found = search.for_folder(home, list(groups)) if home else search.for_file(labels, list(groups), subset)
        for group, photo in zip(groups.values(), found, strict=True):
            # URLs with one path are different photos if their hosts or queries differ.
            by_url: dict[str, list[Entry]] = {}
            for entry in group:
                by_url.setdefault(entry.photo.strip() if not photo and "://" in entry.photo else "", []).append(entry)
            yield from ((same, photo, folder) for same in by_url.values())


def _extract_embedded(entry: Entry) -> Path | None:
    """Save a photo that exists only inside its label file to a temporary file, which lasts as long as the process."""
    if not entry.embedded or not (data := entry.embedded()):
        return None
    with reading(entry.item):
        photo = Path(tempfile.mkdtemp(dir=_scratch().name), Path(entry.item).stem + ".jpg")
        photo.write_bytes(data)
    return photo


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gpu-hcp-")


def _merged(photo: Path, group: list[Entry], skipped: list[Skipped]) -> LabelledImage:
    """Merge one photo's entries. Boxes that were drawn at a different declared size are added to ``skipped``."""
    size = next((entry.size for entry in group if entry.size and entry.boxes), group[0].size)
    boxes = []
    for entry in group:
        if entry.size in (size, None):
            boxes += entry.boxes
        elif entry.boxes:
            skipped.append(Skipped(entry.item, "listed before with another size; these boxes are left out"))
    concepts = dict.fromkeys(concept for entry in group for concept in entry.concepts)
    unsure = dict.fromkeys(concept for entry in group for concept in entry.unsure if concept not in concepts)
    return LabelledImage(photo, tuple(concepts), tuple(dict.fromkeys(boxes)), size, tuple(unsure))
