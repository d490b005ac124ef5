"""Applies a query's filters to an index's rows, reading only the columns that they need."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.flags import bits_of
from gpu_hcp.core.store import NO_FILE, Entry, Store
from gpu_hcp.core.urls import absolute, is_url
from gpu_hcp.index.columns import PLACE, Rows, prefix_of
from gpu_hcp.index.schema import numbers_in
from gpu_hcp.index.tags import scores_and_floor, scoring_columns
from gpu_hcp.metadata.description import keyword_matches
from gpu_hcp.model.external_scores import concept_columns
from gpu_hcp.model.model import Model
from gpu_hcp.readers.containers import SEPARATOR, is_shard
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.comparison import Comparison
from gpu_hcp.search.query import ADVICE_LOGGER, Query, days_of

_FILLED_IN = {"taken_source", *(name for analyzer in ANALYZERS for name in analyzer.outputs)}
"""The columns that older rows lack until ``index`` fills them in."""
_DAY = len("2024-06-30")


class Selection(NamedTuple):
    """The rows that pass a query's filters."""

    allowed: np.ndarray
    """bool [rows]."""
    weakest: np.ndarray | None
    """float32 [rows]: each row's lowest score among the wanted concepts, or None if the query wants none."""


def select(query: Query, catalogue: Catalogue, model: Model, among: np.ndarray | None = None) -> Selection:
    """Return the usable rows that pass the query. With the mask ``among``, only those rows are considered."""
    wanted, unwanted = (columns_of(names, model) for names in (query.with_concepts, query.without_concepts))
    _check_flags([*query.with_flags, *query.without_flags], model)
    allowed = catalogue.usable.copy() if among is None else among & catalogue.usable
    weakest, folders = np.ones(len(catalogue) if wanted else 0, np.float32), Folders(query.under)

    def by_folder(numbers: np.ndarray | slice, rows: Rows) -> None:
        allowed[numbers] &= folders.hold(rows)

    undated, undescribed = (np.zeros(len(catalogue), bool) for _ in range(2))
    unmeasured = _Unmeasured(len(catalogue))
    has_keyword = cache(keyword_matches)

    def by_keywords(numbers: np.ndarray | slice, rows: Rows) -> None:
        if "keywords" not in rows:
            undescribed[numbers], allowed[numbers] = allowed[numbers] & (rows.stamp[:, 0] != NO_FILE.size), False
            return
        passes = rows.keywords.lengths > 0
        passes[passes] = [
            all(any(has_keyword(own, word) for own in keywords) for word in query.keywords)
            for keywords in rows.keywords[passes].lists()
        ]
        allowed[numbers] &= passes

    def by_flags(numbers: np.ndarray | slice, rows: Rows) -> None:
        required, excluded = bits_of(*query.with_flags), bits_of(*query.without_flags)
        if not unmeasured.leave_out("flags", ["flags"], numbers, rows, allowed):
            allowed[numbers] &= (numbers_in(rows, "flags", None) & (required | excluded)) == required

    def by_comparison(comparison: Comparison, numbers: np.ndarray | slice, rows: Rows) -> None:
        if comparison.value is None or not unmeasured.leave_out(
            comparison.name, comparison.columns, numbers, rows, allowed
        ):
            allowed[numbers] &= comparison.holds(rows)

    def by_date(numbers: np.ndarray | slice, rows: Rows) -> None:
        undated[numbers] = allowed[numbers] & (rows.taken == b"" if "taken" in rows else True)
        allowed[numbers] &= _are_within(rows.taken, query) if "taken" in rows else False

    def by_concepts(numbers: np.ndarray | slice, rows: Rows) -> None:
        candidates = allowed[numbers].copy()
        for concept, is_wanted in [*((c, True) for c in wanted), *((c, False) for c in unwanted)]:
            scores, floor = scores_and_floor(rows, concept, model)
            threshold = model.thresholds[concept]
            limit = threshold if query.min_score is None else np.float32(query.min_score)
            if limit < threshold and (floor[(scores < 0) & candidates] >= limit).any():
                raise UsageError(
                    f"the index keeps a photo's {catalogue.width} best scores and those above their thresholds, "
                    f"so it cannot tell which photos reach {limit:g} for {model.concepts[concept]!r}. "
                    f"Give a minimum score of {np.ceil(threshold * 1000) / 1000:g} or more"
                )
            allowed[numbers] &= (scores >= limit) == is_wanted
            if is_wanted:
                weakest[numbers] = np.minimum(weakest[numbers], scores)

    # Every row has a root, so reading it too gives the number of rows in a segment that has none of the other columns.
    filters: list[tuple[object, Iterable[str], Callable[[np.ndarray | slice, Rows], None]]] = [
        (query.under, PLACE, by_folder),
        (query.keywords, ["keywords", "stamp"], by_keywords),
        (query.with_flags or query.without_flags, ["flags", "root"], by_flags),
        *((True, {*each.columns, "root"}, partial(by_comparison, each)) for each in map(Comparison.parse, query.where)),
        (wanted or unwanted, scoring_columns(model), by_concepts),
        (query.first_day or query.last_day, ["taken"], by_date),  # Last, to count the undated among the others' photos.
    ]
    for needed, names, apply in filters:
        if needed:
            catalogue.read_all(names, apply, allowed)
    unmeasured.report()
    logger = logging.getLogger(ADVICE_LOGGER)
    if count := np.count_nonzero(undated):
        logger.warning("gpu-hcp: photos that have no date, and so are left out: %d", count)
    if count := np.count_nonzero(undescribed):
        logger.warning("gpu-hcp: photos whose keywords have not been read: %d. Run gpu-hcp index on them", count)
    return Selection(allowed & catalogue.usable, weakest if wanted else None)


def _check_flags(names: Sequence[str], model: Model) -> None:
    """Raise UsageError for a flag that the model never gives, as every photo would pass for being without it."""
    if lacking := [name for name in names if name not in model.flags]:
        raise UsageError(
            f"this index's model cannot recognise a {lacking[0]}, which takes a preset's backbone. "
            "Index the photos with the default model to filter by that flag"
        )


class _Unmeasured:
    """Keeps track of the rows that a filter cannot judge, because they were indexed before its field existed."""

    def __init__(self, count: int) -> None:
        self._rows = np.zeros(count, bool)
        self._lacking: set[str] = set()
        self._present: set[str] = set()

    def leave_out(
        self, field: str, columns: Sequence[str], numbers: np.ndarray | slice, rows: Rows, allowed: np.ndarray
    ) -> bool:
        """If the rows lack a column of the field, clear them in ``allowed``, and return True."""
        if all(name in rows for name in columns if name in _FILLED_IN):
            self._present.add(field)
            return False
        if allowed[numbers].any():
            self._lacking.add(field)
            self._rows[numbers] |= allowed[numbers]
            allowed[numbers] = False
        return True

    def report(self) -> None:
        """Raise UsageError if no row has some field, and otherwise warn of the rows that were left out."""
        remedy = "Run gpu-hcp index on them, which fills that in without tagging them again"
        if fields := sorted(self._lacking - self._present):
            raise UsageError(f"these photos have no {' or '.join(fields)} yet. {remedy}")
        if self._lacking:
            message = "gpu-hcp: photos that have no %s yet, and so are left out: %d. %s"
            fields = sorted(self._lacking)
            logging.getLogger(ADVICE_LOGGER).warning(message, " or ".join(fields), np.count_nonzero(self._rows), remedy)


def columns_of(names: Sequence[str], model: Model) -> list[int]:
    """Return the positions in the model of the named concepts, which may be given by their synonyms."""
    vocabulary = model.record.vocabulary
    return concept_columns(names, model.concepts, vocabulary.synonyms if vocabulary else {})


class Folders:
    """Tests whether photos lie under any of some folders.

    Each folder is matched both as it is spelled and with its symbolic links resolved. A relative folder that does not
    exist in the working directory may lie under any of the index's roots.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._store, self._starts_below = Store(), cache(self._find_starts)
        folders = {spelling for name in names for spelling in (absolute(name), self._store.real(absolute(name)))}
        self._absolute = [start for folder in folders for start in _starts_of(folder)]
        unanchored = (
            name for name in names if not (os.path.isabs(name) or is_url(name)) and Store.entry(name) is Entry.NOTHING
        )
        self._relative = [start for name in unanchored for start in _starts_of(os.path.normpath(name))]

    def hold(self, rows: Rows) -> np.ndarray:
        """Return bool [rows]: which rows lie under one of the folders."""
        held = np.zeros(len(rows), bool)
        for number, root in enumerate(rows.roots):
            for start in self._starts_below(root):
                matching = np.flatnonzero((rows.root == number) & (rows.path.lengths > len(start)))
                for offset, byte in enumerate(start):
                    matching = matching[rows.path.values[rows.path.starts[matching] + offset] == byte]
                held[matching] = True
        return held

    def _find_starts(self, root: str | None) -> set[bytes]:
        """Return the prefixes, one of which a path relative to ``root`` must have."""
        prefixes, starts = {prefix_of(root), prefix_of(root and self._store.real(root))}, set(self._relative)
        for prefix in prefixes:
            starts |= {start[len(prefix) :] for start in self._absolute if start.startswith(prefix)}
            starts |= {"" for start in self._absolute if prefix.startswith(start)}
        return set(map(os.fsencode, starts))


def _starts_of(folder: str) -> list[str]:
    """Return the prefixes of the paths inside a folder. A container, such as a tar shard, counts as a folder."""
    prefixes = [os.path.join(folder, "")]
    if is_shard(folder):
        prefixes.append(folder + SEPARATOR)
    return prefixes


def _are_within(taken: np.ndarray, query: Query) -> np.ndarray:
    """Return which dates ``taken`` lie within the query's days, by the camera's own clock.

    Where only the year or the month is known, the whole of it must lie within them.
    """
    first, last = query.first_day or "0", query.last_day or "9999-12-31"
    days = taken.astype(f"S{_DAY}")
    within = (days >= first.encode()) & (days <= last.encode())
    lengths = np.strings.str_len(days)
    for partial_date in np.unique(days[(lengths > 0) & (lengths < _DAY)]).tolist():
        start, end = days_of(partial_date.decode())
        within[days == partial_date] = first <= start and end <= last
    return within
