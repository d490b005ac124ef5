"""The transportation simplex on a GPU, with one warp per pair and all state in registers.

Lane l has three roles. It is node l, which is row l or column l - 16. It is arc l of the basis. And it holds the
reduced costs of eight cells of the cost matrix, in column l % 16 and the upper or lower half of the rows.
"""

from typing import Any

import numpy as np
from numba import cuda

from gpu_hcp_kernels.emd import ARC_BITS, CELL_BITS, COST_STEPS, MASS_STEPS, NUDGE, STEP_BITS
from gpu_hcp_kernels.launch import launch
from gpu_hcp_kernels.warp import EVERY_LANE, HALF, WARP, from_lane, lanes_where, least_of, sum_of

_CELLS = HALF * HALF // WARP
_NEVER = (1 << 63) - 1


def solve(
    ids_a: np.ndarray,
    mass_a: np.ndarray,
    ids_b: np.ndarray,
    mass_b: np.ndarray,
    cost: np.ndarray,
    *,
    gpu: int = 0,
) -> np.ndarray:
    """Return the distance of each pair. The package's docstring describes the arguments."""
    distances = np.empty(len(ids_a))
    launch(solve_pairs, WARP * len(distances), gpu, (ids_a, mass_a, ids_b, mass_b, cost), (distances,))
    return distances


@cuda.jit(cache=True)
def solve_pairs(ids_a: Any, mass_a: Any, ids_b: Any, mass_b: Any, cost: Any, distances: Any) -> None:
    pair, lane = cuda.grid(1) >> 5, cuda.grid(1) & 31
    if pair >= len(distances):
        return
    k, concept, mass = lane & 15, 0, 0.0
    if k < ids_a.shape[1]:
        concept = ids_a[pair, k] if lane < HALF else ids_b[pair, k]
        mass = mass_a[pair, k] if lane < HALF else mass_b[pair, k]
    distance = warp_emd(concept, mass, cost, lane)
    if lane == 0:
        distances[pair] = distance


@cuda.jit(device=True)
def warp_emd(concept: int, mass: float, cost: Any, lane: int) -> float:
    """Return a pair's distance in every lane. Each lane passes its node's row or column of ``cost``, and its mass."""
    remaining, live = _round_mass(mass, lane)
    scores, reduced = cuda.local.array(_CELLS, np.int64), cuda.local.array(_CELLS, np.int64)
    _round_costs(cost, concept, live, lane, scores)
    for k in range(_CELLS):
        reduced[k] = scores[k]
    flow, cut, cell = _start(scores, reduced, remaining, live, lane)
    flow, cell = _improve(reduced, flow, cut, cell, live, lane)
    fraction = ((flow + (1 << STEP_BITS - 1)) >> STEP_BITS) * (1 / MASS_STEPS)
    price = cost[from_lane(concept, cell >> 5), from_lane(concept, HALF + (cell & 31))]
    return sum_of(fraction * price, WARP)


@cuda.jit(device=True)
def _round_mass(mass: float, lane: int) -> tuple[Any, int]:
    """Return this node's integer supply or demand, perturbed, and the bit set of the nodes that have mass."""
    steps = np.int64(mass * (MASS_STEPS / sum_of(mass, HALF)) + 0.5)
    missing, heaviest = MASS_STEPS - sum_of(steps, HALF), least_of(-steps << 5 | lane, HALF) & 31
    live = lanes_where(steps > 0)
    remaining = steps + missing << STEP_BITS if lane == heaviest else steps << STEP_BITS
    if lane < HALF:
        remaining += NUDGE
    elif lane == heaviest:
        remaining += NUDGE * cuda.popc(live & 0xFFFF)
    return remaining, live


@cuda.jit(device=True)
def _round_costs(cost: Any, concept: int, live: int, lane: int, scores: Any) -> None:
    """Fill ``scores`` with integer costs minus their row's and column's means, with the cell in the low bits."""
    prices = cuda.local.array(_CELLS, np.float64)
    first, j = _first_row(lane), lane & 15
    column, valid_cells, top = from_lane(concept, HALF + j), _own_cells(live, lane), 1e-290
    for k in range(_CELLS):
        row = from_lane(concept, first + k)
        prices[k] = cost[row, column] if valid_cells >> k & 1 else 0.0
        top = max(top, prices[k])
    scale, total = COST_STEPS / -least_of(-top, WARP), 0
    for k in range(_CELLS):
        scores[k] = np.int64(prices[k] * scale + 0.5)
        total += scores[k]
    total += from_lane(total, lane ^ HALF)
    for k in range(_CELLS):
        means = (sum_of(scores[k], HALF) + total) >> 4
        scores[k] = scores[k] - means << CELL_BITS | first + k << 5 | j


@cuda.jit(device=True)
def _start(scores: Any, reduced: Any, remaining: int, live: int, lane: int) -> tuple[int, int, int]:
    """Build the greedy initial basis. Return the flow, cut and cell of this lane's arc, or zeros if it has none."""
    flow = cut = cell = 0
    group, unspent = 1 << lane, live
    for arc in range(cuda.popc(live) - 1):
        key = _cheapest(scores, unspent, lane)
        chosen = key & (1 << CELL_BITS) - 1
        row, column = chosen >> 5, HALF + (chosen & 31)
        supply, demand = from_lane(remaining, row), from_lane(remaining, column)
        spent, other = (row, column) if supply < demand else (column, row)
        joined = from_lane(group, spent)
        side = joined if supply < demand else joined ^ EVERY_LANE
        if lane == other:
            remaining, group = remaining - min(supply, demand), group | joined
        if lane == arc:
            flow, cut, cell = min(supply, demand) + arc, side, chosen
        unspent ^= 1 << spent
        _raise_potentials(reduced, side, key - chosen, lane)
    return flow, cut, cell


@cuda.jit(device=True)
def _improve(reduced: Any, flow: int, cut: int, cell: int, live: int, lane: int) -> tuple[int, int]:
    """Pivot on the most negative reduced cost until none is negative. Return this lane's flow and cell."""
    while True:
        key = _cheapest(reduced, live, lane)
        if key >= 0:
            return flow, cell
        entering = key & (1 << CELL_BITS) - 1
        falls = (cut >> (entering >> 5) & 1) - (cut >> HALF + (entering & 31) & 1)
        least = least_of(flow if falls > 0 else _NEVER, WARP)
        leaving = least & (1 << ARC_BITS) - 1
        split = from_lane(cut, leaving)
        _raise_potentials(reduced, split, key - entering, lane)
        if lane == leaving:
            cell = entering
        elif falls != 0:
            flow -= falls * (least - leaving)
            half = cut ^ split
            cut = half if half >> (cell >> 5) & 1 else half ^ EVERY_LANE


@cuda.jit(device=True)
def _first_row(lane: int) -> int:
    return (lane >> 4) * _CELLS


@cuda.jit(device=True)
def _own_cells(nodes: int, lane: int) -> int:
    """Return a mask whose bit k says whether the row and the column of this lane's cell k are both in ``nodes``."""
    return nodes >> _first_row(lane) if nodes >> (lane | HALF) & 1 else 0


@cuda.jit(device=True)
def _cheapest(keys: Any, nodes: int, lane: int) -> int:
    """Return the warp's lowest key among the cells whose row and column are both in ``nodes``."""
    valid_cells, best = _own_cells(nodes, lane), _NEVER
    for k in range(_CELLS):
        best = min(best, keys[k] if valid_cells >> k & 1 else _NEVER)
    return least_of(best, WARP)


@cuda.jit(device=True)
def _raise_potentials(reduced: Any, side: int, amount: int, lane: int) -> None:
    """Lower by ``amount`` the reduced costs from rows in ``side`` to columns outside it, and raise the converse."""
    rows, rise = side >> _first_row(lane), amount if side >> (lane | HALF) & 1 else 0
    fall = rise - amount
    for k in range(_CELLS):
        reduced[k] += fall if rows >> k & 1 else rise
