"""Finds a collection's themes: Feng and Bhanu's co-occurrence patterns over its own tags, and each one's photos.

The top level of their hierarchy gives the themes, and the lowest level divides each into sub-themes. Patterns group
concepts, so to group photos they serve as the first centres of a spherical k-means on the photos' weighted tags.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from gpu_hcp.papers.feng_bhanu.context.network import ala
from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from gpu_hcp.reporting.naming import characteristic_concepts
from gpu_hcp.reporting.photos import Photos

MIN_CONCEPT_PHOTOS, MIN_CONCEPT_SHARE = 3, 0.005
"""Rarer concepts are left out of the co-occurrence network."""
NEIGHBOURS = 5
"""Each concept keeps only this many of its strongest edges. The many weak ones would merge distinct patterns."""
MIN_THEME_PHOTOS, MIN_THEME_SHARE, MIN_PART_SHARE = 5, 0.01, 0.1
"""A theme needs this many photos and this share of all. A sub-theme needs the second share of its theme's."""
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


class _Group(NamedTuple):
    """The rows that are nearest to the centre which grew from one ``pattern``, and their cosines with it."""

    pattern: int
    rows: np.ndarray
    cosines: np.ndarray


def find_themes(photos: Photos) -> list[Theme]:
    """Return the themes, the largest first. They depend on neither the order of the rows nor exact copies."""
    sample = photos.sample()
    counts = np.bincount(photos.tags[sample].indices, minlength=photos.tags.shape[1])
    common = np.flatnonzero(counts >= max(MIN_CONCEPT_PHOTOS, MIN_CONCEPT_SHARE * len(sample)))
    if not len(common):
        return []
    top, lowest = np.full((2, len(counts)), -1)
    top[common], lowest[common] = _patterns(photos.tags[sample][:, common])
    # The square root of the inverse document frequency: a rare concept says more of a photo, but is more often wrong.
    weights = np.sqrt(np.log((1 + len(sample)) / counts.clip(1))).astype(np.float32)

    def theme_of(number: str, group: _Group, among: np.ndarray, parts: list[Theme]) -> Theme:
        concepts = characteristic_concepts(photos.tags[among], np.isin(among, group.rows), photos.model)
        return Theme(number, concepts, group.rows, group.cosines, parts)

    themes = []
    groups = _divide(photos.tags, weights, np.flatnonzero(photos.allowed), sample, top, MIN_THEME_SHARE)
    for number, group in enumerate(groups, start=1):
        own_sample, own_patterns = sample[np.isin(sample, group.rows)], np.where(top == group.pattern, lowest, -1)
        smaller = _divide(photos.tags, weights, group.rows, own_sample, own_patterns, MIN_PART_SHARE)
        parts = [theme_of(f"{number}.{n}", part, own_sample, []) for n, part in enumerate(smaller, start=1)]
        themes.append(theme_of(str(number), group, sample, parts if len(parts) > 1 else []))
    return themes


def _patterns(tags: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each concept's main pattern at the top level of the hierarchy, and at its lowest."""
    graph = ala(tags > 0).weights
    for row in np.split(graph.data, graph.indptr[1:-1]):
        row[np.argsort(-row, kind="stable")[NEIGHBOURS:]] = 0
    graph.eliminate_zeros()
    levels = find_hierarchy(graph.maximum(graph.T).tocsr()).levels
    top = np.arange(tags.shape[1])
    for level in levels:
        top = level.primary[top]
    return top, levels[0].primary if levels else top


def _divide(
    tags: csr_array, weights: np.ndarray, rows: np.ndarray, sample: np.ndarray, patterns: np.ndarray, min_share: float
) -> list[_Group]:
    """Divide the ``rows`` among centres that are fitted to their ``sample``, and return the groups, the largest first.

    ``patterns`` [V] gives each concept's pattern, or -1.
    """
    points, found = _unit_vectors(tags[sample], weights), np.unique(patterns[patterns >= 0])
    centres = (patterns[:, None] == found).astype(np.float32)
    for _ in range(ROUNDS):
        nearest, kept = _nearest_large(points @ centres, max(MIN_THEME_PHOTOS, min_share * len(sample)))
        if not len(kept):
            return []
        centres, found = points.T @ (nearest[:, None] == kept).astype(np.float32), found[kept]
        centres /= np.linalg.norm(centres, axis=0)

    nearest, cosines = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        to_centres = _unit_vectors(tags[rows[block]], weights) @ centres
        nearest[block], cosines[block] = to_centres.argmax(1), to_centres.max(1)
    members = ((nearest == centre) & (cosines >= MIN_TYPICALITY) for centre in range(len(found)))
    groups = (_Group(pattern, rows[own], cosines[own]) for pattern, own in zip(found, members, strict=True))
    return sorted((group for group in groups if len(group.rows)), key=lambda group: -len(group.rows))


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
