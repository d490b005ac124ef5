"""The whole cascade in one CUDA kernel, which ends with the exact distance.

A warp takes one query and 32 rows. Each lane computes its row's coarse bound. The warp then takes the surviving rows in
turn, with the query's concepts in its lower 16 lanes and the row's in its upper 16.
"""

from typing import Any

import numpy as np
from numba import cuda

from gpu_hcp_kernels.bounds import SIZE, Queries, Span, coarse_tables, costs_by_query, growing_spans
from gpu_hcp_kernels.emd.cuda import warp_emd
from gpu_hcp_kernels.launch import launch
from gpu_hcp_kernels.warp import HALF, WARP, from_lane, lanes_where, sum_of

FIRST_TILES = 512
GROWTH = 1024  # A round trip to the host costs as much as about 50,000 exact distances.
ROOM = 1 << 16  # The initial capacity for a span's result pairs. If there are more, the span runs again.
_MOST_PAIRS = 1 << 24
_ZERO, _ONE = np.float32(0), np.float32(1)


def place(ids: np.ndarray, mass: np.ndarray, *, gpu: int = 0) -> tuple[Any, Any]:
    """Copy the rows to the GPU, transposed to [16, n] so that a warp's reads are coalesced."""
    with cuda.gpus[gpu]:
        return cuda.to_device(np.ascontiguousarray(ids.T)), cuda.to_device(np.ascontiguousarray(mass.T))


class Scan:
    """One search of the rows for a batch of queries. Call it with each of its ``spans`` in turn."""

    def __init__(self, queries: Queries, rows: tuple, allowed: np.ndarray | None, *, gpu: int = 0) -> None:
        coarse = np.stack(coarse_tables(costs_by_query(queries), queries.mass), axis=2)
        with cuda.gpus[gpu]:
            host_arrays = (*queries, coarse, np.ones(1, np.bool_) if allowed is None else allowed)
            self._inputs = (*map(cuda.to_device, host_arrays), *rows)
            self._found = cuda.device_array((ROOM, 3), np.float64)
        self._gpu, tiles = gpu, -(-rows[0].shape[1] // WARP)
        self.spans = growing_spans(tiles, FIRST_TILES, GROWTH, _MOST_PAIRS // WARP // len(queries.ids))

    def __call__(self, span: Span, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        threads = (span.stop - span.start) * len(limits) * WARP
        with cuda.gpus[self._gpu]:
            while True:
                counter = cuda.to_device(np.zeros(1, np.int32))
                launch(scan_tiles, threads, self._gpu, (*span, *self._inputs, limits, counter, self._found), ())
                count = int(counter.copy_to_host()[0])
                if count <= len(self._found):
                    break
                self._found = cuda.device_array((count, 3), np.float64)
            query, row, bound = self._found[: max(count, 1)].copy_to_host()[:count].T
        return query.astype(np.int64), row.astype(np.int64), bound


@cuda.jit(cache=True)
def scan_tiles(
    start: int,
    stop: int,
    stride: int,
    tiles: int,
    query_ids: Any,
    query_mass: Any,
    positions: Any,
    cost: Any,
    coarse: Any,
    allowed: Any,
    ids: Any,
    mass: Any,
    limits: Any,
    counter: Any,
    results: Any,
) -> None:
    """Append (query, row, distance) to ``results`` for each pair within its limit, and count them in ``counter``.

    ``allowed`` has either one value for all rows, or one for each row.
    """
    # Neighbouring warps take the same rows, so that a batch of queries reads them from memory once.
    warp, lane = cuda.grid(1) >> 5, cuda.grid(1) & 31
    step, query = start + warp // len(limits), warp % len(limits)
    if step >= stop:
        return
    first, limit = step * stride % tiles * WARP, limits[query]
    row, within_limit = first + lane, False
    if row < ids.shape[1] and allowed[min(row, len(allowed) - 1)]:
        bound = _ZERO
        for k in range(SIZE):
            column = np.uint32(ids[k, row])
            bound += coarse[query, column, 0] * max(mass[k, row] - coarse[query, column, 1], _ZERO)
        within_limit = bound <= limit

    pending, k = lanes_where(within_limit), lane & 15
    while pending:
        row, pending = first + cuda.ffs(pending) - 1, pending & pending - 1
        concept = query_ids[query, k] if lane < HALF else ids[k, row]
        weight = query_mass[query, k] if lane < HALF else mass[k, row]
        position = positions[query, k] if lane < HALF else concept
        if _fine_bound(concept, position, weight, cost, lane) <= limit:
            distance = warp_emd(np.int64(position), np.float64(weight), cost, lane)
            if lane == 0 and distance <= limit:
                slot = cuda.atomic.add(counter, 0, 1)
                if slot < len(results):
                    results[slot, 0], results[slot, 1], results[slot, 2] = query, row, distance


@cuda.jit(device=True)
def _fine_bound(concept: int, position: int, mass: float, cost: Any, lane: int) -> float:
    """Return the fine bound. Each lane loops over the other half-warp's concepts, which gives both directions."""
    prices = cuda.local.array(SIZE, np.float32)
    others, surplus = ~lane & HALF, mass
    for k in range(SIZE):
        other, other_mass = from_lane(position, others + k), from_lane(mass, others + k)
        price = np.float32(cost[position, other] if lane < HALF else cost[other, position])
        prices[k] = price if other_mass > 0 else _ONE + _ONE
        if from_lane(concept, others + k) == concept:
            surplus -= other_mass

    left_over, potential, feasible = lanes_where(surplus > 0) >> others, _ONE, _ONE
    for k in range(SIZE):
        potential = min(potential, prices[k] if left_over >> k & 1 else _ONE)
    for k in range(SIZE):
        feasible = min(feasible, prices[k] - from_lane(potential, others + k))
    bound = sum_of(mass * potential + from_lane(mass * feasible, lane ^ HALF), HALF)
    return max(bound, from_lane(bound, lane ^ HALF))
