"""Reads Label Studio's CSV, TSV and JSON-MIN: a row for each annotation, and a column for each control."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.label_studio import LABEL_KEY, add_value, photo_key
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.rows import PHOTO_HEADINGS, TAG_HEADINGS, Fields, heading

_BOOKKEEPING = frozenset(
    {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement", "was_cancelled"}
    | {"ground_truth", "completed_by", "updated_by", "project", "task", "inner_id", "file_upload", "state", "reviews"}
)
_PROSE = re.compile("text|caption|comment|note|remark|descri|transcri|answer|source|meta|url|batch|prediction")
_LABELS = re.compile(rf'\[?\s*\{{.*"({LABEL_KEY.pattern})"\s*:\s*\[', re.DOTALL)
_JSON = re.compile(r'^\{|^\[[{"\]]|\{"|": ?\[')
_CHOICE = re.compile(r"(?!.*(://|\d\d:\d\d))(?=.*[^\W\d_])\S+( \S+){0,4}")
SAMPLE = 50
"""The number of rows that are inspected to recognise the format and to find the photo's column."""


def recognises(rows: Sequence[Fields]) -> bool:
    for _, row in rows[:SAMPLE]:
        if "lead_time" in row or {"annotation_id", "annotator", "id"} <= row.keys():
            return True
        if any(map(_holds_labels, row.values())):
            return True
    return False


def entries(rows: Sequence[Fields]) -> Iterator[Entry | Skipped]:
    """Yield an entry for each finished annotation, with boxes in fractions of the photo."""
    rows = [(item, row) for item, row in rows if _is_done(row)]
    columns = _label_columns(rows) if rows else []
    for item, row in rows:
        if not (key := photo_key(row)):
            yield Skipped(item, "the row names no photo")
            continue
        entry = Entry(item, row[key], size=(1, 1))
        try:
            values = [value for column in columns for value in _values(row.get(column))]
        except (ValueError, RecursionError):
            yield Skipped(item, "a cell holds broken JSON")
            continue
        for value in values:
            yield from add_value(entry, value if isinstance(value, dict) else {"choices": [value]})
        yield entry


def _is_done(row: dict[str, Any]) -> bool:
    """Tell whether an annotation was finished. An unfinished one says nothing about its photo."""
    if str(row.get("was_cancelled")).lower() in ("true", "1"):
        return False
    return row.get("annotation_id", 1) not in (None, "")


def _values(cell: Any) -> list[Any]:
    """Return a cell's values as a list. A cell that looks like JSON is parsed, which may raise ValueError."""
    if isinstance(cell, str):
        cell = cell.strip()
        cell = json.loads(cell) if _JSON.search(cell) else cell or None
    if cell is None:
        return []
    return cell if isinstance(cell, list) else [cell]


def _holds_labels(cell: Any) -> bool:
    """Tell whether a cell holds labels in Label Studio's JSON form."""
    if isinstance(cell, str):
        return bool(_LABELS.match(cell))
    values = (value for value in _values(cell) if isinstance(value, dict))
    return any(LABEL_KEY.fullmatch(str(key)) and isinstance(value[key], list) for value in values for key in value)


def _label_columns(rows: Sequence[Fields]) -> list[str]:
    """Return the columns that hold labels. Raises InputError if there is none.

    A single choice is exported as plain text, just like a typed answer or the task's own data. So plain columns are
    guessed: one counts if it is the only candidate, or if its values repeat.
    """
    photos = {photo_key(row) for _, row in rows[:SAMPLE]}
    cells: dict[str, list[Any]] = {}
    for _, row in rows:
        for column, cell in row.items():
            if cell not in (None, "") and column not in photos and column.strip().lower() not in _BOOKKEEPING:
                cells.setdefault(column, []).append(cell)
    certain, plain = [], []
    for column, values in cells.items():
        name = heading(column)
        if name.startswith("prediction") or name in PHOTO_HEADINGS:
            continue
        if name in TAG_HEADINGS or name.startswith("choice") or any(map(_holds_labels, values)):
            certain.append(column)
        elif not _PROSE.search(name) and all(map(_is_choice, values)):
            plain.append(column)
    repeating = [column for column in plain if 1 < len(set(cells[column])) <= len(cells[column]) / 2]
    guessed = plain if not certain and len(plain) == 1 else repeating
    path = rows[0][0].rpartition(", ")[0]
    if not certain and not guessed:
        raise InputError(f'{path}: no column is known to hold labels. Head it "label", or export the project as JSON')
    if plain and len(certain) + len(plain) > 1:
        message = "%s: labels are read from the columns %s. Label Studio's full JSON leaves no doubt which hold labels"
        logging.getLogger("gpu_hcp").warning(message, path, ", ".join(map(repr, certain + guessed)))
    return certain + guessed


def _is_choice(cell: Any) -> bool:
    """Tell whether a cell looks like a single choice: up to five words, and not JSON, a URL or a time."""
    return isinstance(cell, str) and not cell.startswith(("{", "[")) and bool(_CHOICE.fullmatch(cell.strip()[:200]))
