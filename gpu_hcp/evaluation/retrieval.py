"""Measures retrieval: each labelled photo is a query against all the others."""

import re
from collections import Counter
from pathlib import PurePath
from typing import Any

import numpy as np

from gpu_hcp.core import metrics
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.transport import Ground
from gpu_hcp.evaluation.predictions import Predictions
from gpu_hcp.search.distances import Points, Scope, nearest_by

RELEVANCES = ("auto", "tags", "category")
PHOTOS_PER_CATEGORY = 5
"""The fewest photos, on average, that must share a name prefix for it to count as a category rather than chance."""
_NO_CATEGORIES = {"", "img", "dsc", "dji", "pxl", "image", "photo", "screenshot", "train", "val", "test"}
_PREFIX = re.compile(r"[^\W\d_]+(?=[_\- ])")


def measure_retrieval(
    predictions: Predictions, ground: Ground, metric: str, relevance: str, device: str
) -> dict[str, Any]:
    """Return the retrieval metrics under the distance ``metric``. ``ground`` gives the distances between concepts."""
    if len(predictions.images) < 2:
        raise InputError("retrieval needs two labelled photos or more, as each one queries the others")
    categories = None if relevance == "tags" else _categories(predictions.images, relevance == "category")
    grades = metrics.same_category(categories) if categories else metrics.tag_overlap(predictions.aligned()[2])
    points = Points(predictions.scores.clip(min=np.finfo(np.float32).tiny), predictions.embeddings)
    figures = metrics.retrieval_metrics(neighbours(metric, points, ground, device), grades)
    chosen = "category" if categories else "tags"
    return {"queries": len(predictions.images), **figures, "metric": metric, "relevance": chosen}


def neighbours(metric: str, points: Points, ground: Ground, device: str = "cpu") -> np.ndarray:
    """Return int [n, k]: the indices of each point's nearest other points, nearest first."""
    found, _ = nearest_by(metric, points, points, lambda: ground, Scope(max(metrics.MAP_DEPTHS) + 1, device))
    itself = found == np.arange(len(found))[:, None]
    return np.take_along_axis(found, np.argsort(itself, axis=1, kind="stable"), 1)[:, :-1]


def _categories(images: list[str], required: bool) -> list[str] | None:
    """Return each photo's category: the word that starts its name, as in ``coast_12.jpg``.

    If the names have no categories, return each photo's folder if categories are ``required``, and otherwise None.
    """
    paths = list(map(PurePath, images))
    prefixes = [match[0].lower() if (match := _PREFIX.match(path.name)) else "" for path in paths]
    counts = Counter(prefixes)
    if _NO_CATEGORIES.isdisjoint(counts) and 1 < len(counts) <= len(images) / (1 if required else PHOTOS_PER_CATEGORY):
        return prefixes
    if not required:
        return None
    folders = [str(path.parent) for path in paths]
    if len(set(folders)) == 1:
        raise InputError(
            "the photos have no categories. Start their names with one, as in coast_12.jpg, "
            "put each in a folder of its own, or use --relevance tags"
        )
    return folders
