"""The queries behind the browser page: the newest photos, one photo's tags, and concepts that occur together."""

from typing import NamedTuple

import numpy as np

from gpu_hcp.index.columns import Rows
from gpu_hcp.index.exported_photos import IndexedPhoto, photos_in
from gpu_hcp.index.schema import FIELD_COLUMNS
from gpu_hcp.index.tags import TAG_COLUMNS
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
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


def photo_at(image: str, catalogue: Catalogue, model: Model) -> IndexedPhoto | None:
    """Return the photo at that path, or None if the index lacks it.

    It has its confident tags, or its best ``LEAST_TAGS`` if that gives more, with boxes if the row has a patch code.
    """
    chosen = np.zeros(len(catalogue), bool)
    chosen[list(catalogue.rows_at({image}).values())] = True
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


def companions(
    query: Query, totals: np.ndarray, top: int, catalogue: Catalogue, model: Model
) -> tuple[int, list[Companion]]:
    """Return how many photos pass the query, and the ``top`` other concepts that occur most with it.

    Concepts are ranked by the Jaccard index between those photos and all the photos that have the concept, of which
    ``totals`` [V] gives the counts.
    """
    allowed = select(query, catalogue, model).allowed
    count, both = int(allowed.sum()), confident_counts(catalogue, model, allowed)
    order = np.argsort(-both / np.maximum(count + totals - both, 1), kind="stable")[: top + len(query.with_concepts)]
    ranked = (Companion(model.concepts[i], int(both[i]), both[i] / count) for i in order if both[i])
    return count, [companion for companion in ranked if companion.concept not in query.with_concepts][:top]
