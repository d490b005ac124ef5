"""The filters that ``search``, ``export``, ``duplicates`` and ``report`` share, and their validation."""

import os
import re
from calendar import monthrange
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from numbers import Real
from typing import Any, TypedDict

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.flags import FLAGS

ADVICE_LOGGER = "gpu_hcp.search"
"""The name of the logger for warnings about one query, such as that it leaves out undated photos."""
Words = str | Iterable[str]
Date = str | int | date
_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?", re.ASCII)


class Filters(TypedDict, total=False):
    """The filters as the keyword arguments of the public calls."""

    with_concepts: Words
    without_concepts: Words
    min_score: float | None
    under: StrPath | Iterable[StrPath] | None
    taken_from: Date | None
    taken_to: Date | None
    keyword: Words
    flag: Words
    without_flag: Words
    where: Words


@dataclass(frozen=True)
class Query:
    """Validated filters. It is false if there are none.

    A photo must pass every filter, and lie in any one of the folders ``under``. Days are in ISO 8601, and inclusive.
    """

    with_concepts: tuple[str, ...] = ()
    without_concepts: tuple[str, ...] = ()
    min_score: float | None = None
    under: tuple[str, ...] = ()
    first_day: str | None = None
    last_day: str | None = None
    keywords: tuple[str, ...] = ()
    with_flags: tuple[str, ...] = ()
    without_flags: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    """Texts that ``Comparison.parse`` accepts."""

    @classmethod
    def of(
        cls,
        with_concepts: Words = (),
        without_concepts: Words = (),
        min_score: float | None = None,
        under: StrPath | Iterable[StrPath] | None = None,
        taken_from: Date | None = None,
        taken_to: Date | None = None,
        keyword: Words = (),
        flag: Words = (),
        without_flag: Words = (),
        where: Words = (),
    ) -> "Query":
        """Build a query from the public keyword arguments. Raise UsageError if they are invalid."""
        wanted, unwanted, folders = listed(with_concepts), listed(without_concepts), listed(under)
        if min_score is not None and not ((wanted or unwanted) and isinstance(min_score, Real) and 0 <= min_score <= 1):
            raise UsageError("the minimum score must lie between 0 and 1, and needs a concept to apply to")
        for folder in folders:
            if not (isinstance(folder, str | os.PathLike) and os.fspath(folder) and "\0" not in str(folder)):
                raise UsageError(f"cannot look under {under!r}. Give the names of folders")
        first = None if taken_from is None else days_of(taken_from)[0]
        last = None if taken_to is None else days_of(taken_to)[1]
        if first and last and first > last:
            raise UsageError(f"no day lies from {first} to {last}. Give the earlier date first")
        keywords = tuple(listed(keyword))
        if not all(isinstance(word, str) and word.strip(" |") for word in keywords):
            raise UsageError("a keyword to filter by is empty. Give one as the photos have it")
        with_flags, without_flags = (tuple(map(_flag_named, listed(names))) for names in (flag, without_flag))
        if both := set(with_flags) & set(without_flags):
            raise UsageError(f"no photo is both with and without the flag {both.pop()}")
        for text in (comparisons := tuple(listed(where))):
            from gpu_hcp.search.comparison import Comparison  # It needs NumPy, which --help does not.

            Comparison.parse(text)
        return cls(
            tuple(wanted),
            tuple(unwanted),
            min_score,
            tuple(map(os.fspath, folders)),
            first,
            last,
            keywords,
            with_flags,
            without_flags,
            comparisons,
        )

    def filters(self) -> Filters:
        """Return the keyword arguments from which ``of`` would build this query."""
        return dict(zip(Filters.__annotations__, vars(self).values(), strict=True))  # type: ignore[return-value]

    def __bool__(self) -> bool:
        return self != Query()


def listed(values: Any) -> list[Any]:
    """Return one value, an iterable of values, or None as a list. A string counts as one value."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _flag_named(typed: str) -> str:
    """Return the flag of that name, in any case. Raise UsageError if there is none."""
    if (name := str(typed).strip().lower()) in FLAGS:
        return name
    hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, FLAGS, 1))
    if "," in name or " " in name:
        hint = " Repeat the option for each flag."
    raise UsageError(f"there is no flag {typed!r}.{hint} The flags: {', '.join(FLAGS)}")


def days_of(given: Date) -> tuple[str, str]:
    """Return the first and the last day of a year, a month or a day, in ISO 8601."""
    if match := _DATE.fullmatch(given.isoformat()[:10] if isinstance(given, date) else str(given).strip()):
        year, month, day = match.groups()
        with suppress(ValueError):
            first = date(int(year), int(month or 1), int(day or 1))
            last = date(first.year, int(month or 12), int(day or monthrange(first.year, int(month or 12))[1]))
            return first.isoformat(), last.isoformat()
    raise UsageError(f"{given!r} is not a date. Give a year, a month or a day: 2024, 2024-06 or 2024-06-30")
