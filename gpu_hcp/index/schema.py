"""The schema of a row as users see it. Python's results, JSON Lines, CSV, Parquet and Arrow all take it from here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.core.flags import names_of
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.metadata.description import TAKEN_SOURCES
from gpu_hcp.readers.hashes import HASH_BYTES


class Field(NamedTuple):
    """How one field is made from the stored columns."""

    value_type: type
    """``str``, ``int``, ``float``, ``bool``, or ``list`` for a list of texts."""
    columns: tuple[str, ...]
    read: Callable[[Rows], Sequence[Any]]
    """Returns a value for each row. It is called only for rows that have the ``columns``."""
    part: int | None = None
    """For a number that shares its stored column with others, its position in a row of that column."""

    def values(self, rows: Rows) -> Sequence[Any]:
        """Return the field's value for each row, or None for each if the rows lack its columns."""
        return self.read(rows) if all(name in rows for name in self.columns) else [None] * len(rows)


def _content_hashes(rows: Rows) -> list[str | None]:
    """Return each row's content hash in hexadecimal, or None for a row with no file."""
    digits, step = rows.content_hash.tobytes().hex(), 2 * HASH_BYTES
    return [digits[row * step : (row + 1) * step] if root else None for row, root in enumerate(rows.row_roots())]


def _dates(rows: Rows) -> list[str | None]:
    return [text.decode() or None for text in rows.taken.tolist()]


def _date_sources(rows: Rows) -> list[str | None]:
    return list(map((None, *TAKEN_SOURCES).__getitem__, rows.taken_source.tolist()))


def _flag_names(rows: Rows) -> list[list[str]]:
    return list(map(names_of, numbers_in(rows, "flags", None).tolist()))


def numbers_in(rows: Rows, column: str, part: int | None) -> np.ndarray:
    """Return a column's values, or one ``part`` of each row's. NaN stands for an unknown value."""
    values: Any = rows.columns[column]
    return values if part is None else values[:, part]


def _numbers(column: str, part: int | None, rows: Rows) -> list[Any]:
    return [value if value == value else None for value in numbers_in(rows, column, part).tolist()]


def _field(
    value_type: type, columns: tuple[str, ...], read: Callable[[Rows], Sequence[Any]], part: int | None = None
) -> Any:
    """Return a dataclass field that carries its ``Field`` as metadata."""
    return field(default=None, metadata={"schema": Field(value_type, columns, read, part)})


def _number_field(value_type: type, column: str, part: int | None = None) -> Any:
    return _field(value_type, (column,), partial(_numbers, column, part), part)


@dataclass(frozen=True)
class _BuiltInFields:
    """The fields that every index has, whichever analyzers are registered."""

    image: str = _field(str, PLACE, Rows.images)
    root: str | None = _field(str, PLACE, Rows.row_roots)
    path: str = _field(str, PLACE, lambda rows: rows.path.texts())
    content_hash: str | None = _field(str, ("content_hash",), _content_hashes)
    width: int | None = _number_field(int, "dimensions", 0)
    height: int | None = _number_field(int, "dimensions", 1)
    taken: str | None = _field(str, ("taken",), _dates)
    latitude: float | None = _number_field(float, "position", 0)
    longitude: float | None = _number_field(float, "position", 1)
    taken_source: str | None = _field(str, ("taken_source",), _date_sources)
    keywords: list[str] | None = _field(list, ("keywords",), lambda rows: rows.keywords.lists())  # noqa: RUF009
    start: float | None = _number_field(float, "span", 0)
    end: float | None = _number_field(float, "span", 1)
    flags: list[str] | None = _field(list, ("flags",), _flag_names)  # noqa: RUF009


if TYPE_CHECKING:
    RowFields = _BuiltInFields
else:
    RowFields = make_dataclass(
        "RowFields",
        [(name, kind | None, _number_field(kind, name)) for each in ANALYZERS for name, kind in each.fields.items()],
        bases=(_BuiltInFields,),
        namespace={"__module__": __name__},
        frozen=True,
    )
    RowFields.__doc__ = """A row's fields: the built-in ones, and then the analyzers'. What is not known is None.

    ``image`` is absolute: ``path`` joined to ``root``. Search results and exported photos are subclasses.
    """

SCHEMA: dict[str, Field] = {each.name: each.metadata["schema"] for each in fields(RowFields)}
FIELD_COLUMNS = tuple(dict.fromkeys(name for each in SCHEMA.values() for name in each.columns))
"""The stored columns that the fields are made from."""


def table_columns() -> list[str]:
    """Return the fields' names in the order of a table's columns, which also have a member's ``key``."""
    names = list(SCHEMA)
    names.insert(names.index("content_hash") + 1, "key")
    return names


def field_values(rows: Rows) -> Iterator[tuple[Any, ...]]:
    """Yield each row's values in the order of ``SCHEMA``, as the positional arguments of ``RowFields``."""
    return zip(*(each.values(rows) for each in SCHEMA.values()), strict=True)
