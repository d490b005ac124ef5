"""Reads PASCAL VOC XML, which has one file for each photo."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_hcp.labels.documents import load_xml, place, root_tag, text_of
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.shapes import Outline, add_shape, declared_size


def recognises(start: bytes) -> bool:
    return root_tag(start) == b"annotation"


def read(path: Path) -> Iterator[Entry | Skipped]:
    """Yield a ``Skipped`` for each unusable object, and then the photo's entry. Difficult objects count as unsure."""
    root = load_xml(path)
    entry = Entry.for_label_file(path, text_of(root, "filename"))
    entry.size = declared_size(text_of(root, "size/width"), text_of(root, "size/height"))
    for element in root.iterfind("object"):
        item = place(path, element)
        if not (concept := name_at(text_of(element, "name"), item)):
            yield Skipped(item, "the object has no <name>")
        elif text_of(element, "difficult").lower() in ("1", "true"):
            entry.unsure += (concept,)
        else:
            yield from add_shape(entry, concept, partial(_outline, element), item)
    yield entry


def corners(box: Element) -> Outline:
    return [(text_of(box, "x" + end), text_of(box, "y" + end)) for end in ("min", "max")]


def _outline(element: Element) -> Outline:
    box = element.find("bndbox")  # Only the object's own box: each <part> inside it has one too.
    return [] if box is None else corners(box)
