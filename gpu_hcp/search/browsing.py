"""What a person who leafs through an index asks: what is new, what one photo holds, and what occurs together."""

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
    concept: str
    photos: int
    share: float
    """Of the photos that were asked about."""


def newest(query: Query, top: int, catalogue: Catalogue, model: Model) -> list[Hit]:
    """The rows that were stored last come first."""
    rows = np.flatnonzero(select(query, catalogue, model).allowed)[::-1][:top]
    return hits_at(None, rows, None, catalogue, model, None, None)


def photo_at(image: str, catalogue: Catalogue, model: Model) -> IndexedPhoto | None:
    """With its confident tags, or its best if those are few, and their boxes if it has a code."""
    chosen = np.zeros(len(catalogue), bool)
    chosen[list(catalogue.rows_at({image}).values())] = True
    for _, rows in catalogue.scan([*FIELD_COLUMNS, *TAG_COLUMNS, "code"], chosen):
        photos = (next(photos_in(rows, [None], model, model.tag_choice(LEAST_TAGS, sure))) for sure in (True, False))
        return max(photos, key=lambda photo: len(photo.tags))
    return None


def confident_counts(catalogue: Catalogue, model: Model, allowed: np.ndarray) -> np.ndarray:
    """int64 [V]: in how many of those rows each concept reaches its threshold."""
    parts = [np.zeros(len(model.concepts), int)]

    def count(at: np.ndarray | slice, rows: Rows) -> None:
        best = rows.concept[(rows.score >= model.thresholds[rows.concept]) & allowed[at][:, None]]
        more = rows.more_concept.values[allowed[at].repeat(rows.more_concept.lengths)]
        parts.append(np.bincount(np.append(best, more), minlength=len(model.concepts)))

    catalogue.read_all(TAG_COLUMNS, count, allowed)
    return np.sum(parts, 0)


def companions(
    query: Query, totals: np.ndarray, top: int, catalogue: Catalogue, model: Model
) -> tuple[int, list[Companion]]:
    """How many photos pass, and their other concepts, by the Jaccard ratio with those concepts' ``totals``."""
    allowed = select(query, catalogue, model).allowed
    count, both = int(allowed.sum()), confident_counts(catalogue, model, allowed)
    order = np.argsort(-both / np.maximum(count + totals - both, 1), kind="stable")[: top + len(query.with_concepts)]
    found = (Companion(model.concepts[each], int(both[each]), both[each] / count) for each in order if both[each])
    return count, [each for each in found if each.concept not in query.with_concepts][:top]
