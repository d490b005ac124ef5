"""The filter ``--where``: one comparison of a row's field with a value."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from typing import Any

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.schema import SCHEMA, Field, numbers_in
from gpu_hcp.metadata.description import TAKEN_SOURCES
from gpu_hcp.readers import member_key

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "contains": lambda text, part: part.casefold() in text.casefold(),
}
_FIELDS = SCHEMA | {"key": Field(str, PLACE, lambda rows: list(map(member_key, rows.images())))}
_OWN_FILTERS = {"flags": "--flag or --without-flag", "keywords": "--keyword", "tags": "--with or --without"}
_COMPARISON = re.compile(r"\s*(\w+)\s*([<>=!]+|(?<=\s)contains(?=\s))\s*(\S.*?)\s*", re.DOTALL)
_QUOTED = re.compile(r"""'(.*)'|"(.*)"|[“„](.*)[”“]|‘(.*)’""", re.DOTALL)  # noqa: RUF001
_EARLIEST_TIME = "0001-01-01T00:00:00"


@dataclass(frozen=True)
class Comparison:
    """A validated comparison. A ``value`` of None stands for ``null``. No other matches a field that is unknown."""

    name: str
    symbol: str
    value: str | float | None

    @classmethod
    def parse(cls, text: str) -> "Comparison":
        """Read ``FIELD OPERATOR VALUE``. Raise UsageError if any of the three is invalid."""
        if not (match := isinstance(text, str) and _COMPARISON.fullmatch(text)):
            raise UsageError(f'{text!r} is not a comparison. Give one in quotes, such as --where "width >= 512"')
        name, symbol, typed = match[1].lower(), match[2], match[3]
        if name in _OWN_FILTERS:
            raise UsageError(f"{name} is a list, which --where cannot compare. Use {_OWN_FILTERS[name]}")
        if name not in _FIELDS:
            names = [field for field in _FIELDS if field not in _OWN_FILTERS]
            hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, names, 1))
            raise UsageError(f"rows have no field {name!r}.{hint} The fields: {', '.join(names)}")
        if symbol not in _OPERATORS:
            raise UsageError(f"{symbol} in {text!r} is not one of =, !=, <, <=, >, >= and contains")
        if symbol == "contains" and (_FIELDS[name].value_type is not str or name.startswith("taken")):
            raise UsageError(f"contains is for names and paths. Compare {name} by =, < or >")
        if typed.lower() != "null":
            quoted = _QUOTED.fullmatch(typed)
            return cls(name, symbol, _checked_value(name, quoted[quoted.lastindex or 0] if quoted else typed))
        if _OPERATORS[symbol] not in (operator.eq, operator.ne):
            raise UsageError(f"in {text!r}, null can only follow = or !=")
        return cls(name, symbol, None)

    @property
    def columns(self) -> tuple[str, ...]:
        """The stored columns that ``holds`` reads. ``root`` gives a length to rows that lack the others."""
        return tuple(dict.fromkeys(("root", *_FIELDS[self.name].columns)))

    def holds(self, rows: Rows) -> np.ndarray:
        """Return bool [rows]: the rows for which the comparison is true."""
        field, compare = _FIELDS[self.name], _OPERATORS[self.symbol]
        if field.value_type is not str and all(name in rows for name in field.columns):
            numbers = numbers_in(rows, field.columns[0], field.part).astype(np.float64)
            is_unknown = np.isnan(numbers)
            return compare(is_unknown, True) if self.value is None else compare(numbers, self.value) & ~is_unknown
        if self.value is None:
            return np.array([compare(value is None, True) for value in field.values(rows)], bool)
        comparable = _as_precise_as if self.name == "taken" else _composed
        values = (None if value is None else comparable(value, str(self.value)) for value in field.values(rows))
        return np.array([value is not None and compare(value, self.value) for value in values], bool)


def _checked_value(name: str, typed: str) -> str | float:
    """Convert a value to the type of the field ``name``. Raise UsageError if the field cannot have it."""
    value_type = _FIELDS[name].value_type
    if name == "taken":
        return _checked_time(typed)
    if name == "taken_source":
        if typed.lower() not in TAKEN_SOURCES:
            raise UsageError(f"taken_source is one of {', '.join(TAKEN_SOURCES)}, and never {typed!r}")
        return typed.lower()
    if value_type is str:
        return typed.lower() if name == "content_hash" else _composed(typed)
    if value_type is bool and typed.lower() in ("true", "false"):
        return float(typed.lower() == "true")
    with suppress(ValueError):
        if math.isfinite(number := float(typed)):
            return number
    advice = "Repeat --where for each comparison" if re.search("[<>=]", typed) else "Write it as 512 or 0.5"
    raise UsageError(f"{name} is compared with {typed!r}, which is not a number. {advice}")


def _checked_time(typed: str) -> str:
    """Return a date or time in the form in which rows store it. It may end after any of its parts."""
    time = typed.replace(" ", "T")
    if re.fullmatch(r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d){0,2})?)?)?", time, re.ASCII):
        with suppress(ValueError):
            datetime.fromisoformat(time + _EARLIEST_TIME[len(time) :])
            return time
    raise UsageError(f"{typed!r} is not a date. Write it as 2024, 2024-06, 2024-06-30 or 2024-06-30T18:05")


def _as_precise_as(taken: str, time: str) -> str | None:
    """Cut a row's date to the precision of ``time``. Return None if it is too vague to be ordered against that."""
    return None if len(taken) < len(time) and time.startswith(taken) else taken[: len(time)]


def _composed(text: str, _other: str = "") -> str:
    """Return the text in Unicode's composed form, as macOS stores the accents of file names apart."""
    return unicodedata.normalize("NFC", text)
