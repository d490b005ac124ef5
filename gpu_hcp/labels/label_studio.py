"""Reads Label Studio's full JSON export, and parses the results and photo names that all of its exports share."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_hcp.labels.documents import load_json, without_whitespace
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.rows import PHOTO_HEADINGS, heading
from gpu_hcp.labels.shapes import Outline, add_shape, declared_size
from gpu_hcp.labels.spellings import without_address
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS

LABEL_KEY = re.compile(r"choices|taxonomy|(?:rectangle|polygon|ellipse|keypoint|brush|bitmask|vector)?labels")
_ANNOTATIONS = re.compile(rb'"(annotations|completions|result)":\[[\]{]')
_TASK = re.compile(rb'"data":\{|"(completed_by|was_cancelled|from_name)":')


def recognises(start: bytes) -> bool:
    start = without_whitespace(start)
    is_task = start.startswith((b"[{", b"{")) and _ANNOTATIONS.search(start) and _TASK.search(start)
    return bool(is_task) and b'"images":[{' not in start and b'"category_id":' not in start


def read(path: Path) -> Iterator[Entry | Skipped]:
    """Yield an entry for each finished task, with boxes in fractions of the photo."""
    document = load_json(path)
    for number, task in enumerate(document if isinstance(document, list) else [document], 1):
        item = f"{path}, item {number}"
        # An export to cloud storage has a file for each annotation, with the task inside it.
        if isinstance(task, dict) and isinstance(task.get("task"), dict):
            task = {"data": task["task"].get("data"), "annotations": [task]}
        if not isinstance(task, dict) or not isinstance(task.get("data"), dict):
            yield Skipped(item, 'not a task with "data"')
        elif (results := _results(task)) is None:
            yield Skipped(item, "its annotations are malformed")
        elif not (key := photo_key(task["data"])):
            yield Skipped(item, 'its "data" names no photo')
        elif results:
            entry = Entry(item, task["data"][key], size=(1, 1))
            for result in (result for annotation in results for result in annotation):
                if isinstance(value := result.get("value"), dict):
                    yield from add_value(entry, result | value)
            yield entry


def photo_key(data: dict[str, Any]) -> str | None:
    """Return the key of a task's data that names the photo, or None. A project may choose any key."""
    texts = {key: value for key, value in data.items() if isinstance(value, str) and value.strip()}
    photos = [key for key, text in texts.items() if without_address(text).lower().endswith(PHOTO_EXTENSIONS)]
    named = [key for name in ("image", *PHOTO_HEADINGS[:-2]) for key in photos or texts if heading(key) == name]
    return next(iter(named or photos), None)


def add_value(entry: Entry, value: dict[str, Any]) -> Iterator[Skipped]:
    """Add a result's concepts and shape to ``entry``, and yield what is unusable.

    Text, numbers and ratings are ignored.
    """
    for key in filter(LABEL_KEY.fullmatch, value):
        for label in value[key] if isinstance(value[key], list) else [value[key]]:
            # A taxonomy or a nested choice gives a path, whose last name is the concept.
            if concept := name_at(label[-1] if isinstance(label, list) and label else label, entry.item):
                yield from add_shape(entry, concept, partial(_outline, value), entry.item)
            else:
                yield Skipped(entry.item, f'its "{key}" are not names')


def _results(task: dict[str, Any]) -> list[list[dict[str, Any]]] | None:
    """Return the results of each annotation that counts, or None if they are malformed.

    Cancelled and skipped annotations do not count, and one that is marked as ground truth overrules the others. A task
    that nobody finished gives an empty list, as it says nothing about its photo.
    """
    annotations = task.get("annotations", task.get("completions")) or []
    if not _are_objects(annotations):
        return None
    done = [
        annotation
        for annotation in annotations
        if not annotation.get("was_cancelled") and not annotation.get("skipped")
    ]
    counted = [annotation for annotation in done if annotation.get("ground_truth")] or done
    results = [annotation.get("result") or [] for annotation in counted]
    return results if all(map(_are_objects, results)) else None


def _are_objects(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, dict) for value in values)


def _outline(value: dict[str, Any]) -> Outline:
    """Return points that bound a shape, converted from percent to fractions of the photo."""
    if "points" in value:
        return [(float(x) / 100, float(y) / 100) for x, y in value["points"]]
    if "radiusX" not in value and "height" not in value:
        return []
    # Rotation applies in pixels, and one percent of the width need not equal one percent of the height.
    width, height = declared_size(value.get("original_width"), value.get("original_height")) or (1, 1)
    angle = math.radians(float(value.get("rotation") or 0))
    cos, sin = math.cos(angle), math.sin(angle)
    if "radiusX" in value:
        a, b = float(value["radiusX"]) * width, float(value["radiusY"]) * height
        half_width, half_height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
        offsets = [(-half_width, -half_height), (half_width, half_height)]
    else:  # A rectangle turns clockwise about its first corner.
        a, b = float(value["width"]) * width, float(value["height"]) * height
        offsets = [(u * cos - v * sin, u * sin + v * cos) for u in (0, a) for v in (0, b)]
    return [((float(value["x"]) + u / width) / 100, (float(value["y"]) + v / height) / 100) for u, v in offsets]
