"""Reads the objects in a row of labels: Hugging Face's ``objects``, or Create ML's ``annotations``."""

import ast
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.records import Box, Entry, Skipped
from gpu_hcp.labels.rows import heading
from gpu_hcp.labels.shapes import Outline, add_shape, declared_size
from gpu_hcp.labels.words import name_in

HEADINGS = ("objects", "annotations", "annotation", "detections")
_CLASSES = (
    *("categoryname", "classname", "labelname", "categories", "category", "labels", "label", "classes", "class"),
    *("names", "name", "categoryid", "classid", "labelid"),
)
_BOXES = ("bbox", "bboxes", "boxes", "box", "coordinates")


def parsed(cell: Any) -> Any:
    """Return the dict or list that a table's cell spells as JSON or Python. Any other value is returned as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(cell.strip())
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
    return cell


def column_in(rows: list[dict[str, Any]]) -> str | None:
    """Return the name of the column that lists objects with their classes, if there is one."""
    for row in rows:
        for key, cell in row.items():
            if heading(key) in HEADINGS:
                first = value[0] if isinstance(value := parsed(cell), list) and value else value
                if isinstance(first, dict) and any(heading(str(name)) in _CLASSES for name in first):
                    return key
    return None


def add(entry: Entry, cell: Any, fields: dict[str, Any]) -> Iterator[Skipped]:
    """Add a cell's objects to ``entry``. ``fields`` are its row's. Raises InputError if an object has no class."""
    for found in _listed(parsed(cell)):
        if not (concept := name_in(next((found[key] for key in _CLASSES if key in found), None))):
            raise InputError("an object has no category")
        box = None if found.get("iscrowd") else next((found[key] for key in _BOXES if key in found), None)
        yield from add_shape(entry, concept, partial(corners, box), entry.item)
    in_fractions = entry.boxes and all(max(box[1:]) < 1.5 for box in entry.boxes)
    entry.size = (1, 1) if in_fractions else declared_size(fields.get("width"), fields.get("height"))


def corners(box: Any) -> Outline:
    """Return two corners of a box: COCO's list of left, top, width and height, or Create ML's centre and size."""
    if isinstance(box, dict):
        x, y, width, height = (float(box[key]) for key in ("x", "y", "width", "height"))
        box = [x - width / 2, y - height / 2, width, height]
    if not box:
        return []
    x, y, width, height = map(float, box)
    return [(x, y), (x + width, y + height)]


def settle_boxes(entries: list[Entry]) -> None:
    """Read each box's last two numbers as a corner, if all boxes then fit their photos, and otherwise many do not."""
    sized = [(box, entry.size) for entry in entries if entry.size for box in entry.boxes]
    beyond = sum(box.x1 > 1.05 * width or box.y1 > 1.05 * height for box, (width, height) in sized)
    if 10 * beyond > len(sized) and all(
        box.x0 < box.x1 - box.x0 <= 1.05 * width and box.y0 < box.y1 - box.y0 <= 1.05 * height
        for box, (width, height) in sized
    ):
        for entry in entries:
            entry.boxes = [Box(concept, x0, y0, x1 - x0, y1 - y0) for concept, x0, y0, x1, y1 in entry.boxes]


def _listed(value: Any) -> list[dict[str, Any]]:
    """Return a dict for each object, keyed by normalised headings, from a list of dicts or a dict of lists."""
    if isinstance(value, dict):
        lists = {heading(str(key)): listed for key, listed in value.items() if isinstance(listed, list)}
        if (classes := next((lists[key] for key in _CLASSES if key in lists), None)) is None:
            value = [value] if any(value.values()) else []
        else:
            lists = {key: listed for key, listed in lists.items() if listed}
            if any(len(lists[key]) != len(classes) for key in _BOXES if key in lists):
                raise InputError("the objects have different numbers of boxes and categories")
            value = [{k: v[n] for k, v in lists.items() if len(v) == len(classes)} for n in range(len(classes))]
    if not isinstance(value := value or [], list) or not all(isinstance(found, dict) for found in value):
        raise InputError("the objects must be a list of objects, or an object of lists")
    return [{heading(str(key)): field for key, field in found.items()} for found in value]
