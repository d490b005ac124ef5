"""Chooses the rows of ``export --sample``: sets exact copies aside, and reads what ``coverage`` needs of the others."""

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.index.answers import HASH_COLUMNS
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.schema import numbers_in
from gpu_hcp.index.tags import TAG_COLUMNS
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.coverage import NO_BUCKET, Candidates, covering

MAX_CANDIDATES = 1_000_000
"""Of more photos, only this many random ones are considered, or twice the sample's size if that is more."""
_TAGS_PER_PHOTO = 32
_HASH_TABLES = 8
_EXTRA_BITS = 6
"""A table has this many more bits than the sample's size, so that unlike photos seldom share a bucket."""
_MAX_BITS = 20
_ROWS_FOR_MEAN = 2048


def sample_rows(catalogue: Catalogue, allowed: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of ``count`` of the ``allowed`` rows, or of all if there are no more, chosen to cover them.

    Both masks are bool [rows]. The same rows always give the same result. It has two copies of one picture only if it
    has every picture.
    """
    while True:
        allowed = allowed & catalogue.usable
        if np.count_nonzero(allowed) <= count:
            return allowed
        distinct, copies = _distinct_and_copies(catalogue, allowed)
        if len(distinct) <= count:
            numbers = np.append(distinct, copies[: count - len(distinct)])
        else:
            distinct = distinct[: max(MAX_CANDIDATES, 2 * count)]
            numbers = distinct[covering(_candidates(catalogue, distinct, count), count)]
        if not (allowed & ~catalogue.usable).any():  # Otherwise reading has uncovered damaged rows.
            return _mask_of(catalogue, numbers)


def _distinct_and_copies(catalogue: Catalogue, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the first row with each picture, and of the other rows.

    Both are in the order of the pictures' hashes, which is random but does not depend on where the rows are stored.
    The copies are sorted first by how many others of the same picture come before them.
    """
    keys = np.random.default_rng(0).integers(1 << 63, size=len(catalogue), dtype=np.uint64)  # For rows with no hash.
    for numbers, rows in catalogue.scan(HASH_COLUMNS, allowed):
        for name in ("content_hash", "picture_hash"):  # The second also matches files that differ only in metadata.
            if name in rows:
                hashes = np.ascontiguousarray(rows.columns[name]).view("<u8")[:, 0]
                keys[numbers[hashes != 0]] = hashes[hashes != 0]
    ordered = np.flatnonzero(allowed)[np.argsort(keys[allowed], kind="stable")]
    earlier_copies = np.arange(len(ordered)) - np.searchsorted(keys[ordered], keys[ordered])
    is_copy = earlier_copies > 0
    return ordered[~is_copy], ordered[is_copy][np.argsort(earlier_copies[is_copy], kind="stable")]


def _candidates(catalogue: Catalogue, numbers: np.ndarray, count: int) -> Candidates:
    """Read the rows ``numbers``, in that order, for a sample of ``count``."""
    position_of = np.zeros(len(catalogue), np.intp)
    position_of[numbers] = np.arange(len(numbers))
    candidates = Candidates(
        concepts=np.zeros((len(numbers), _TAGS_PER_PHOTO), np.uint16),
        scores=np.zeros((len(numbers), _TAGS_PER_PHOTO), np.float32),
        buckets=np.full((len(numbers), _HASH_TABLES), NO_BUCKET, np.uint32),
        flagged=np.zeros(len(numbers), bool),
    )
    mean = _mean_embedding(catalogue, numbers[catalogue.embedded[numbers]][:_ROWS_FOR_MEAN])
    bits = min(count.bit_length() + _EXTRA_BITS, _MAX_BITS)
    planes = np.random.default_rng(0).standard_normal((len(mean), _HASH_TABLES * bits), np.float32)
    with one_blas_thread():
        for scanned, rows in catalogue.scan([*TAG_COLUMNS, "flags", "embedding"], _mask_of(catalogue, numbers)):
            positions = position_of[scanned]
            candidates.concepts[positions], candidates.scores[positions] = _best_tags(rows)
            if "flags" in rows:
                candidates.flagged[positions] = numbers_in(rows, "flags", None) != 0
            if "embedding" in rows and len(mean):
                candidates.buckets[positions] = _buckets(rows.embedding - mean, planes)
    return candidates


def _best_tags(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' best stored concepts and their scores, each [rows, ``_TAGS_PER_PHOTO``] and padded with 0."""
    concepts, scores = (np.zeros((len(rows), _TAGS_PER_PHOTO), dtype) for dtype in (np.uint16, np.float32))
    width, owners = rows.concept.shape[1], rows.more_concept.owners()
    concepts[:, :width], scores[:, :width] = rows.concept, rows.score
    places = width + np.arange(len(owners)) - rows.more_concept.starts[owners]
    fits = places < _TAGS_PER_PHOTO
    concepts[owners[fits], places[fits]] = rows.more_concept.values[fits]
    scores[owners[fits], places[fits]] = rows.more_score.values[fits]
    return concepts, scores.clip(0)


def _mean_embedding(catalogue: Catalogue, numbers: np.ndarray) -> np.ndarray:
    """Return the mean embedding of those rows, float32 [d], or an empty array if there are none."""
    parts = [rows.embedding.copy() for _, rows in catalogue.scan(["embedding"], _mask_of(catalogue, numbers))]
    return np.concatenate(parts).mean(0, dtype=np.float64).astype(np.float32) if parts else np.empty(0, np.float32)


def _buckets(centred: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Return the SimHash buckets [n, tables] of embeddings [n, d], by their sides of ``planes`` [d, tables * bits].

    The tables' buckets are numbered one after another, from 1.
    """
    sides = (centred @ planes > 0).reshape(len(centred), _HASH_TABLES, -1)
    bits = sides.shape[2]
    return 1 + (np.arange(_HASH_TABLES) << bits) + sides @ (1 << np.arange(bits))


def _mask_of(catalogue: Catalogue, numbers: np.ndarray) -> np.ndarray:
    mask = np.zeros(len(catalogue), bool)
    mask[numbers] = True
    return mask
