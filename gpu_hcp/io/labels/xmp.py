"""Reads the keywords that photo managers keep in XMP: inside a photo, in ``a.xmp`` and in ``a.jpg.xmp``."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.images.decoder import open_header
from gpu_hcp.io.images.exclusion import PHOTO_EXTENSIONS
from gpu_hcp.io.images.quiet import quietly
from gpu_hcp.io.labels.documents import load_xml, root_tag
from gpu_hcp.io.labels.folders import skipped_for
from gpu_hcp.io.labels.records import Entry, Skipped
from gpu_hcp.io.labels.words import concept_name

_SUBJECT = "{http://purl.org/dc/elements/1.1/}subject"
_HIERARCHICAL = "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject"
_TAGS_LIST = "{http://www.digikam.org/ns/1.0/}TagsList"
_ITEM = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"
# Keywords under these were written by a program, and say nothing of what a person saw.
_MACHINE_ROOTS = ("gpu-hcp", "darktable", "_digikam_internal_tags_")
_PACKET_START, _PACKET_END = b"<x:xmpmeta", b"</x:xmpmeta>"


def recognises(start: bytes) -> bool:
    return root_tag(start) in (b"xmpmeta", b"xapmeta", b"RDF")


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_EXTENSIONS


def read(path: Path) -> Iterator[Entry | Skipped]:
    """One sidecar, or one photo with its sidecars."""
    if not is_photo(path):
        return _read_sidecar(path)
    names = (stem + suffix for stem in (path.stem, path.name) for suffix in (".xmp", ".XMP"))
    return read_files([path, *filter(os.path.isfile, map(path.with_name, names))])


def read_files(files: list[Path]) -> Iterator[Entry | Skipped]:
    """Every photo among ``files``, with or without keywords, and every sidecar whose photo is elsewhere."""
    sidecars = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".xmp"}
    unclaimed = dict(sidecars)
    for photo in filter(is_photo, files):
        entry = Entry(str(photo), photo.name, home=photo.parent, file=photo)
        own = [name for name in (photo.with_suffix(""), photo) if name in sidecars]
        for name in own:
            unclaimed.pop(name, None)
        for file in [photo, *map(sidecars.__getitem__, own)]:
            try:
                if (packet := _embedded(photo) if file is photo else None) or file is not photo:
                    entry.concepts += keywords(load_xml(file, packet))
            except InputError as error:
                yield skipped_for(file, error)
        yield entry
    others = {name for file in files if file.suffix.lower() != ".xmp" for name in (file, file.with_suffix(""))}
    for name, sidecar in unclaimed.items():
        try:
            for entry in _read_sidecar(sidecar):
                if entry.concepts:
                    yield (
                        Skipped(entry.item, "its photo is in a format that is not read") if name in others else entry
                    )
        except InputError as error:
            yield skipped_for(sidecar, error)


def keywords(packet: Element) -> list[str]:
    """The leaf of every keyword that a person gave."""
    paths = [text.split("|") for text in _items(packet, _HIERARCHICAL)]
    # A name with a slash in it, such as AC/DC, is told from a path by the other lists.
    known = {"/".join(path) for path in paths}
    flat = _items(packet, _SUBJECT)
    known.update(flat)
    paths += [text.split("/") for text in _items(packet, _TAGS_LIST) if text not in known or _is_machine(text)]
    paths += [text.split("|") for text in flat if "|" in text]
    concepts, flattened = [], set(_MACHINE_ROOTS)
    for path in paths:
        names = [name for name in map(concept_name, path) if name]
        if names and names[0] in _MACHINE_ROOTS:
            flattened.update(names, (concept_name(separator.join(path[1:])) for separator in "|/"))
        else:
            concepts += names[-1:]
    plain = (concept_name(text) for text in flat if "|" not in text and not _is_machine(text))
    return concepts + [name for name in plain if name and name not in flattened]


def _is_machine(text: str) -> bool:
    return concept_name(text.partition("/")[0]) in _MACHINE_ROOTS


def _items(packet: Element, field: str) -> list[str]:
    """A field is a list of items, or with one value perhaps plain text or an attribute."""
    texts = [item.text for element in packet.iter(field) for item in (element, *element.iter(_ITEM))]
    texts += [element.get(field) for element in packet.iter()]
    return [text.strip() for text in texts if text and text.strip()]


def _read_sidecar(path: Path) -> Iterator[Entry]:
    entry = Entry.of_own_file(path)
    entry.concepts = keywords(load_xml(path))
    yield entry


def _embedded(photo: Path) -> bytes | None:
    """None also for a photo that cannot be read, which fails by name when it is decoded."""
    try:
        if not photo.is_file():
            return None
        with photo.open("rb") as stream, quietly:
            header = open_header(stream)
            packet = header.info.get("xmp")
            if not packet and header.format in ("PNG", "GIF"):
                # Theirs may follow the pixels, where Pillow's header does not reach.
                with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    start, end = data.find(_PACKET_START), data.find(_PACKET_END)
                    packet = data[start : end + len(_PACKET_END)] if 0 <= start < end else None
        return packet and (packet.encode() if isinstance(packet, str) else packet).rstrip(b"\0 \n")
    except Exception:  # Damaged files make Pillow raise errors of almost every type.
        return None
