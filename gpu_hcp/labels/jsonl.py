"""Reads JSON Lines or a JSON list, with one object for each row. Its fields are the columns that a table would have."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import exiftool, label_studio_rows
from gpu_hcp.labels import objects as row_objects
from gpu_hcp.labels.documents import load_json, without_whitespace
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.rows import (
    PHOTO_HEADINGS,
    PRESENCE_HEADINGS,
    SPLIT_HEADINGS,
    TAG_HEADINGS,
    Fields,
    heading,
    is_numbered,
)
from gpu_hcp.labels.splits import role
from gpu_hcp.labels.table import NUMBERING_HEADINGS
from gpu_hcp.labels.tag_cells import TagCells
from gpu_hcp.labels.text import read_lines, read_start
from gpu_hcp.labels.words import concept_name, name_in

_COCO_SECTION = re.compile(rb'"(images|annotations|categories|licenses)":\[[\]{]|"info":\{')
_OBJECTS = re.compile(rb'"(objects|annotations?)":[\[{]')
_FLAGS = (0, 1, "0", "1", None)
_KEY = re.compile(rb'"([^"]{1,40})":')


def recognises(start: bytes) -> bool:
    """Tell whether a file begins with JSON objects that name a photo and are not COCO."""
    start = without_whitespace(start)
    first = start.partition(b"}{")[0]
    like_coco = _COCO_SECTION.search(first) or b'"category_id":' in first
    if not start.startswith((b"{", b"[{")) or (like_coco and not _has_objects(start)):
        return False
    return any(heading(key.decode("latin-1")) in PHOTO_HEADINGS for key in _KEY.findall(start))


def _has_objects(start: bytes) -> bool:
    """Tell whether JSON without white space is rows that list objects. COCO's sections come before any photo's name."""
    top = _OBJECTS.search(start)
    if not top or _COCO_SECTION.search(start, 0, top.start()):
        return False
    return top[1] == b"objects" or b'"coordinates":{' in start


def has_tags(start: bytes) -> bool:
    """Tell whether a file is in this format and has a field of labels, unlike other JSON that lies among photos."""
    keys = {heading(key.decode("latin-1")) for key in _KEY.findall(without_whitespace(start))}
    tagged = not keys.isdisjoint(TAG_HEADINGS | {"categoryid"}) and not keys.isdisjoint(PHOTO_HEADINGS[:-2])
    return recognises(start) and (tagged or not keys.isdisjoint(("annotationid", "choices")))


def objects(path: Path) -> Iterator[Fields | Skipped]:
    """Yield each row with its location in the file, or a ``Skipped`` if it is not a JSON object."""
    if without_whitespace(read_start(path)).startswith(b"["):
        rows = ((f"{path}, item {number}", row) for number, row in enumerate(load_json(path), 1))
    else:
        lines = enumerate(read_lines(path), 1)
        rows = ((f"{path}, line {number}", _parsed(line)) for number, line in lines if line.strip())
    for item, row in rows:
        yield (item, row) if isinstance(row, dict) else Skipped(item, "not one whole JSON object")


def photo_name(fields: dict[str, Any]) -> str | None:
    """Return the name of the row's photo, or None. ``fields`` are keyed by their normalised headings.

    ``image`` takes precedence, because in an export of an index ``path`` is relative to the photo's root.
    """
    value = next((fields[name] for name in ("image", *PHOTO_HEADINGS) if _is_name(fields.get(name))), None)
    return None if value is None else str(value)


def read(path: Path, request: Request) -> Iterator[Entry | Skipped]:
    return entries(path, list(objects(path)), request)


def entries(path: Path, records: Sequence[Fields | Skipped], request: Request) -> Iterator[Entry | Skipped]:
    """Yield an entry for each row in the chosen splits. Rows from exiftool or Label Studio go to those readers."""
    yield from (record for record in records if isinstance(record, Skipped))
    rows = [record for record in records if not isinstance(record, Skipped)]
    columns = dict.fromkeys(key for _, row in rows for key in row)
    if exiftool.recognises(columns):
        yield from exiftool.entries(rows, request.tags)
        return
    if label_studio_rows.recognises(rows):
        yield from label_studio_rows.entries(rows)
        return
    tags = [key for key in columns if heading(key) in TAG_HEADINGS]
    has_tag_field = not all(is_numbered(key) and all(row.get(key) in _FLAGS for _, row in rows) for key in tags)
    split_keys = (key for key in columns if heading(key) in SPLIT_HEADINGS)
    split = next((key for key in split_keys if any(role(str(row.get(key))) for _, row in rows)), None)
    subsets = [str(row.get(split) or "").strip() if split else "" for _, row in rows]
    chosen = request.splits.choose(path, subsets)
    listing = row_objects.column_in([row for _, row in rows])
    found = []
    for (item, row), subset in zip(rows, subsets, strict=True):
        if subset not in chosen:
            continue
        fields = {heading(key): value for key, value in row.items()}
        try:
            if (photo := photo_name(fields)) is None:
                raise InputError('the row has no "image"')
            concepts = (tags_of(row, request.tags) or []) if has_tag_field or listing else _flagged(row)
            absent = has_tag_field and any(fields.get(name) == 0 for name in PRESENCE_HEADINGS)
            entry = Entry(item, photo, [] if absent else concepts, subset=subset)
            if listing:
                yield from row_objects.add(entry, row.get(listing), fields)
            found.append(entry)
        except InputError as error:
            yield Skipped(item, str(error))
    row_objects.settle_boxes(found)
    yield from found


def _parsed(line: str) -> Any:
    try:
        return json.loads(line.strip("\ufeff, \t\n"))
    except (ValueError, RecursionError):
        return None


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool) and bool(str(value).strip())


def tags_of(row: dict[str, Any], cells: TagCells) -> list[str] | None:
    """Return the concepts in a row's tag fields, or None if it has no such field."""
    fields = [(name, value) for key, value in row.items() if (name := heading(key)) in TAG_HEADINGS]
    concepts = []
    for name, value in (field for field in fields if field[1] is not None):
        if isinstance(value, str):
            concepts += cells.split(value, plural=name.endswith("s") and name != "class")
        elif isinstance(value, dict) and all(flag in (0, 1) for flag in value.values()):
            concepts += _flagged(value)
        else:
            listed = value if isinstance(value, list) else [value]
            tags = [tag.get("concept", tag.get("name")) if isinstance(tag, dict) else tag for tag in listed]
            if not all(isinstance(tag, str) or _is_name(tag) for tag in tags):
                raise InputError("the tags must be text or a list of names")
            concepts += filter(None, map(name_in, tags))
    return concepts if fields else None


def _flagged(row: dict[str, Any]) -> list[str]:
    """Return the concepts of a row that has a 0/1 field for each concept."""
    present = (key for key, value in row.items() if value in (1, "1") and heading(key) not in PHOTO_HEADINGS)
    return [name for name in map(concept_name, present) if name not in NUMBERING_HEADINGS]
