"""Reads CSV and TSV: a column of photos, with either columns of tags or one 0/1 column for each concept."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import exiftool, label_studio_rows
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.rows import (
    PHOTO_HEADINGS,
    PRESENCE_HEADINGS,
    SPLIT_HEADINGS,
    TAG_HEADINGS,
    Fields,
    Row,
    heading,
    is_numbered,
    read_table,
)
from gpu_hcp.labels.splits import role
from gpu_hcp.labels.tag_cells import TagCells

NUMBERING_HEADINGS = ("", "id", "index")
_FLAG_WORDS = {"true": True, "yes": True, "y": True, "x": True, "false": False, "no": False, "n": False}


def recognises(start: bytes) -> bool:
    """Accept any text that is not markup. Tables have no signature, so this format is tried last."""
    return not start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def read(path: Path, request: Request) -> Iterator[Entry | Skipped]:
    """Yield an entry or a ``Skipped`` for each row. Tables from exiftool or Label Studio go to those readers."""
    first, header, rows = read_table(path)
    if exiftool.recognises(header):
        yield from _ragged(path, header, rows)
        yield from exiftool.entries(_fields(path, header, rows), request.tags)
    elif label_studio_rows.recognises(_fields(path, header, rows[: label_studio_rows.SAMPLE])):
        yield from _ragged(path, header, rows)
        yield from label_studio_rows.entries(_fields(path, header, rows))
    else:
        yield from _entries(path, first, header, rows, request)


def fields_of(path: Path) -> list[Fields | Skipped]:
    """Return a table's rows as dicts by column name, and a ``Skipped`` for each row with too many cells."""
    _, header, rows = read_table(path)
    return [*_ragged(path, header, rows), *_fields(path, header, rows)]


def _fields(path: Path, header: list[str], rows: list[Row]) -> list[Fields]:
    """Convert rows to dicts by column name, leaving out those that ``_ragged`` reports."""
    names = [name.strip() for name in header]
    padding = [""] * len(names)
    # Keywords that were typed without quotes overflow the last column.
    may_overflow = heading(names[-1]) in TAG_HEADINGS
    return [
        (f"{path}, line {line}", dict(zip(names, _joined(cells, len(names)) + padding, strict=False)))
        for line, cells in rows
        if may_overflow or not any(map(str.strip, cells[len(names) :]))
    ]


def _joined(cells: list[str], width: int) -> list[str]:
    """Join the cells from the last column onwards into one."""
    return [*cells[: width - 1], ",".join(filter(str.strip, cells[width - 1 :]))]


def _ragged(path: Path, header: list[str], rows: list[Row]) -> Iterator[Skipped]:
    """Yield a ``Skipped`` for each row with more cells than headings, unless the last column holds tags."""
    if heading(header[-1]) in TAG_HEADINGS:
        return
    for line, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            yield Skipped(f"{path}, line {line}", f"{len(cells)} cells under {len(header)} headings")


def _entries(path: Path, first: int, header: list[str], rows: list[Row], request: Request) -> Iterator[Entry | Skipped]:
    """Work out what each column holds, and yield the entries of the chosen splits. ``first`` is the header's line."""
    headings = [heading(cell) for cell in header]
    photo = next(headings.index(name) for name in PHOTO_HEADINGS if name in headings)
    tags = [column for column, name in enumerate(headings) if name in TAG_HEADINGS]
    presence = [column for column, name in enumerate(headings) if name in PRESENCE_HEADINGS]
    split_columns = (column for column, name in enumerate(headings) if name in SPLIT_HEADINGS)
    split = next((column for column in split_columns if any(role(_cell(cells, column)) for _, cells in rows)), None)
    names = enumerate(name_at(cell, f"{path}, line {first}") for cell in header)
    others = {column: name for column, name in names if column not in (photo, split) and name not in NUMBERING_HEADINGS}
    flags = {column: name for column, name in others.items() if _holds_flags(rows, column)}
    # Among 0/1 columns, one that is called "label" or "tag" is a concept like the others.
    if set(tags) < set(flags) and any(_cell(cells, column) for column in tags for _, cells in rows):
        tags = []
    # So is class_0, unless the numbered columns hold the numbers of classes.
    if all(is_numbered(header[column]) and _only_flags(rows, column) for column in tags):
        tags = []
    if not tags and not flags:
        raise InputError(
            f"{path}, line {first}: no column holds labels. "
            'Head the column of tags "tags", or give each concept a column of 0 and 1'
        )
    for column, name in others.items():
        if not tags and column not in flags and headings[column] not in PHOTO_HEADINGS:
            yield Skipped(f"{path}, line {first}", f"the column {name!r} holds other values than 0 and 1")
    if split is not None:
        chosen = request.splits.choose(path, (_cell(cells, split) for _, cells in rows))
        rows = [(line, cells) for line, cells in rows if _cell(cells, split) in chosen]
    plural = any(headings[column].endswith("s") and headings[column] != "class" for column in tags)
    for line, cells in rows:
        item = f"{path}, line {line}"
        try:
            concepts = (
                _tags(cells, tags, len(header), request.tags, plural) if tags else _flagged(cells, flags, len(header))
            )
            if not _cell(cells, photo):
                raise InputError("the row names no photo")
            absent = tags and any(_parse_flag(_cell(cells, column) or "1") is False for column in presence)
            yield Entry(
                item, cells[photo], [] if absent else concepts, subset="" if split is None else _cell(cells, split)
            )
        except InputError as error:
            yield Skipped(item, str(error))


def _cell(cells: list[str], column: int) -> str:
    return cells[column].strip() if column < len(cells) else ""


@lru_cache(maxsize=256)
def _parse_flag(cell: str) -> bool | None:
    """Parse a cell as 0 or 1, or return None if it is neither. An empty cell is 0."""
    text = cell.strip().lower()
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".") or 0))
    except ValueError:
        return _FLAG_WORDS.get(text)


def _holds_flags(rows: list[Row], column: int) -> bool:
    """Tell whether at least half of a column's filled cells are 0 or 1. A typo then loses a row, not a concept."""
    values = [_parse_flag(value) for _, cells in rows if (value := _cell(cells, column))]
    return 2 * values.count(None) <= len(values)


def _only_flags(rows: list[Row], column: int) -> bool:
    """Tell whether at least nine in ten of a column's filled cells are 0 or 1."""
    values = [_parse_flag(value) for _, cells in rows if (value := _cell(cells, column))]
    return 10 * values.count(None) <= len(values)


def _tags(cells: list[str], columns: list[int], width: int, splitter: TagCells, plural: bool) -> list[str]:
    """Return the concepts in a row's tag ``columns``. ``width`` is the number of headings."""
    # Tags typed without quotes overflow into further cells, which is unambiguous only in the last column.
    extra = [cell for cell in cells[width:] if cell.strip()]
    if extra and columns[-1] != width - 1:
        raise InputError(f"{len(cells)} cells under {width} headings; put quotes around the tags")
    texts = [_cell(cells, column) for column in columns]
    if any(text.startswith(('{"', '[{"')) for text in texts):
        raise InputError("the tags are JSON objects; give their names")
    if extra:
        texts[-1] = (splitter.separator or ",").join([texts[-1], *extra])
    return [tag for text in texts for tag in splitter.split(text, plural)]


def _flagged(cells: list[str], concepts: dict[int, str], width: int) -> list[str]:
    """Return the concepts whose 0/1 column is set in a row. Raises InputError if the row is malformed."""
    if len(cells) <= max(concepts) or any(map(str.strip, cells[width:])):
        raise InputError(f"{len(cells)} cells under {width} headings")
    present = []
    for column, concept in concepts.items():
        flag = _parse_flag(cells[column])
        if flag is None:
            raise InputError(f"{cells[column][:40]!r} under {concept!r} is not 0 or 1")
        if flag:
            present.append(concept)
    return present
