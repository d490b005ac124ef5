"""Exact nearest neighbours by a cheap lower bound: only the rows that it cannot rule out get their real distance.

The bound comes from one pass over the stored float16 embeddings. It serves the cosine distance, and any distance that
is never less than that.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread, unit
from gpu_hcp.core.ties import least
from gpu_hcp.index.column_file import as_slice
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.distances import Scope, cosine_distances, widened

MANY_ROWS = 16_384
"""An index of this many rows is searched with compiled kernels from the second search on. Loading them takes longer
than they would save in a single search.
"""
FIRST_ROWS = 256
"""The first round measures this many rows, or as many as were requested if that is more."""
_GROWTH = 32
"""Each round multiplies the measured rows by at most this, as what it finds may rule out more of the others."""
_BOUNDS_AT_ONCE = 1 << 25
_CACHED_ROWS = 1024
_NOT_IN_FLOAT16 = 0x70000000
"""The exponent bits that float32 has and float16 lacks."""


def nearest_by_cosine(
    queries: np.ndarray, catalogue: Catalogue, scope: Scope
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the nearest rows and their cosine distances for each of ``queries`` [q, d]."""
    for query, bounds in zip(queries, lower_bounds(queries, catalogue, scope.allowed), strict=True):
        yield nearest_within(bounds, partial(exact_cosine_distances, query, catalogue), scope)


def margin(width: int) -> float:
    """Return the most by which the first pass can misjudge a cosine between embeddings of ``width`` values."""
    of_length = 2**-11  # A stored embedding had the length 1 before it was rounded to float16.
    # NumPy's pass changes each value by at most 2⁻¹⁰ of itself, and the kernel by at most 2⁻¹⁵.
    of_values = max(2**-10, 2**-15 * width**0.5)
    of_float32 = 2**-22 * (width + 16)
    return of_length + of_values + of_float32


def is_worth_compiling(catalogue: Catalogue) -> bool:
    return catalogue.searches > 0 and len(catalogue) >= MANY_ROWS


def lower_bounds(queries: np.ndarray, catalogue: Catalogue, allowed: np.ndarray | None) -> Iterator[np.ndarray]:
    """Yield a lower bound, float32 [rows], on each query's cosine distances. Rows not ``allowed`` get infinity."""
    step = max(1, _BOUNDS_AT_ONCE // len(catalogue))
    for start in range(0, len(queries), step):
        directions = unit(queries[start : start + step].astype(np.float32))
        cosines = np.full((len(catalogue), len(directions)), -np.inf, np.float32)
        compiled = is_worth_compiling(catalogue) and len(directions) == 1 and directions.shape[1] % 16 == 0
        with one_blas_thread():
            estimate = partial(_compiled_cosines if compiled else _cosines, directions)
            catalogue.measure("embedding", allowed, estimate, cosines)
        yield from (1 - margin(directions.shape[1]) - column for column in cosines.T)


def exact_cosine_distances(query: np.ndarray, catalogue: Catalogue, rows: np.ndarray) -> np.ndarray:
    """Return the cosine distances, float32, from ``query`` [d] to those rows. A damaged row's is infinite."""
    direction = unit(query.astype(np.float32))

    def distances_of(embeddings: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        parts = (embeddings[chosen[start : start + _CACHED_ROWS]] for start in range(0, len(chosen), _CACHED_ROWS))
        blocks = (widened(part, np.empty(part.shape, np.int32)) for part in parts)
        # A matrix product's rounding depends on a row's place in it, which would break the ties between copies.
        cosines = [np.vecdot(block, direction) / np.sqrt(np.vecdot(block, block)) for block in blocks]
        return np.maximum(1 - np.concatenate(cosines), 0)

    with one_blas_thread():
        return catalogue.measure_rows("embedding", rows, distances_of)


def nearest_within(
    bounds: np.ndarray, distances_of: Callable[[np.ndarray], np.ndarray], scope: Scope
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``scope.top`` nearest rows in order, and their distances, given lower ``bounds`` [rows].

    ``distances_of`` takes ascending row numbers. Rows whose bound or distance is infinite are left out.
    """
    rows, distances, count = np.empty(0, np.int64), np.empty(0, np.float32), max(FIRST_ROWS, scope.top)
    # All rows with a bound up to ``reached`` have been measured, and no row beyond ``limit`` can be among the nearest.
    reached, limit = np.float32(-np.inf), np.finfo(np.float32).max
    while reached < limit:
        are_many = np.count_nonzero(bounds <= limit) > count
        before, reached = reached, np.partition(bounds, count - 1)[count - 1] if are_many else limit
        if len(chosen := np.flatnonzero((bounds > before) & (bounds <= reached))):
            rows, distances = np.append(rows, chosen), np.append(distances, distances_of(chosen))
        if len(rows) >= scope.top:
            limit = min(limit, np.partition(distances, scope.top - 1)[scope.top - 1])
        rows, distances, count = rows[distances <= limit], distances[distances <= limit], count * _GROWTH
    order = rows.argsort()
    best = least(distances[order], rows[order], scope.top, scope.tie_ranks)
    return best, distances[order][rows[order].searchsorted(best)].astype(np.float64)


def _compiled_cosines(directions: np.ndarray, embeddings: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    from gpu_hcp_kernels.cosines.cpu import dot_products

    return dot_products(embeddings, chosen, directions[0])[:, None]


def _cosines(directions: np.ndarray, embeddings: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Estimate the cosines [len(chosen), q] for unit ``directions`` [q, d] and those rows of float16 ``embeddings``.

    NumPy converts float16 slowly. Here each pair of values is one int32, and shifting and masking that makes either of
    them a float32 that is 2¹¹² times too small. The upper one keeps the lower one's bits below its own last digit.
    """
    if embeddings.shape[1] % 2:
        return 1 - cosine_distances(directions, embeddings[chosen], "cpu").T
    pairs, scaled = embeddings.view("<i4"), directions.T * np.float32(2.0**112)
    of_lower, of_upper = scaled[::2].copy(), scaled[1::2].copy()
    cosines, buffer = np.empty((len(chosen), len(directions)), np.float32), np.empty_like(pairs[:_CACHED_ROWS])
    for start in range(0, len(chosen), _CACHED_ROWS):
        block = pairs[as_slice(chosen[start : start + _CACHED_ROWS])]
        bits, part = buffer[: len(block)], cosines[start : start + _CACHED_ROWS]
        np.right_shift(block, 3, out=bits)
        bits &= ~_NOT_IN_FLOAT16
        np.matmul(bits.view(np.float32), of_upper, out=part)
        np.left_shift(block, 16, out=bits)
        bits >>= 3
        bits &= ~_NOT_IN_FLOAT16
        part += bits.view(np.float32) @ of_lower
    return cosines
