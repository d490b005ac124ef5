"""Proposes candidate copies from the index alone: photos with equal content hashes or nearby sketches."""

import logging
from contextlib import closing
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from gpu_hcp.analyzers.sketch import SKETCH_BYTES, sketches_of
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.batches import batch_for_rows
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.schema import numbers_in
from gpu_hcp.readers import DecodeOptions, read_batches
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.comparing import distances, outlines
from gpu_hcp.search.duplicates.forest import near_pairs
from gpu_hcp_kernels.threads import thread_count

LEAST_COSINE = 0.62
"""The minimum cosine similarity between the outlines (coarse descriptors) of two copies."""
ALL_PAIRS = 24
"""In a connected component of up to this many photos, every pair is considered."""
_ROUNDS = 4
_PAIRS_AT_ONCE = 1 << 15
_SIDE = 224
_PHOTO = np.dtype([("hash", "V16"), ("has_file", "?"), ("has_sketch", "?"), ("is_shot", "?")])


class Candidates(NamedTuple):
    """The possible copies in an index. Files with equal bytes share one *content*. Contents are numbered from 0."""

    rows: np.ndarray
    """The rows that pass the filters, without shots and rows that have no file."""
    contents: np.ndarray
    """The content number of each of ``rows``."""
    hashes: np.ndarray
    """V16 [contents]: their content hashes, in ascending order."""
    sketches: np.ndarray
    """uint8 [contents, SKETCH_BYTES]; zeros for one that has no sketch."""
    pairs: np.ndarray
    """int [p, 2]: contents whose sketches are near each other."""
    hash_starts: np.ndarray
    """uint64: the first half of the content hash, for every row of the index."""
    is_shot: np.ndarray
    """bool: which rows of the index are shots of videos."""

    def involved(self, more: np.ndarray) -> np.ndarray:
        """Return a mask of the ``rows`` that have an identical or nearby file, or whose content is in ``more``."""
        wanted = np.bincount(self.contents) > 1
        wanted[self.pairs.ravel()] = wanted[more] = True
        return wanted[self.contents]


def find_candidates(catalogue: Catalogue, allowed: np.ndarray, limit: float, progress: bool = False) -> Candidates:
    """Return the candidates among the ``allowed`` rows. A photo is read only if its row has no sketch."""
    found = distinct_contents(catalogue, allowed, limit > 0, progress)
    if limit == 0 or len(found.hashes) < 2:
        return found
    with progress_bar("comparing sketches", None, progress, "pair") as bar:
        return found._replace(pairs=near_sketches(found.sketches, limit, bar))


def distinct_contents(catalogue: Catalogue, allowed: np.ndarray, with_sketches: bool, progress: bool) -> Candidates:
    """Return the contents of the ``allowed`` rows, with no pairs."""
    photos, sketches = _read(catalogue, allowed, with_sketches)
    rows = np.flatnonzero(allowed & catalogue.usable & photos["has_file"] & ~photos["is_shot"])
    # Among identical files, prefer one with a sketch as the representative.
    rows = rows[np.argsort(~photos["has_sketch"][rows], kind="stable")]
    hashes, places, contents = np.unique(photos["hash"][rows], return_index=True, return_inverse=True)
    distinct, pairs = rows[places], np.empty((0, 2), np.int64)
    if with_sketches:
        _sketch_now(catalogue, distinct[~photos["has_sketch"][distinct]], photos, sketches, progress)
        sketches = sketches[distinct]
    hash_starts = np.ascontiguousarray(photos["hash"]).view(np.uint64)[::2].copy()
    return Candidates(rows, contents, hashes, sketches[: len(distinct)], pairs, hash_starts, photos["is_shot"].copy())


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Return, for each of ``count`` nodes, the lowest node that ``pairs`` [p, 2] connect it to."""
    labels = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (count, count)), directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def connected_sets(count: int, pairs: np.ndarray) -> list[list[int]]:
    """Return the sets of two or more nodes that ``pairs`` connect, each in ascending order."""
    sets: dict[int, list[int]] = {}
    if len(pairs):
        nodes = np.unique(pairs)
        for node, root in zip(nodes.tolist(), components(count, pairs)[nodes].tolist(), strict=True):
            sets.setdefault(root, []).append(node)
    return list(sets.values())


def near_sketches(sketches: np.ndarray, limit: float, bar: tqdm) -> np.ndarray:
    """Return pairs [p, 2] of sketches within ``limit``: all in a small component, and a few per sketch in a large one.

    A photo's nearest neighbours may all be its closest copies, so the search is repeated with each connected
    component represented by its first member alone.
    """
    points, roots, links = outlines(sketches), np.arange(len(sketches)), np.empty((0, 2), np.int64)
    is_query = np.einsum("nd,nd->n", points, points) > 0
    for _ in range(_ROUNDS):
        if not is_query.any():
            break
        representatives = np.flatnonzero(roots == np.arange(len(roots)))
        pairs = representatives[
            near_pairs(
                points[representatives] if len(representatives) < len(points) else points,
                is_query[representatives],
                LEAST_COSINE,
            )
        ]
        links = np.concatenate([links, pairs := within(sketches, pairs, limit, bar)])
        roots = components(len(roots), links)
        is_query = np.zeros(len(roots), bool)
        is_query[roots[pairs[:, 0]]] = True
    small = (members for members in connected_sets(len(roots), links) if 2 < len(members) <= ALL_PAIRS)
    pairs = np.array([pair for members in small for pair in combinations(members, 2)], np.int64).reshape(-1, 2)
    return np.unique(np.concatenate([links, within(sketches, pairs, limit, bar)]), axis=0)


def within(sketches: np.ndarray, pairs: np.ndarray, limit: float, bar: tqdm) -> np.ndarray:
    """Return those of ``pairs`` whose sketches are within ``limit``."""
    bar.total, near = bar.n + len(pairs), [pairs[:0]]
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        chunk = pairs[start : start + _PAIRS_AT_ONCE]
        near.append(chunk[distances(sketches, chunk, limit) <= limit])
        bar.update(len(chunk))
    return np.concatenate(near)


def _read(catalogue: Catalogue, allowed: np.ndarray, with_sketches: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a ``_PHOTO`` record [n] and a sketch, uint8 [n, SKETCH_BYTES], for every row of the index."""
    photos, sketches = np.zeros(len(catalogue), _PHOTO), np.zeros((len(catalogue), SKETCH_BYTES), np.uint8)

    def store_hashes(positions: np.ndarray | slice, rows: Rows) -> None:
        if "content_hash" in rows:
            photos["hash"][positions] = np.ascontiguousarray(rows.content_hash).view("V16")[:, 0]
            photos["has_file"][positions] = rows.stamp[:, 0] >= 0
        if "span" in rows:
            photos["is_shot"][positions] = ~np.isnan(numbers_in(rows, "span", 0))

    def store_sketches(positions: np.ndarray | slice, rows: Rows) -> None:
        sketches[positions], photos["has_sketch"][positions] = rows.sketch, True

    catalogue.read_all(["stamp", "content_hash", "span"], store_hashes)
    if with_sketches:
        catalogue.read_all(["sketch"], store_sketches, allowed)
    return photos, sketches


def _sketch_now(catalogue: Catalogue, rows: np.ndarray, photos: np.ndarray, sketches: np.ndarray, shown: bool) -> None:
    """Compute the sketches that format 1 rows lack, and write them into ``sketches``. Skip changed photos."""
    if not len(rows):
        return
    chosen, lacking = np.zeros(len(catalogue), bool), 0
    chosen[rows] = True
    files = (
        batch_for_rows(chunk, catalogue.snapshot.listings, numbers) for numbers, chunk in catalogue.scan(PLACE, chosen)
    )
    options = DecodeOptions(_SIDE, read_metadata=True)
    with (
        closing(read_batches(files, options, 32 * thread_count(), thread_count())) as batches,
        progress_bar("reading photos", len(rows), shown) as bar,
    ):
        for batch in batches:
            same = batch.content_hash.view("V16")[:, 0] == photos["hash"][batch.old_row]
            if same.any():
                sketches[batch.old_row[same]] = sketches_of(batch.pixels[same])
            lacking += batch.input_count - int(same.sum())
            bar.update(batch.input_count)
    if lacking:
        message = "gpu-hcp: rows of an earlier release that are left out, as their photos have gone or changed: %d"
        logging.getLogger("gpu_hcp").warning(message, lacking)
