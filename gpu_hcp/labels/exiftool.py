"""Reads the CSV and JSON that exiftool writes: a row for each file, and a column for each of its fields."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.rows import Fields, heading
from gpu_hcp.labels.tag_cells import TagCells
from gpu_hcp.labels.xmp import concepts_of
from gpu_hcp.metadata.keywords import Keywords

_FLAT = ("subject", "keywords", "xpkeywords", "tags")
_WITH_BARS = ("hierarchicalsubject", "catalogsets")
_WITH_SLASHES = ("tagslist", "lastkeywordxmp")
_NOTHING = (None, "", "-")  # exiftool -f writes a dash for a missing value.


def recognises(columns: Collection[str]) -> bool:
    """Tell whether a table's columns are exiftool's. If ``tags`` is its only keyword column, they are not."""
    fields = set(map(_field, columns)) - {"tags"}
    return "sourcefile" in fields and not fields.isdisjoint(_FLAT + _WITH_BARS + _WITH_SLASHES)


def entries(rows: Sequence[Fields], cells: TagCells) -> Iterator[Entry | Skipped]:
    """Yield an entry with each row's keywords. A row about an XMP sidecar labels the sidecar's photo."""
    for item, row in rows:
        fields = [(_field(column), value) for column, value in row.items() if value not in _NOTHING]
        photo = dict(fields).get("sourcefile")
        if not isinstance(photo, str) or not photo.strip():
            yield Skipped(item, "the row names no photo")
            continue
        flat, bars, slashes = (
            [text for field, value in fields if field in kind for text in _keywords(value, cells.separator)]
            for kind in (_FLAT, _WITH_BARS, _WITH_SLASHES)
        )
        try:
            concepts = concepts_of(Keywords.of_fields(flat, bars, slashes))
            yield Entry(item, re.sub(r"(?i)\.xmp$", "", photo.strip()), concepts)
        except InputError as error:
            yield Skipped(item, str(error))


def _field(column: str) -> str:
    """Return a column's normalised heading, without the group prefix that ``exiftool -G`` adds."""
    return heading(column.rpartition(":")[2])


def _keywords(value: Any, separator: str | None) -> list[str]:
    """Return the keywords in a value, which is a list or separated text."""
    if isinstance(value, str):
        value = value.split(separator) if separator else re.split(r"[,;\t\n]", value)
    listed = value if isinstance(value, list) else [value]
    return [str(keyword).strip() for keyword in listed if isinstance(keyword, str | int | float)]
