"""Reads keywords as labels, from inside a photo and from its sidecars ``a.xmp`` and ``a.jpg.xmp``."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.documents import load_xml, root_tag
from gpu_hcp.labels.folders import skipped_for
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.text import read_start, reading
from gpu_hcp.labels.words import concept_name
from gpu_hcp.metadata.embedded import embedded
from gpu_hcp.metadata.keywords import Keywords
from gpu_hcp.metadata.namesakes import Namesakes, is_raw, is_sidecar, stated_extension
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS


def recognises(start: bytes) -> bool:
    return root_tag(start) in (b"xmpmeta", b"xapmeta", b"RDF")


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_EXTENSIONS


def concepts_of(keywords: Keywords) -> list[str]:
    """Return the last name of every keyword that a person gave, as a concept."""
    return [concept_name(keyword[-1]) for keyword in keywords.personal()]


def read(path: Path) -> Iterator[Entry | Skipped]:
    """Read one sidecar, or one photo together with its sidecars."""
    namesakes = Namesakes.in_folder(path.parent)
    if is_photo(path):
        yield from _read_photo(path, namesakes, set())
    else:
        yield _read_sidecar(path, namesakes)


def read_files(files: list[Path]) -> Iterator[Entry | Skipped]:
    """Yield an entry for every photo in ``files``, with keywords or not, and for every sidecar whose photo is
    elsewhere.
    """
    namesakes = Namesakes(files)
    claimed: set[Path] = set()
    for photo in filter(is_photo, files):
        yield from _read_photo(photo, namesakes, claimed)
    others = {name for file in files if not is_sidecar(file) for name in (file, file.parent / file.stem)}
    for sidecar in (file for file in files if is_sidecar(file) and file not in claimed):
        try:
            entry = _read_sidecar(sidecar, namesakes)
        except InputError as error:
            yield skipped_for(sidecar, error)
            continue
        if entry.concepts and sidecar.parent / sidecar.stem in others:
            yield Skipped(entry.item, "its photo is missing, or in a format that is not read")
        elif entry.concepts:
            yield entry


def _read_photo(photo: Path, namesakes: Namesakes, claimed: set[Path]) -> Iterator[Entry | Skipped]:
    """Yield the entry of a photo with its embedded and sidecar keywords, and add its sidecars to ``claimed``."""
    found = []
    try:
        # A missing file or a pipe is reported later, when it is decoded.
        if os.path.isfile(photo):
            with reading(photo):
                inside = embedded(photo)
            yield from (skipped_for(photo, fault) for fault in inside.faults[:1])
            found.append(inside.keywords)
            _check_names(inside.keywords, photo)
    except InputError as error:
        found.clear()
        yield skipped_for(photo, error)
    for sidecar in namesakes.sidecars(photo):
        try:
            keywords, stated = _load(sidecar)
        except InputError as error:
            if photo in namesakes.owners(sidecar, "") and sidecar not in claimed:
                claimed.add(sidecar)
                yield skipped_for(sidecar, error)
            continue
        if photo in namesakes.owners(sidecar, stated):
            claimed.add(sidecar)
            found.append(keywords)
    yield Entry(str(photo), photo.name, concepts_of(Keywords().joined(*found)), home=photo.parent, file=photo)


def _check_names(keywords: Keywords, photo: Path) -> None:
    """Raise InputError if a keyword is not a valid name. IPTC and EXIF can hold characters that XML cannot."""
    try:
        concepts_of(keywords)
    except InputError as error:
        raise InputError(f"{photo}: {error}") from error


def _load(sidecar: Path) -> tuple[Keywords, str]:
    """Return a sidecar's keywords, and the extension of the file that it says it belongs to."""
    read_start(sidecar)  # Refuses a pipe, which would block.
    packet = load_xml(sidecar)
    return Keywords.of_packet(packet), stated_extension(packet)


def _read_sidecar(path: Path, namesakes: Namesakes) -> Entry:
    """Return the entry of a sidecar whose photo has still to be located."""
    keywords, stated = _load(path)
    entry = Entry.for_label_file(path)
    entry.concepts = concepts_of(keywords)
    # The stem alone would find the JPEG of a RAW and JPEG pair, so the owners' full names come first.
    names = [owner.name for owner in namesakes.owners(path, stated) if stated or is_raw(owner)]
    if stated and not is_photo(Path(path.stem)):
        names += [path.stem + stated, path.stem + stated.upper()]
    entry.photo, *aliases = dict.fromkeys([*names, entry.photo])
    entry.aliases = tuple(aliases)
    return entry
