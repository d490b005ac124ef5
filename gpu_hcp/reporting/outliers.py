"""Finds the photos that are unlike the rest, by the distance to their k-th nearest neighbour in a sample."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from gpu_hcp.core.arrays import one_blas_thread, unit
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.tags import BEST_COLUMNS
from gpu_hcp.reporting.photos import Photos

NEIGHBOURS = 10
MIN_SAMPLE, MAX_SAMPLE = 30, 2048
FENCE = 1.5
"""An outlier's distance is more than this many interquartile ranges above the third quartile: Tukey's fence."""
MIN_DISTANCE = 0.05
"""Below this cosine distance a photo is no outlier, however alike the others are."""
_FIRST_NEIGHBOURS = 128
"""Photos are first compared with this many of the sample, among which most already have enough near neighbours."""
_ROWS_AT_ONCE = 1024


class Outliers(NamedTuple):
    """The outliers among a report's photos."""

    distances: np.ndarray
    """float32 [rows]: an outlier's cosine distance to its k-th nearest neighbour, and 0 for every other row."""
    compared_by: str
    """``embeddings``, or ``scores`` if most of the photos have none."""
    compared: int
    """The number of photos that were compared. It is 0 if they are too few to tell what is usual."""


def find_outliers(photos: Photos) -> Outliers:
    """Return the photos whose distance to their k-th nearest neighbour in a sample lies beyond the sample's fence."""
    embedded = photos.allowed & photos.catalogue.embedded
    by_embeddings = 2 * np.count_nonzero(embedded) > len(photos)
    columns, compared = (("embedding",), embedded) if by_embeddings else (BEST_COLUMNS, photos.allowed)
    outliers = Outliers(np.zeros(len(compared), np.float32), "embeddings" if by_embeddings else "scores", 0)
    concepts = len(photos.model.concepts)

    sample_rows = photos.distinct[compared[photos.distinct]][:MAX_SAMPLE]
    blocks = list(_read(photos, columns, sample_rows))
    if sum(len(numbers) for numbers, _ in blocks) < MIN_SAMPLE:
        return outliers
    vectors = [_vectors(rows, concepts) for _, rows in blocks]
    keys = photos.keys[np.concatenate([numbers for numbers, _ in blocks])]
    # In the order of their keys, the first of the sample are a random sample too.
    sample = (np.concatenate(vectors) if by_embeddings else vstack(vectors, "csr"))[keys.argsort()]
    keys.sort()
    low, high = np.percentile(_neighbour_distances(sample, keys, sample, keys), [25, 75])
    fence = max(high + FENCE * (high - low), MIN_DISTANCE)

    def measure(numbers: np.ndarray | slice, rows: Rows) -> None:
        numbers = np.r_[numbers]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            left, points = numbers[part], _vectors(rows[part], concepts)
            # More neighbours can only lower a distance, so a photo that is inside the fence is done with.
            for size in (_FIRST_NEIGHBOURS, 4 * _FIRST_NEIGHBOURS, MAX_SAMPLE):
                distances = _neighbour_distances(points, photos.keys[left], sample[:size], keys[:size])
                beyond = (distances > fence) & compared[left]
                left, points = left[beyond], points[beyond]
            outliers.distances[left] = distances[beyond]

    with one_blas_thread():
        photos.catalogue.read_all(columns, measure, compared)
    return outliers._replace(compared=int(np.count_nonzero(compared)))


def _read(photos: Photos, columns: tuple[str, ...], numbers: np.ndarray) -> Any:
    chosen = np.zeros_like(photos.allowed)
    chosen[numbers] = True
    return photos.catalogue.scan(columns, chosen)


def _vectors(rows: Rows, concepts: int) -> np.ndarray | csr_array:
    """Return a float32 unit vector for each row: its embedding if that was read, or else its best scores."""
    if "embedding" in rows:
        return rows.embedding.astype(np.float32)
    starts = np.arange(len(rows) + 1) * rows.score.shape[1]
    return csr_array((unit(rows.score.clip(0)).ravel(), rows.concept.ravel(), starts), (len(rows), concepts))


def _neighbour_distances(points: Any, keys: np.ndarray, sample: Any, sample_keys: np.ndarray) -> np.ndarray:
    """Return each point's cosine distance to its k-th nearest neighbour in the sample, not counting its own copy."""
    cosines = points @ sample.T
    cosines = cosines.toarray() if issparse(cosines) else cosines
    cosines[keys[:, None] == sample_keys] = -1
    return 1 - np.partition(cosines, -NEIGHBOURS)[:, -NEIGHBOURS]
