"""Finds a collection's themes: Feng and Bhanu's co-occurrence patterns over its own tags, and each one's photos.

The top level of their hierarchy gives the themes. Patterns group concepts, so to group photos they serve as the first
centres of a spherical k-means on the photos' weighted tags. The same steps on one theme's photos give its sub-themes.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from gpu_hcp.reporting.cooccurrence import common_concepts, strongest_edges
from gpu_hcp.reporting.naming import characteristic_concepts
from gpu_hcp.reporting.photos import Photos

MIN_THEME_PHOTOS, MIN_THEME_SHARE, MIN_PART_SHARE = 5, 0.01, 0.1
"""A theme needs this many photos and this share of all. A sub-theme needs the second share of its theme's."""
MIN_PHOTOS_TO_DIVIDE = 50
MIN_TYPICALITY = 0.1
"""A photo has no theme if its cosine with every centre is below this."""
ROUNDS = 10
NAMING_CONCEPTS = 3
_ROWS_AT_ONCE = 1 << 15


class Theme(NamedTuple):
    """A theme or a sub-theme, with its photos."""

    number: str
    """Such as ``2`` for the second largest theme, or ``2.1`` for its largest part."""
    concepts: list[str]
    """The concepts that set it apart, the most characteristic first."""
    rows: np.ndarray
    typicality: np.ndarray
    """The cosine between the centre and each of the ``rows``."""
    parts: list["Theme"]

    @property
    def name(self) -> str:
        return ", ".join(self.concepts[:NAMING_CONCEPTS])


def find_themes(photos: Photos) -> list[Theme]:
    """Return the themes, the largest first. They are fitted to a sample, so the order of the rows plays no part."""
    sample, themes = photos.sample(), []
    for theme in _divide(photos, np.flatnonzero(photos.allowed), sample, MIN_THEME_SHARE, ""):
        parts = []
        if len(own_sample := sample[np.isin(sample, theme.rows)]) >= MIN_PHOTOS_TO_DIVIDE:
            parts = _divide(photos, theme.rows, own_sample, MIN_PART_SHARE, f"{theme.number}.")
        themes.append(theme._replace(parts=parts) if len(parts) > 1 else theme)
    return themes


def _divide(photos: Photos, rows: np.ndarray, sample: np.ndarray, min_share: float, prefix: str) -> list[Theme]:
    """Divide the ``rows`` among themes that are fitted to their ``sample``, and number those after ``prefix``."""
    tags = photos.tags[sample]
    counts = np.bincount(tags.indices, minlength=tags.shape[1])
    # The square root of the inverse document frequency: a rare concept says more of a photo, but is more often wrong.
    weights = np.sqrt(np.log((1 + len(sample)) / counts.clip(1))).astype(np.float32)
    min_size = max(MIN_THEME_PHOTOS, min_share * len(sample))
    centres = _refined(_patterns(tags), _unit_vectors(tags, weights), min_size)
    if not centres.size:
        return []

    nearest, cosines = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        to_centres = _unit_vectors(photos.tags[rows[block]], weights) @ centres
        nearest[block], cosines[block] = to_centres.argmax(1), to_centres.max(1)
    nearest[cosines < MIN_TYPICALITY] = -1

    themes: list[Theme] = []
    for centre in np.argsort(-np.bincount(nearest[nearest >= 0], minlength=centres.shape[1]), kind="stable"):
        own = nearest == centre
        if concepts := characteristic_concepts(tags, np.isin(sample, rows[own]), photos.model):
            themes.append(Theme(f"{prefix}{len(themes) + 1}", concepts, rows[own], cosines[own], []))
    return themes


def _patterns(tags: csr_array) -> np.ndarray:
    """Return float32 [V, patterns], which marks each concept's main pattern at the top level of the hierarchy."""
    if not len(common := common_concepts(tags)):
        return np.zeros((tags.shape[1], 0), np.float32)
    top = np.arange(len(common))
    for level in find_hierarchy(strongest_edges(tags[:, common] > 0)).levels:
        top = level.primary[top]
    patterns = np.zeros((tags.shape[1], top.max() + 1), np.float32)
    patterns[common, top] = 1
    return patterns


def _refined(centres: np.ndarray, points: csr_array, min_size: float) -> np.ndarray:
    """Return the unit centres [V, k] after spherical k-means on the ``points`` [n, V], without the small ones."""
    for _ in range(ROUNDS):
        nearest, kept = _nearest_large(points @ centres, min_size)
        centres = points.T @ (nearest[:, None] == kept).astype(np.float32)
        centres /= np.linalg.norm(centres, axis=0)
    return centres


def _nearest_large(similarity: np.ndarray, min_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest centre or -1, and the centres that remain, from ``similarity`` [points, centres].

    Centres with fewer than ``min_size`` points are dropped, the smallest first, and their points go to the others.
    """
    kept, nearest = np.arange(similarity.shape[1]), np.full(len(similarity), -1)
    moving = np.arange(len(similarity))
    while len(kept):
        candidates = similarity[moving][:, kept]
        nearest[moving] = np.where(candidates.max(1) > 0, kept[candidates.argmax(1)], -1)
        sizes = np.bincount(nearest[nearest >= 0], minlength=similarity.shape[1])[kept]
        if sizes.min() >= min_size:
            break
        moving, kept = np.flatnonzero(nearest == kept[sizes.argmin()]), np.delete(kept, sizes.argmin())
    return nearest, kept


def _unit_vectors(tags: csr_array, weights: np.ndarray) -> csr_array:
    weighted = tags @ diags_array(weights)
    return diags_array(1 / np.sqrt(weighted.power(2).sum(1)).clip(1e-9)) @ weighted
