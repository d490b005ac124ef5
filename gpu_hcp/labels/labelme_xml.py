"""Reads the XML of the LabelMe web tool, which has one file for each photo."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_hcp.labels import voc
from gpu_hcp.labels.documents import load_xml, place, text_of, without_whitespace
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.shapes import Outline, add_shape, declared_size

_DISTINCTIVE_TAGS = re.compile(rb"<(imagesize|pt|segm|deleted)>")


def recognises(start: bytes) -> bool:
    """Tell LabelMe from PASCAL VOC, which has the same root element, by the tags inside."""
    return (
        voc.recognises(start) and b"<bndbox>" not in start and bool(_DISTINCTIVE_TAGS.search(without_whitespace(start)))
    )


def read(path: Path) -> Iterator[Entry | Skipped]:
    root = load_xml(path)
    entry = Entry.for_label_file(path, text_of(root, "filename"))
    entry.size = declared_size(text_of(root, "imagesize/ncols"), text_of(root, "imagesize/nrows"))
    # A part is an object like any other, with a name and an outline of its own.
    for element in root.iter("object"):
        concept = name_at(text_of(element, "name"), place(path, element))
        if concept and text_of(element, "deleted").lower() not in ("1", "true"):
            yield from add_shape(entry, concept, partial(_outline, element), place(path, element))
    yield entry


def _outline(element: Element) -> Outline:
    """Return an object's polygon, or else the corners of its mask's box."""
    points = [(text_of(point, "x"), text_of(point, "y")) for point in element.iterfind("polygon/pt")]
    mask = element.find("segm/box")
    return points if points or mask is None else voc.corners(mask)
