"""Reads CSV and TSV: a column of photos, with either columns of tags or one 0/1 column for each concept."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.labels.records import Entry, Skipped
from gpu_hcp.io.labels.rows import PHOTO_HEADINGS, TAG_HEADINGS, Row, heading, read_table
from gpu_hcp.io.labels.words import concept_name, split_tags

NUMBERING_HEADINGS = ("", "id", "index")
# Beside a column of tags, a 0 under one of these says that the row's tags were checked and are absent.
PRESENCE_HEADINGS = ("confidence", "present")
_FLAG_WORDS = {"true": True, "yes": True, "y": True, "x": True, "false": False, "no": False, "n": False}


def recognises(start: bytes) -> bool:
    """Text that is not markup. Tables have no signature, so this format is tried last."""
    return not start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def read(path: Path) -> Iterator[Entry | Skipped]:
    first, header, rows = read_table(path)
    headings = [heading(cell) for cell in header]
    photo = next(headings.index(name) for name in PHOTO_HEADINGS if name in headings)
    tags = [column for column, name in enumerate(headings) if name in TAG_HEADINGS]
    presence = [column for column, name in enumerate(headings) if name in PRESENCE_HEADINGS]
    others = {
        column: concept_name(cell)
        for column, cell in enumerate(header)
        if column != photo and concept_name(cell) not in NUMBERING_HEADINGS
    }
    flags = {column: name for column, name in others.items() if _holds_flags(rows, column)}
    # Among 0/1 columns, one that is called "label" or "tag" is a concept like the others.
    if set(tags) < set(flags) and any(_cell(cells, column) for column in tags for _, cells in rows):
        tags = []
    if not tags and not flags:
        raise InputError(
            f"{path}, line {first}: no column holds labels. "
            'Head the column of tags "tags", or give each concept a column of 0 and 1'
        )
    for column, name in others.items():
        if not tags and column not in flags and headings[column] not in PHOTO_HEADINGS:
            yield Skipped(f"{path}, line {first}", f"the column {name!r} holds other values than 0 and 1")
    for line, cells in rows:
        item = f"{path}, line {line}"
        try:
            concepts = _tags(cells, tags, len(header)) if tags else _flagged(cells, flags, len(header))
            if not _cell(cells, photo):
                raise InputError("the row names no photo")
            absent = tags and any(_flag(_cell(cells, column) or "1") is False for column in presence)
            yield Entry(item, cells[photo], [] if absent else concepts)
        except InputError as error:
            yield Skipped(item, str(error))


def _cell(cells: list[str], column: int) -> str:
    return cells[column].strip() if column < len(cells) else ""


@lru_cache(maxsize=256)
def _flag(cell: str) -> bool | None:
    """None for a cell that is no way of writing 0 or 1. An empty one is 0."""
    text = cell.strip().lower()
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".") or 0))
    except ValueError:
        return _FLAG_WORDS.get(text)


def _holds_flags(rows: list[Row], column: int) -> bool:
    """Whether at least half of the filled cells are 0 or 1, so that a typo costs a row and not a concept."""
    values = [_flag(value) for _, cells in rows if (value := _cell(cells, column))]
    return 2 * values.count(None) <= len(values)


def _tags(cells: list[str], columns: list[int], width: int) -> list[str]:
    # Tags typed without quotes run on into further cells, which is clear only in the last column.
    extra = [cell for cell in cells[width:] if cell.strip()]
    if extra and columns[-1] != width - 1:
        raise InputError(f"{len(cells)} cells under {width} headings; put quotes around the tags")
    return [tag for cell in [_cell(cells, column) for column in columns] + extra for tag in split_tags(cell)]


def _flagged(cells: list[str], concepts: dict[int, str], width: int) -> list[str]:
    if len(cells) <= max(concepts) or any(map(str.strip, cells[width:])):
        raise InputError(f"{len(cells)} cells under {width} headings")
    present = []
    for column, concept in concepts.items():
        flag = _flag(cells[column])
        if flag is None:
            raise InputError(f"{cells[column][:40]!r} under {concept!r} is not 0 or 1")
        if flag:
            present.append(concept)
    return present
