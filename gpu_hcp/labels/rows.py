"""Splits a CSV or TSV file into its header and rows, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.text import folded
from gpu_hcp.labels.text import read_lines

# Headings are compared by their letters alone. If several columns name the photo, the earliest in this list wins.
PHOTO_HEADINGS = (
    *("imagepath", "filepath", "path", "sourcefile", "filename", "imagefilename", "imagefile", "imagename"),
    *("image", "file", "images", "img", "photo", "picture", "imageid", "name", "id"),
)
TAG_HEADINGS = frozenset(
    {"tag", "tags", "label", "labels", "concept", "concepts", "keyword", "keywords"}
    | {"class", "classes", "category", "categories", "labelname", "classname", "categoryname"}
)
SPLIT_HEADINGS = ("split", "subset", "set", "partition", "dataset")
# Beside a column of tags, a 0 in one of these columns says that the row's tags were checked and are absent.
PRESENCE_HEADINGS = ("confidence", "present")
_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 50  # lines

Row = tuple[int, list[str]]  # The number of the row's first line, and its cells.
Fields = tuple[str, dict[str, Any]]  # A row's location, for messages, and its values by column.


@lru_cache(maxsize=1024)
def heading(cell: str) -> str:
    """Normalise a column's heading to its letters, in lower case."""
    return re.sub(r"[\W\d_]", "", folded(cell))


def is_numbered(cell: str) -> bool:
    return any(map(str.isdecimal, cell))


def has_header(start: bytes) -> bool:
    return bool(header_in(start))


def header_in(start: bytes) -> list[str]:
    """Return the normalised headings at the start of a file, or nothing if it has no header."""
    lines = start.replace(b"\0", b"").decode(errors="ignore").splitlines()
    found = _find_header(lines)
    return list(map(heading, lines[found[0]].split(found[1]))) if found else []


def read_table(path: Path, example: str = "image,tags") -> tuple[int, list[str], list[Row]]:
    """Return the header's line number, its cells, and the other rows. ``example`` is a header for errors to suggest."""
    first, header, rows = stream_table(path, example)
    return first, header, list(rows)


def stream_table(path: Path, example: str = "image,tags") -> tuple[int, list[str], Iterator[Row]]:
    """Return what ``read_table`` does, but read the rows only as they are asked for."""
    lines = read_lines(path)
    top = list(islice(lines, _HEADER_WITHIN))
    if (found := _find_header(top)) is None:
        raise InputError(
            f"{path} is in no known format, and has no header that names a column of photos beside others. "
            f'If it is a table, start it with the line "{example}"'
        )
    rows = _rows(path, chain(top[found[0] :], lines), *found)
    first, header = next(rows)
    while not header[-1].strip():
        header.pop()
    if set(map(heading, header)).isdisjoint(PHOTO_HEADINGS):
        raise InputError(f"{path}, line {first}: malformed header. Check that its quotes enclose whole cells")
    # Concatenated files repeat their header.
    return first, header, ((line, cells) for line, cells in rows if cells[: len(header)] != header)


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Return the header's line index and the delimiter, or None.

    A title above the header may contain a heading by chance, so a line that also names a column of tags is preferred.
    """
    candidates = []
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            cells = [cell for cell in line.split(delimiter) if cell.strip('" \t\n')]
            headings = {heading(cell) for cell in cells}
            if len(cells) > 1 and not headings.isdisjoint(PHOTO_HEADINGS):
                candidates.append((headings.isdisjoint(TAG_HEADINGS), index, delimiter))
    return min(candidates)[1:] if candidates else None


def _rows(path: Path, lines: Iterable[str], start: int, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty. Parsing is strict, since an unclosed quote would swallow the rows after it."""
    csv.field_size_limit(2**31 - 1)  # A cell may hold a whole mask.
    reader = csv.reader(map(_trimmed, lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: malformed row ({error}). Check that its quotes enclose whole cells"
        ) from error


def _trimmed(line: str) -> str:
    return line.rstrip(" \n") + "\n"
