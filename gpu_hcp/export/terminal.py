"""Text for people. File and concept names cannot move the cursor, ring the bell or start a line."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

_ROWS_AT_ONCE = 32


def printable(text: str) -> str:
    """Spells control characters and undecodable bytes as Python does: ``\\n``, ``\\x1b``, ``\\udcff``."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value)) or "-"
    return "-" if value is None else printable(str(value))


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> Iterator[str]:
    """Aligned lines. Rows are taken a few at a time, so a long job shows its results as they come."""
    cells = ([cell(value) for value in row] for row in chain([header] if header else [], rows))
    widths: dict[int, int] = {}
    while block := list(islice(cells, _ROWS_AT_ONCE)):
        for column, texts in enumerate(zip(*block, strict=True)):
            widths[column] = max(widths.get(column, 0), *map(_width, texts))
        for row in block:
            padded = (text + " " * (widths[column] - _width(text)) for column, text in enumerate(row))
            yield "  ".join(padded).rstrip()


def summary(fields: Mapping[str, Any]) -> Iterator[str]:
    """One line a field; nested fields are named ``outer.inner``."""
    return table(_flatten(fields, ""))


def _flatten(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield from ((f"{prefix}{name}", ": ".join(map(cell, item.values()))) for item in value)
        else:
            yield f"{prefix}{name}", value


def _width(text: str) -> int:
    """In terminal cells: East Asian characters take two, combining accents none."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
