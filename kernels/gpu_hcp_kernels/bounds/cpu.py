"""The cascade on the CPU. The SIMD lanes hold 16 queries for the coarse bound, and 16 concepts for the fine one."""

from typing import Any

import numpy as np

from gpu_hcp_kernels.bounds import SIZE, Queries, Span, coarse_tables, costs_by_query, growing_spans
from gpu_hcp_kernels.simd import LANES, kernel, load, smallest, splat, store, total, vabs, vmax, vmin, where
from gpu_hcp_kernels.threads import run_sliced

_TILE = 256
_GROWTH = 6
_MOST_PAIRS = 1 << 22  # The most (query, row) pairs in one span, all of which may be returned.
_HEAD = 4  # After this many concepts, the bound of most rows already exceeds the limit.


def place(ids: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rows with a compact copy of their first halves. A scan is memory-bound, and most rows need no more."""
    return ids, mass, ids[:, : 2 * _HEAD].astype(np.uint16), np.ascontiguousarray(mass[:, : 2 * _HEAD])


class Scan:
    """One search of the rows for a batch of queries. Call it with each of its ``spans`` in turn."""

    def __init__(self, queries: Queries, rows: tuple, allowed: np.ndarray | None) -> None:
        count, costs = len(queries.ids), costs_by_query(queries)
        slope, free = coarse_tables(costs, queries.mass)
        coarse = np.zeros((-(-count // LANES) * LANES, slope.shape[1], 2), np.float32)
        coarse[:count, :, 0], coarse[:count, :, 1] = slope, slope * free
        self._coarse = _aligned(coarse.reshape(-1, LANES, *coarse.shape[1:]).transpose(0, 2, 3, 1))
        self._alone = coarse[0].copy() if count == 1 else coarse[0, :0].copy()
        query_ids = np.where(queries.mass > 0, queries.ids, -1).astype(np.float32)
        self._fine = query_ids, queries.mass.copy(), _aligned(costs.transpose(0, 2, 1)), free
        self._rows = (*rows, np.empty(0, np.bool_) if allowed is None else allowed)
        self.spans = growing_spans(-(-len(rows[0]) // _TILE), 4, _GROWTH, _MOST_PAIRS // _TILE // count)

    def __call__(self, span: Span, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        padded = np.full(len(self._coarse) * LANES, -1, np.float32)
        padded[: len(limits)] = limits
        parts = []

        def scan_slice(start: int, stop: int) -> None:
            part = span.start + start, span.start + stop, span.stride, span.tiles
            parts.append(_scan(part, self._coarse, self._alone, self._fine, self._rows, padded))

        run_sliced(scan_slice, span.stop - span.start, grain=1 + 256 // len(limits))
        query, row, bound = map(np.concatenate, zip(*parts, strict=True))
        return query, row, bound


def _aligned(values: np.ndarray) -> np.ndarray:
    """Return a float32 copy that starts on a cache line, so that no load of 16 lanes straddles two lines."""
    memory = np.empty(values.size + LANES, np.float32)
    copy = memory[-memory.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
    copy[...] = values
    return copy


@kernel
def _scan(
    span: tuple, coarse: np.ndarray, single_query: np.ndarray, fine: tuple, rows: tuple, limits: np.ndarray
) -> tuple:
    """Scan part of a span, and return the queries, rows and bounds of the pairs within their limits.

    ``coarse`` is [groups of 16 queries, V, slope or offset, 16]. A lane with no query has limit -1. ``single_query`` is
    the same table as [V, 2] if there is only one query, and is otherwise empty.
    """
    start, stop, stride, tiles = span
    ids, mass = rows[:2]
    capacity, count = (stop - start) * _TILE * len(fine[0]), 0  # pages that are never written cost nothing
    queries, candidates, bounds = (
        np.empty(capacity, np.int64),
        np.empty(capacity, np.int64),
        np.empty(capacity, np.float32),
    )
    nearby_rows, sums = np.empty(_TILE, np.int64), np.empty((_TILE, LANES), np.float32)
    for step in range(start, stop):
        first = step * stride % tiles * _TILE
        last = min(first + _TILE, len(ids))
        if len(single_query):
            end = _coarse_bounds_alone(
                first, last, single_query, limits[0], rows, nearby_rows, sums.reshape(-1), candidates, count
            )
            end = _fine_bounds(fine, 0, limits[0], ids, mass, candidates, bounds, count, end)
            queries[count:end], count = 0, end
            continue
        for group in range(len(coarse)):
            limit = load(limits, group * LANES)
            survivors = _coarse_bounds(first, last, coarse[group], limit, rows, nearby_rows, sums)
            for query in range(group * LANES, min((group + 1) * LANES, len(fine[0]))):
                end = count
                for k in range(survivors):
                    candidates[end] = nearby_rows[k]
                    end += sums[k, query % LANES] <= limits[query]
                end = _fine_bounds(fine, query, limits[query], ids, mass, candidates, bounds, count, end)
                queries[count:end], count = query, end
    return queries[:count].copy(), candidates[:count].copy(), bounds[:count].copy()


@kernel
def _coarse_bounds(
    first: int,
    last: int,
    table: np.ndarray,
    limit: Any,
    rows: tuple,
    nearby_rows: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Fill ``nearby_rows`` and ``sums`` with the rows within some query's limit and their bounds, and count them.

    A row is always written, and is kept only if the count advances, because a branch would be mispredicted.
    """
    ids, mass, head_ids, head_mass, allowed = rows
    heads = 0
    for row in range(first, last):
        bound = _add_terms(splat(0), table, head_ids, head_mass, row, 0, _HEAD)
        nearby_rows[heads] = row
        store(sums, heads * LANES, bound)
        heads += (total(bound <= limit) > 0) & (len(allowed) == 0 or allowed[row])
    count = 0
    for k in range(heads):
        bound = _add_terms(load(sums, k * LANES), table, ids, mass, nearby_rows[k], _HEAD, SIZE)
        nearby_rows[count] = nearby_rows[k]
        store(sums, count * LANES, bound)
        count += total(bound <= limit) > 0
    return count


@kernel
def _coarse_bounds_alone(
    first: int,
    last: int,
    table: np.ndarray,
    limit: float,
    rows: tuple,
    nearby_rows: np.ndarray,
    sums: np.ndarray,
    candidates: np.ndarray,
    end: int,
) -> int:
    """Append the rows within a single query's limit to ``candidates`` at ``end``, and return the new end.

    With no idle lanes, the table is small enough for the L1 cache.
    """
    ids, mass, head_ids, head_mass, allowed = rows
    heads = 0
    for row in range(first, last):
        nearby_rows[heads], sums[heads] = row, _terms_alone(table, head_ids, head_mass, row, 0, _HEAD)
        heads += (sums[heads] <= limit) & (len(allowed) == 0 or allowed[row])
    count = 0
    for k in range(heads):
        nearby_rows[count], sums[count] = (
            nearby_rows[k],
            sums[k] + _terms_alone(table, head_ids, head_mass, nearby_rows[k], _HEAD, 2 * _HEAD),
        )
        count += sums[count] <= limit
    for k in range(count):
        candidates[end] = nearby_rows[k]
        end += sums[k] + _terms_alone(table, ids, mass, nearby_rows[k], 2 * _HEAD, SIZE) <= limit
    return end


@kernel
def _terms_alone(table: np.ndarray, ids: np.ndarray, mass: np.ndarray, row: int, start: int, stop: int) -> Any:
    """Return the part of a single query's coarse bound that the row's concepts from ``start`` to ``stop`` add."""
    bound = np.float32(0)
    for k in range(start, stop):
        concept = np.uint32(ids[np.uint64(row), k])
        term = table[concept, 0] * mass[np.uint64(row), k] - table[concept, 1]
        bound += term + abs(term)  # twice its positive part, with no branch
    return bound * np.float32(0.5)


@kernel
def _add_terms(
    bound: Any, table: np.ndarray, ids: np.ndarray, mass: np.ndarray, row: int, start: int, stop: int
) -> Any:
    """Add to 16 queries' coarse bounds the terms of the row's concepts from ``start`` to ``stop``."""
    for k in range(start, stop):
        offset = 2 * LANES * ids[np.uint64(row), k]
        bound += vmax(load(table, offset) * mass[np.uint64(row), k] - load(table, offset + LANES), 0)
    return bound


@kernel
def _fine_bounds(
    fine: tuple,
    query: int,
    limit: float,
    ids: np.ndarray,
    mass: np.ndarray,
    candidates: np.ndarray,
    bounds: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Compact ``candidates[start:stop]`` to the rows whose fine bound is within the limit, and return the new end."""
    query_ids, query_mass = load(fine[0], query * SIZE), load(fine[1], query * SIZE)
    costs, free = fine[2], fine[3]
    first, end = query * free.shape[1], start
    for candidate in range(start, stop):
        row = np.uint64(candidates[candidate])
        surplus, to_other, to_sink = query_mass, splat(1), splat(1)
        for k in range(SIZE):
            concept = np.uint32(ids[row, k])
            column, differs = load(costs, (first + concept) * SIZE), vabs(query_ids - concept)
            surplus -= where(differs, 0, mass[row, k])
            to_other = vmin(to_other, where(differs, column, 1))
            to_sink = vmin(to_sink, column + np.float32(mass[row, k] <= free[query, concept]))
        if total(vmax(surplus, 0) * to_other) > limit:  # the coarse bound, from the query's side
            continue

        backward = total(query_mass * to_sink)
        for k in range(SIZE):
            backward += mass[row, k] * smallest(load(costs, (first + ids[row, k]) * SIZE) - to_sink)
        if backward > limit:
            continue

        not_source, feasible, forward = surplus <= 0, splat(1), np.float32(0)
        for k in range(SIZE):
            if mass[row, k] > 0:
                column = load(costs, (first + ids[row, k]) * SIZE)
                from_source = smallest(where(not_source, 1, column))
                feasible = vmin(feasible, column - from_source)
                forward += mass[row, k] * from_source
        candidates[end], bounds[end] = row, max(forward + total(query_mass * feasible), backward, 0)
        end += bounds[end] <= limit
    return end
