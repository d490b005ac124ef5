"""Reads the JSON of the labelme desktop tool. There is one file for each photo, and it may embed the photo."""

import base64
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.documents import load_json, without_whitespace
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.shapes import Outline, add_shape, declared_size

_DISTINCTIVE_KEYS = re.compile(rb'"(shapes|imageData)":')
_NO_CONCEPTS = ("__ignore__", "_background_", "__background__")


def recognises(start: bytes) -> bool:
    start = without_whitespace(start)
    return start.startswith(b"{") and bool(_DISTINCTIVE_KEYS.search(start)) and b'"images":[' not in start


def read(path: Path) -> Iterator[Entry | Skipped]:
    """Yield a ``Skipped`` for each unusable shape, and then the photo's entry."""
    document = load_json(path)
    shapes = (document.get("shapes") or []) if isinstance(document, dict) else None
    if not isinstance(shapes, list):
        raise InputError(f'{path}: it has no "shapes" list. Save it again from labelme')
    written = document.get("imagePath")
    entry = Entry.for_label_file(path, written if isinstance(written, str) else "")
    entry.size = declared_size(document.get("imageWidth"), document.get("imageHeight"))
    if document.get("imageData"):
        entry.embedded = partial(_embedded, path)
    if isinstance(flags := document.get("flags"), dict):
        flagged = (name_at(flag, f"{path}, flags") for flag, value in flags.items() if value in (True, "true"))
        entry.concepts += [concept for concept in flagged if concept and concept not in _NO_CONCEPTS]
    for number, shape in enumerate(shapes):
        item = f"{path}, shapes[{number}]"
        concept = name_at(shape.get("label") if isinstance(shape, dict) else None, item)
        if not concept:
            yield Skipped(item, 'the shape has no "label"')
        elif concept not in _NO_CONCEPTS:
            yield from add_shape(entry, concept, partial(_outline, shape), item)
    yield entry


def _outline(shape: dict[str, Any]) -> Outline:
    """Return points that bound a shape. A circle is stored as its centre and a point on its rim."""
    if shape.get("shape_type") != "circle":
        return shape.get("points") or []
    (x, y), rim = ([float(value) for value in point] for point in shape["points"])
    radius = math.dist((x, y), rim)
    return [(x - radius, y - radius), (x + radius, y + radius)]


def _embedded(path: Path) -> bytes:
    """Return the embedded photo, or no bytes if it is malformed.

    The file is read again on demand, so that a folder's photos are never all in memory at once.
    """
    try:
        return base64.b64decode(load_json(path)["imageData"].rpartition(",")[2])
    except (ValueError, KeyError, TypeError, AttributeError):
        return b""
