"""Reads COCO JSON: instances, stuff and panoptic annotations."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.urls import without_secrets
from gpu_hcp.labels.documents import load_json, without_whitespace
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Box, Entry, Skipped
from gpu_hcp.labels.shapes import declared_size

_SECTIONS = ("images", "annotations", "categories")
_NAME_FIELDS = ("file_name", "filename", "path", "coco_url")


def recognises(start: bytes) -> bool:
    """Tell whether a file that begins with ``start`` may be COCO. Any JSON object or list of objects may be."""
    return without_whitespace(start).startswith((b"{", b"[{", b"[]"))


def read(path: Path) -> Iterator[Entry | Skipped]:
    """Yield an entry for each image, and a ``Skipped`` for each unusable image or annotation."""
    document = _load(path)
    concepts = _categories(path, document["categories"])
    entries: dict[str, Entry] = {}
    # The ids of skipped images, whose annotations are dropped without a report of their own.
    skipped_ids: set[str] = set()
    for number, image in enumerate(document["images"]):
        item = f"{path}, images[{number}]"
        key = _id(image, "id")
        name = next(filter(None, map(image.get, _NAME_FIELDS)), None) if key else None
        size = declared_size(image.get("width"), image.get("height")) if key else None
        if not isinstance(name, str) or not name.strip():
            skipped_ids.add(key)
            yield Skipped(item, 'an image needs an "id" and a "file_name"')
        elif entries.setdefault(key, Entry(item, name, size=size)).photo != name:
            both = without_secrets(f"{name!r} and {entries[key].photo!r}")
            raise InputError(
                f"{item}: {both} share the id {key!r}, so their annotations "
                "cannot be told apart. Give each image its own id"
            )
    for number, annotation in enumerate(document["annotations"]):
        key = _id(annotation, "image_id")
        if key in entries:
            segments = annotation.get("segments_info")
            for segment in segments if isinstance(segments, list) else [annotation]:
                if reason := _add(entries[key], segment, concepts):
                    yield Skipped(f"{path}, annotations[{number}]", reason)
        elif not key or key not in skipped_ids:
            yield Skipped(f"{path}, annotations[{number}]", f'no image has the "image_id" {key!r}')
    yield from entries.values()


def _load(path: Path) -> dict[str, list[Any]]:
    document = load_json(path, _without_outline)
    for section in _SECTIONS:
        if not isinstance(document, dict) or not isinstance(document.get(section), list):
            raise InputError(f'{path} has no "{section}" list. Give COCO JSON, with images, annotations and categories')
    return document


def _without_outline(record: dict[str, Any]) -> dict[str, Any]:
    """Drop an annotation's segmentation if it has a box. Segmentations are most of a file's size."""
    if record.get("bbox"):
        record.pop("segmentation", None)
    return record


def _id(record: Any, field: str) -> str:
    """Return a field as text, so that 7, 7.0 and "7" are the same id. It is empty if the field is missing."""
    value = record.get(field) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if isinstance(value, (int, float, str)) else ""


def _categories(path: Path, categories: list[Any]) -> dict[str, str]:
    """Map category ids to concepts. A category with no id or name is left out, and its annotations are reported."""
    concepts: dict[str, str] = {}
    for number, category in enumerate(categories):
        key, name = _id(category, "id"), name_at(_id(category, "name"), f"{path}, categories[{number}]")
        if key and name and concepts.setdefault(key, name) != name:
            raise InputError(
                f"{path}, categories[{number}]: {name!r} and {concepts[key]!r} share the id {key!r}. "
                "Give each category its own id"
            )
    return concepts


def _add(entry: Entry, annotation: Any, concepts: dict[str, str]) -> str | None:
    """Add the annotation's concept and box to ``entry``. If either is unusable, return the reason."""
    key = _id(annotation, "category_id")
    if key not in concepts:
        return f'no named category has the "category_id" {key!r}'
    entry.concepts.append(concepts[key])
    # A crowd's box spans many objects and the space between them, so it is not an example of one object.
    if annotation.get("iscrowd") in (1, "1"):
        return None
    try:
        x0, y0, x1, y1 = _corners(annotation)
    except (TypeError, ValueError, OverflowError):
        return 'its "bbox" (x, y, width, height) or polygon is malformed; the concept is kept without a box'
    if x1 > x0 and y1 > y0:
        entry.boxes.append(Box(concepts[key], x0, y0, x1, y1))
    return None


def _corners(annotation: dict[str, Any]) -> tuple[float, float, float, float]:
    """Return (x0, y0, x1, y1) from the annotation's box, or else from its polygons. With neither, all are 0."""
    if box := annotation.get("bbox"):
        x, y, width, height = _numbers(box)
        return x, y, x + width, y + height
    polygons = annotation.get("segmentation")
    if not isinstance(polygons, list) or not any(polygons):
        return 0, 0, 0, 0
    points = [value for polygon in polygons for value in _numbers(polygon)]
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def _numbers(values: Any) -> list[float]:
    numbers = list(map(float, values))
    if not isinstance(values, list) or not math.isfinite(sum(numbers)):
        raise ValueError("not a list of finite numbers")
    return numbers
