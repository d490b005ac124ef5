"""Reads JSON Lines, or a JSON list: one object a row, with the fields that a table would have."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_hcp.io.labels.documents import load_json, squeezed
from gpu_hcp.io.labels.records import Entry, Skipped
from gpu_hcp.io.labels.rows import PHOTO_HEADINGS, TAG_HEADINGS, heading
from gpu_hcp.io.labels.table import NUMBERING_HEADINGS, PRESENCE_HEADINGS
from gpu_hcp.io.labels.text import read_lines, read_start
from gpu_hcp.io.labels.words import concept_name, name_in, split_tags

_COCO_SECTION = re.compile(rb'"(images|annotations|categories|licenses)":\[[\]{]|"info":\{')
_KEY = re.compile(rb'"([^"]{1,40})":')


def recognises(start: bytes) -> bool:
    start = squeezed(start)
    first = start.partition(b"}{")[0]
    if not start.startswith((b"{", b"[{")) or _COCO_SECTION.search(first) or b'"category_id":' in first:
        return False
    return any(heading(key.decode("latin-1")) in PHOTO_HEADINGS for key in _KEY.findall(start))


def has_tags(start: bytes) -> bool:
    keys = {heading(key.decode("latin-1")) for key in _KEY.findall(squeezed(start))}
    return recognises(start) and not keys.isdisjoint(TAG_HEADINGS) and not keys.isdisjoint(PHOTO_HEADINGS[:-2])


def objects(path: Path) -> Iterator[tuple[str, dict[str, Any]] | Skipped]:
    """Each row with its place in the file."""
    if squeezed(read_start(path)).startswith(b"["):
        rows = ((f"{path}, item {number}", row) for number, row in enumerate(load_json(path), 1))
    else:
        lines = enumerate(read_lines(path), 1)
        rows = ((f"{path}, line {number}", _parsed(line)) for number, line in lines if line.strip())
    for item, row in rows:
        yield (item, row) if isinstance(row, dict) else Skipped(item, "not one whole JSON object")


def photo_name(fields: dict[str, Any]) -> str | None:
    """``fields`` are keyed by heading. An index's ``path`` is relative to its root, so ``image`` goes first."""
    value = next((fields[name] for name in ("image", *PHOTO_HEADINGS) if _is_name(fields.get(name))), None)
    return None if value is None else str(value)


def read(path: Path) -> Iterator[Entry | Skipped]:
    return entries(list(objects(path)))


def entries(rows: list[tuple[str, dict[str, Any]] | Skipped]) -> Iterator[Entry | Skipped]:
    tagged = any(heading(key) in TAG_HEADINGS for row in rows if not isinstance(row, Skipped) for key in row[1])
    for record in rows:
        if isinstance(record, Skipped):
            yield record
            continue
        item, row = record
        fields = {heading(key): value for key, value in row.items()}
        photo = photo_name(fields)
        concepts = _tags(row) if tagged else _flagged(row)
        if photo is None:
            yield Skipped(item, 'the row has no "image"')
        elif concepts is None:
            yield Skipped(item, "the tags must be text or a list of names")
        else:
            absent = tagged and any(fields.get(name) == 0 for name in PRESENCE_HEADINGS)
            yield Entry(item, photo, [] if absent else concepts)


def _parsed(line: str) -> Any:
    try:
        return json.loads(line.strip("\ufeff, \t\n"))
    except (ValueError, RecursionError):
        return None


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool) and bool(str(value).strip())


def _tags(row: dict[str, Any]) -> list[str] | None:
    concepts = []
    for value in (value for key, value in row.items() if heading(key) in TAG_HEADINGS and value is not None):
        if isinstance(value, str):
            concepts += split_tags(value)
        elif isinstance(value, dict) and all(flag in (0, 1) for flag in value.values()):
            concepts += _flagged(value)
        else:
            listed = value if isinstance(value, list) else [value]
            tags = [tag.get("concept", tag.get("name")) if isinstance(tag, dict) else tag for tag in listed]
            if not all(isinstance(tag, str) or _is_name(tag) for tag in tags):
                return None
            concepts += filter(None, map(name_in, tags))
    return concepts


def _flagged(row: dict[str, Any]) -> list[str]:
    raised = (key for key, value in row.items() if value in (1, "1") and heading(key) not in PHOTO_HEADINGS)
    return [name for name in map(concept_name, raised) if name not in NUMBERING_HEADINGS]
