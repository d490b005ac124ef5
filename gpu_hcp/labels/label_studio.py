"""Reads Label Studio's full JSON, and the values and photos of all its exports."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_hcp.labels.documents import load_json, squeezed
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.rows import PHOTO_HEADINGS, heading
from gpu_hcp.labels.shapes import Outline, add_shape, declared_size
from gpu_hcp.labels.spellings import without_address
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS

LABEL_KEY = re.compile(r"choices|taxonomy|(?:rectangle|polygon|ellipse|keypoint|brush|bitmask|vector)?labels")
_WORK = re.compile(rb'"(annotations|completions|result)":\[[\]{]')
_TASK = re.compile(rb'"data":\{|"(completed_by|was_cancelled|from_name)":')


def recognises(start: bytes) -> bool:
    start = squeezed(start)
    is_task = start.startswith((b"[{", b"{")) and _WORK.search(start) and _TASK.search(start)
    return bool(is_task) and b'"images":[{' not in start and b'"category_id":' not in start


def read(path: Path) -> Iterator[Entry | Skipped]:
    document = load_json(path)
    for number, task in enumerate(document if isinstance(document, list) else [document], 1):
        item = f"{path}, item {number}"
        if isinstance(task, dict) and isinstance(task.get("task"), dict):  # As a cloud storage holds one annotation.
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
    """A project may call its photo anything."""
    texts = {key: value for key, value in data.items() if isinstance(value, str) and value.strip()}
    photos = [key for key, text in texts.items() if without_address(text).lower().endswith(PHOTO_EXTENSIONS)]
    named = [key for name in ("image", *PHOTO_HEADINGS[:-2]) for key in photos or texts if heading(key) == name]
    return next(iter(named or photos), None)


def add_value(entry: Entry, value: dict[str, Any]) -> Iterator[Skipped]:
    """Adds a result's concepts with its shape. Text, numbers and ratings are no labels."""
    for key in filter(LABEL_KEY.fullmatch, value):
        for label in value[key] if isinstance(value[key], list) else [value[key]]:
            # A taxonomy, or a nested choice, gives the way down to the concept.
            if concept := name_at(label[-1] if isinstance(label, list) and label else label, entry.item):
                yield from add_shape(entry, concept, partial(_outline, value), entry.item)
            else:
                yield Skipped(entry.item, f'its "{key}" are not names')


def _results(task: dict[str, Any]) -> list[list[dict[str, Any]]] | None:
    """Those of each annotation that counts: none for a task that nobody finished, which says nothing of its photo."""
    work = task.get("annotations", task.get("completions")) or []
    if not _are_objects(work):
        return None
    done = [each for each in work if not each.get("was_cancelled") and not each.get("skipped")]
    results = [each.get("result") or [] for each in [each for each in done if each.get("ground_truth")] or done]
    return results if all(map(_are_objects, results)) else None


def _are_objects(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, dict) for value in values)


def _outline(value: dict[str, Any]) -> Outline:
    """In fractions of the photo, from percent."""
    if "points" in value:
        return [(float(x) / 100, float(y) / 100) for x, y in value["points"]]
    if "radiusX" not in value and "height" not in value:
        return []
    # A shape turns in pixels, which a percent across and a percent down are not equally many of.
    width, height = declared_size(value.get("original_width"), value.get("original_height")) or (1, 1)
    angle = math.radians(float(value.get("rotation") or 0))
    cos, sin = math.cos(angle), math.sin(angle)
    if "radiusX" in value:
        a, b = float(value["radiusX"]) * width, float(value["radiusY"]) * height
        across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
        offsets = [(-across, -down), (across, down)]
    else:  # A rectangle turns clockwise about its first corner.
        a, b = float(value["width"]) * width, float(value["height"]) * height
        offsets = [(u * cos - v * sin, u * sin + v * cos) for u in (0, a) for v in (0, b)]
    return [((float(value["x"]) + u / width) / 100, (float(value["y"]) + v / height) / 100) for u, v in offsets]
