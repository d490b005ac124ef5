"""Formats text for a terminal. It is escaped, so that a name cannot move the cursor, ring the bell or start a line."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

_ROWS_AT_ONCE = 32


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes as Python does: ``\\n``, ``\\x1b``, ``\\udcff``."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text)


def cell(value: Any) -> str:
    """Format a value for a table. None and an empty list become a dash."""
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value)) or "-"
    return "-" if value is None else printable(str(value))


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> Iterator[str]:
    """Yield the aligned lines of a table. Rows are taken a few at a time, so a long job shows results as they come."""
    cells = ([cell(value) for value in row] for row in chain([header] if header else [], rows))
    widths: dict[int, int] = {}
    while block := list(islice(cells, _ROWS_AT_ONCE)):
        for column, texts in enumerate(zip(*block, strict=True)):
            widths[column] = max(widths.get(column, 0), *map(_width, texts))
        for row in block:
            padded = (text + " " * (widths[column] - _width(text)) for column, text in enumerate(row))
            yield "  ".join(padded).rstrip()


def summary(fields: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line for each field. Nested fields are named ``outer.inner``."""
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
    """Return the width in terminal columns. Wide East Asian characters take two, and combining accents none."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
