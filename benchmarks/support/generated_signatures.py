"""Generates signatures and a ground distance that resemble a tagged collection's, with no data and no model.

Tags are drawn by scene, and the ground distance comes from their co-occurrence, as in a trained model. A photo
scores high on its own tags, and low but above zero on those that often occur with them.
"""

import numpy as np

from gpu_hcp.core.transport import Signatures, signatures_of
from gpu_hcp.papers.feng_bhanu.context.distance import path_distances
from gpu_hcp.papers.feng_bhanu.context.network import ala

CONCEPTS, SCENES, TAGS_PER_PHOTO = 260, 50, 4
DISTINCT_PHOTOS = 100_000


def generate_tags(photos: int, random: np.random.Generator) -> np.ndarray:
    """Return bool [photos, 260]. Each tag is drawn by Zipf's law, from the photo's scene or from all concepts."""
    favourites = np.random.default_rng(0).integers(CONCEPTS, size=(SCENES, 12))
    scene, shape = random.integers(SCENES, size=(photos, 1)), (photos, TAGS_PER_PHOTO)
    typical = favourites[scene, (13 ** random.random(shape)).astype(int) - 1]
    common = ((CONCEPTS + 1) ** random.random(shape)).astype(int) - 1
    tags = np.zeros((photos, CONCEPTS), bool)
    np.put_along_axis(tags, np.where(random.random(shape) < 0.7, typical, common), True, axis=1)
    return tags


def generate_ground() -> np.ndarray:
    tags = generate_tags(4500, np.random.default_rng(0))
    return path_distances(ala(tags).weights).matrix().astype(np.float64)


def generate_signatures(count: int, seed: int) -> Signatures:
    """Return ``count`` signatures. After 100,000, earlier ones repeat with their masses changed by up to a half."""
    random = np.random.default_rng(seed)
    seen = generate_tags(4500, np.random.default_rng(0)).astype(np.float32)
    together = seen.T @ seen + 0.1
    tags = generate_tags(min(count, DISTINCT_PHOTOS), random).astype(np.float32)
    odds = tags @ (together / together.diagonal()[:, None]) / TAGS_PER_PHOTO + 2 * tags
    odds *= np.exp(random.standard_normal(odds.shape, np.float32))
    distinct = signatures_of(odds / (1 + odds))
    ids, mass = (np.resize(values, (count, values.shape[1])) for values in (distinct.ids, distinct.mass))
    for start in range(len(distinct), count, len(distinct)):
        block = mass[start : start + len(distinct)]
        block *= 0.5 + random.random(block.shape, np.float32)
        block /= np.einsum("nk->n", block)[:, None]
    return Signatures(ids, mass)


def dense(signatures: Signatures) -> np.ndarray:
    """Return the signatures as float32 [n, 260]."""
    rows = np.zeros((len(signatures), CONCEPTS), np.float32)
    np.put_along_axis(rows, signatures.ids, signatures.mass, axis=1)
    return rows


def on_support(a: Signatures, b: Signatures, ground: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the peers' input: each side's float64 masses [n, 16], which sum to 1, and the costs [n, 16, 16]."""
    mass_a, mass_b = (s.mass / s.mass.sum(axis=1, keepdims=True, dtype=np.float64) for s in (a, b))
    return mass_a, mass_b, ground[a.ids[:, :, None], b.ids[:, None, :]]
