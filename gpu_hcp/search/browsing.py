"""The queries behind the served page: the newest photos, one photo's tags, answers, and co-occurring concepts."""

from typing import NamedTuple

import numpy as np

from gpu_hcp.index.answers import Answer
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.exported_photos import IndexedPhoto, photos_in
from gpu_hcp.index.schema import FIELD_COLUMNS
from gpu_hcp.index.tags import TAG_COLUMNS
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import columns_of, select
from gpu_hcp.search.query import Query
from gpu_hcp.search.request import Hit, hits_at

LEAST_TAGS = 5


class Companion(NamedTuple):
    """A concept that occurs in the photos that pass a query, and in how many of them."""

    concept: str
    photos: int
    share: float
    """The fraction of those photos that have the concept."""


def newest(query: Query, top: int, catalogue: Catalogue, model: Model) -> list[Hit]:
    """Return the ``top`` most recently stored rows that pass the query, newest first."""
    rows = np.flatnonzero(select(query, catalogue, model).allowed)[::-1][:top]
    return hits_at(None, rows, None, catalogue, model, None, None)


def photo_at(row: int, catalogue: Catalogue, model: Model) -> IndexedPhoto | None:
    """Return the photo of that row, or None if the row is damaged.

    It has its confident tags, or its best ``LEAST_TAGS`` if that gives more, with boxes if the row has a patch code.
    """
    chosen = np.zeros(len(catalogue), bool)
    chosen[row] = True
    for _, rows in catalogue.scan([*FIELD_COLUMNS, *TAG_COLUMNS, "code"], chosen):
        choices = (model.tag_choice(LEAST_TAGS, confident) for confident in (True, False))
        photos = (next(photos_in(rows, [None], model, choice)) for choice in choices)
        return max(photos, key=lambda photo: len(photo.tags))
    return None


def confident_counts(catalogue: Catalogue, model: Model, allowed: np.ndarray) -> np.ndarray:
    """Count the ``allowed`` rows in which each concept reaches its threshold, as int64 [V]."""
    parts = [np.zeros(len(model.concepts), int)]

    def count(numbers: np.ndarray | slice, rows: Rows) -> None:
        best = rows.concept[(rows.score >= model.thresholds[rows.concept]) & allowed[numbers][:, None]]
        more = rows.more_concept.values[allowed[numbers].repeat(rows.more_concept.lengths)]
        parts.append(np.bincount(np.append(best, more), minlength=len(model.concepts)))

    catalogue.read_all(TAG_COLUMNS, count, allowed)
    return np.sum(parts, 0)


def companions(query: Query, top: int, catalogue: Catalogue, model: Model) -> tuple[int, list[Companion]]:
    """Return how many photos pass the query, and the ``top`` other concepts that most of them have.

    The concepts above the query's own are left out, as every dog is an animal.
    """
    allowed = select(query, catalogue, model).allowed
    count, both = int(allowed.sum()), confident_counts(catalogue, model, allowed)
    for column in columns_of(query.with_concepts, model):
        both[[column, *model.hierarchy.broader(column)]] = 0
    order = np.argsort(-both, kind="stable")[:top]
    return count, [Companion(model.concepts[i], int(both[i]), both[i] / count) for i in order if both[i]]


def answers_about(concept: str, catalogue: Catalogue) -> list[tuple[Answer, list[int]]]:
    """Return the standing answers about a concept, newest first, each with the rows that it applies to."""
    rows_of = {
        answer: list[int]() for answer in catalogue.answers if answer.concept == concept and answer.yes is not None
    }
    for row, answers in catalogue.answered_rows().items() if rows_of else ():
        for answer in rows_of.keys() & answers:
            rows_of[answer].append(row)
    return list(reversed(rows_of.items()))


def answers_by_image(concept: str, catalogue: Catalogue) -> dict[str, bool]:
    """Return the yes or no about a concept for each indexed photo that has one."""
    verdicts = {row: bool(answer.yes) for answer, rows in answers_about(concept, catalogue)[::-1] for row in rows}
    photos = catalogue.describe(np.array(list(verdicts), int))[0]
    return {photo.image: yes for photo, yes in zip(photos, verdicts.values(), strict=True)}
