"""Applies a query's filters to an index's rows, reading only the columns that they need."""

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.columns import PLACE, Rows, prefix_of
from gpu_hcp.index.tags import scores_and_floor, scoring_columns
from gpu_hcp.model.external_scores import concept_columns
from gpu_hcp.model.model import Model
from gpu_hcp.readers.containers import SEPARATOR, is_shard
from gpu_hcp.readers.sources import absolute
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.query import Query, days_of

_DAY = len("2024-06-30")


class Selection(NamedTuple):
    allowed: np.ndarray
    """bool [rows]."""
    weakest: np.ndarray | None
    """Each row's least score among the wanted concepts, if there are any."""


def select(query: Query, catalogue: Catalogue, model: Model, among: np.ndarray | None = None) -> Selection:
    """Of the usable rows, or of those ``among`` them."""
    wanted, unwanted = (columns_of(names, model) for names in (query.with_concepts, query.without_concepts))
    allowed = catalogue.usable.copy() if among is None else among & catalogue.usable
    weakest, folders = np.ones(len(catalogue) if wanted else 0, np.float32), Folders(query.under)

    def by_place(at: np.ndarray | slice, rows: Rows) -> None:
        allowed[at] &= folders.hold(rows)

    def by_date(at: np.ndarray | slice, rows: Rows) -> None:
        allowed[at] &= "taken" in rows and _are_within(rows.taken, query)

    def by_concepts(at: np.ndarray | slice, rows: Rows) -> None:
        asked = allowed[at].copy()
        for concept, is_wanted in [*((c, True) for c in wanted), *((c, False) for c in unwanted)]:
            (scores, floor), threshold = scores_and_floor(rows, concept, model), model.thresholds[concept]
            limit = threshold if query.min_score is None else np.float32(query.min_score)
            if limit < threshold and (floor[(scores < 0) & asked] >= limit).any():
                raise UsageError(
                    f"the index keeps a photo's {catalogue.width} best scores and those above their thresholds, "
                    f"so it cannot tell which photos reach {limit:g} for {model.concepts[concept]!r}. "
                    f"Give a minimum score of {np.ceil(threshold * 1000) / 1000:g} or more"
                )
            allowed[at] &= (scores >= limit) == is_wanted
            if is_wanted:
                weakest[at] = np.minimum(weakest[at], scores)

    for needed, names, apply in (
        (query.under, PLACE, by_place),
        (query.first_day or query.last_day, ["taken"], by_date),
        (wanted or unwanted, scoring_columns(model), by_concepts),
    ):
        if needed:
            catalogue.read_all(names, apply, allowed)
    return Selection(allowed & catalogue.usable, weakest if wanted else None)


def columns_of(names: Sequence[str], model: Model) -> list[int]:
    vocabulary = model.record.vocabulary
    return concept_columns(names, model.concepts, vocabulary.synonyms if vocabulary else {})


class Folders:
    """Each is taken as it is spelled and as it really is. A relative one that is not here may lie below any root."""

    def __init__(self, names: Sequence[str]) -> None:
        self._store, self._starts_below = Store(), cache(self._find_starts)
        places = {each for name in names for each in (absolute(name), self._store.real(absolute(name)))}
        self._whole = [start for place in places for start in _starts_of(place)]
        loose = (
            name for name in names if not (os.path.isabs(name) or is_url(name)) and Store.entry(name) is Entry.NOTHING
        )
        self._relative = [start for name in loose for start in _starts_of(os.path.normpath(name))]

    def hold(self, rows: Rows) -> np.ndarray:
        """bool [rows]."""
        held = np.zeros(len(rows), bool)
        for number, root in enumerate(rows.roots):
            for start in self._starts_below(root):
                found = np.flatnonzero((rows.root == number) & (rows.path.lengths > len(start)))
                for place, byte in enumerate(start):
                    found = found[rows.path.values[rows.path.starts[found] + place] == byte]
                held[found] = True
        return held

    def _find_starts(self, root: str | None) -> set[bytes]:
        """What a path below ``root`` must start with."""
        prefixes, starts = {prefix_of(root), prefix_of(root and self._store.real(root))}, set(self._relative)
        for prefix in prefixes:
            starts |= {whole[len(prefix) :] for whole in self._whole if whole.startswith(prefix)}
            starts |= {"" for whole in self._whole if prefix.startswith(whole)}
        return set(map(os.fsencode, starts))


def _starts_of(place: str) -> list[str]:
    """A tar shard counts as a folder."""
    return [os.path.join(place, ""), *[place + SEPARATOR] * is_shard(place)]


def _are_within(taken: np.ndarray, query: Query) -> np.ndarray:
    """By the camera's own clock. Where only the year or the month is known, all of it must be."""
    days, first, last = taken.astype(f"S{_DAY}"), query.first_day or "0", query.last_day or "9999-12-31"
    within, lengths = (days >= first.encode()) & (days <= last.encode()), np.strings.str_len(days)
    for rough in np.unique(days[(lengths > 0) & (lengths < _DAY)]).tolist():
        start, end = days_of(rough.decode())
        within[days == rough] = first <= start and end <= last
    return within
