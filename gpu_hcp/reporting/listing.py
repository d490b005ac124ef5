"""Lists the photos of the findings that no filter of ``search`` can select."""

from collections.abc import Sequence

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.ties import ordered
from gpu_hcp.reporting.outliers import find_outliers
from gpu_hcp.reporting.photos import Photos
from gpu_hcp.reporting.themes import find_themes
from gpu_hcp.search.filtering import columns_of
from gpu_hcp.search.request import Hit, hits_at


def theme_hits(photos: Photos, number: str) -> list[Hit]:
    """Return a theme's photos, the most typical first. Raise InputError if there is no such theme."""
    themes = {each.number: each for theme in find_themes(photos) for each in (theme, *theme.parts)}
    if number not in themes:
        known = f"The themes: {', '.join(themes)}" if themes else "These photos have no themes"
        raise InputError(f"there is no theme {number}. {known}")
    return _hits(photos, themes[number].rows, 1 - themes[number].typicality, farthest_first=False)


def outlier_hits(photos: Photos) -> list[Hit]:
    """Return the outliers, the most unusual first."""
    distances = find_outliers(photos).distances
    return _hits(photos, np.flatnonzero(distances), distances[distances > 0], farthest_first=True)


def concept_hits(photos: Photos, names: Sequence[str]) -> list[Hit]:
    """Return the photos in which all of the concepts reach their thresholds, by name."""
    rows = np.flatnonzero(photos.tagged_with(sorted(set(columns_of(names, photos.model)))))
    rows = rows[photos.catalogue.name_ranks(rows).argsort()]
    return hits_at(None, rows, None, photos.catalogue, photos.model, None, None)


def _hits(photos: Photos, rows: np.ndarray, distances: np.ndarray, farthest_first: bool) -> list[Hit]:
    order = ordered(rows, [-distances if farthest_first else distances], photos.catalogue.name_ranks)
    return hits_at(None, rows[order], distances[order].clip(0), photos.catalogue, photos.model, None, None)
