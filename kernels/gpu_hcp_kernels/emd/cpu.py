"""The transportation simplex on the CPU, with a whole row of costs, or the whole basis, in vector registers."""

from typing import Any

import numpy as np

from gpu_hcp_kernels.emd import ARC_BITS, CELL_BITS, COST_STEPS, MASS_STEPS, NUDGE, SPENT, STEP_BITS
from gpu_hcp_kernels.emd.integers import iota, load, scratch, smallest, store, vmin, where, width_of
from gpu_hcp_kernels.simd import kernel
from gpu_hcp_kernels.threads import run_sliced

_NEVER = (1 << 63) - 1


def solve(ids_a: np.ndarray, mass_a: np.ndarray, ids_b: np.ndarray, mass_b: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Return the distance of each pair. The package's docstring describes the arguments."""
    distances = np.empty(len(ids_a))
    solver = _solve_16 if ids_a.shape[1] <= 16 else _solve_32
    run_sliced(solver, len(distances), (ids_a, mass_a, ids_b, mass_b, cost), distances, grain=256)
    return distances


@kernel
def _solve_16(start: int, stop: int, problems: tuple, distances: np.ndarray) -> None:
    _solve(start, stop, problems, distances, iota(16), iota(32))


@kernel
def _solve_32(start: int, stop: int, problems: tuple, distances: np.ndarray) -> None:
    _solve(start, stop, problems, distances, iota(32), iota(64))


@kernel
def _solve(start: int, stop: int, problems: tuple, distances: np.ndarray, lanes: Any, arcs: Any) -> None:
    """Solve the pairs from ``start`` to ``stop``. Row i is node i, and column j is node width + j.

    ``lanes`` and ``arcs`` are vectors 0, 1, 2, ... with a lane for each column and for each arc of the basis.
    """
    ids_a, mass_a, ids_b, mass_b, cost = problems
    width = width_of(lanes)
    concept, remaining, potential = scratch(64), scratch(64), scratch(64)  # by node
    flow, cut, cell = scratch(64), scratch(64), scratch(64)  # by arc
    keys = scratch(1024)
    for pair in range(start, stop):
        n = _round_mass(ids_a, mass_a, pair, concept, remaining, 0)
        m = _round_mass(ids_b, mass_b, pair, concept, remaining, width)
        _round_costs(cost, concept, n, m, keys, lanes)
        _start(keys, n, m, remaining, potential, flow, cut, cell, lanes, arcs)
        _improve(keys, n, m, potential, flow, cut, cell, lanes, arcs)
        total = 0.0
        for arc in range(n + m - 1):
            steps = (flow[arc] + (1 << STEP_BITS - 1)) >> STEP_BITS
            fraction = steps * (1 / MASS_STEPS)
            total += fraction * cost[concept[cell[arc] >> 5], concept[width + (cell[arc] & 31)]]
        distances[pair] = total


@kernel
def _round_mass(ids: np.ndarray, mass: np.ndarray, pair: int, concept: Any, remaining: Any, first: int) -> int:
    """Round one side's positive masses to integers, as nodes numbered from ``first``, and return their number."""
    total = 0.0
    for k in range(mass.shape[1]):
        total += mass[pair, k]
    scale, node, heaviest, max_steps, missing = MASS_STEPS / total, first, first, 0, MASS_STEPS
    for k in range(mass.shape[1]):
        steps = np.int64(mass[pair, k] * scale + 0.5)
        if steps:
            concept[node], remaining[node] = ids[pair, k], steps << STEP_BITS
            if steps > max_steps:
                heaviest, max_steps = node, steps
            missing -= steps
            node += 1
    remaining[heaviest] += missing << STEP_BITS
    return node - first


@kernel
def _round_costs(cost: np.ndarray, concept: Any, n: int, m: int, keys: Any, lanes: Any) -> None:
    """Fill ``keys`` with the pair's costs as integers, each with its cell in the low bits."""
    width = width_of(lanes)
    for j in range(m, width):
        concept[width + j] = concept[width]
    # Floats that are not negative sort as their bits do, and an integer maximum vectorises.
    bits, top = cost.view(np.int64), 0
    for i in range(n):
        for j in range(width):
            keys[i * width + j] = bits[np.uint64(concept[i]), np.uint64(concept[width + j])]
    for k in range(n * width):
        top = max(top, keys[k])
    scale = COST_STEPS / max(np.int64(top).view(np.float64), 1e-290)
    for k in range(n * width):
        steps = np.int64(np.int64(keys[k]).view(np.float64) * scale + 0.5)
        keys[k] = steps << CELL_BITS | (k // width) << 5 | k % width


@kernel
def _cheapest(keys: Any, n: int, potential: Any, columns: Any, valid: Any) -> int:
    """Return the lowest reduced cost, with its cell in the low bits. ``columns`` holds the columns' potentials."""
    width = width_of(columns)
    # Potentials may overflow and wrap around, so only a complete reduced cost may be compared.
    best = load(keys, 0, columns) - columns - potential[0]
    for i in range(1, n):
        best = vmin(best, load(keys, i * width, columns) - columns - potential[i])
    return smallest(where(valid, best, _NEVER))


@kernel
def _start(
    keys: Any,
    n: int,
    m: int,
    remaining: Any,
    potential: Any,
    flow: Any,
    cut: Any,
    cell: Any,
    lanes: Any,
    arcs: Any,
) -> None:
    """Build a greedy initial basis by repeatedly filling the cell that is cheapest relative to its row and column."""
    width = width_of(lanes)
    group, leaf = scratch(64), scratch(64)
    columns = lanes - lanes
    for i in range(n):
        total = 0
        for j in range(width):
            total += keys[i * width + j] >> CELL_BITS
        potential[i] = total // width << CELL_BITS
        columns = columns + load(keys, i * width, lanes)
        remaining[i] += NUDGE
    columns = (columns >> 4) & -(1 << CELL_BITS)
    remaining[width] += n * NUDGE
    for node in range(2 * width):
        group[node] = 1 << node
    store(cut, 0, arcs - arcs)

    unspent = lanes < m
    for arc in range(n + m - 1):
        cell[arc] = _cheapest(keys, n, potential, columns, unspent) & (1 << CELL_BITS) - 1
        row, column = cell[arc] >> 5, width + (cell[arc] & 31)
        row_ends = remaining[row] < remaining[column]
        spent, other = (row, column) if row_ends else (column, row)
        flow[arc], leaf[arc] = remaining[spent] + arc, spent
        remaining[other] -= remaining[spent]
        cut[arc] = group[spent] if row_ends else ~group[spent]
        group[other] |= group[spent]
        potential[spent] = SPENT
        unspent = where(lanes == spent - width, 0, unspent)

    # Each arc joined an exhausted node to one that outlasted it, so the potentials follow in reverse order.
    potential[other] = 0
    for arc in range(n + m - 2, -1, -1):
        row, j = cell[arc] >> 5, cell[arc] & 31
        potential[leaf[arc]] = keys[row * width + j] - cell[arc] - potential[row + width + j - leaf[arc]]


@kernel
def _improve(keys: Any, n: int, m: int, potential: Any, flow: Any, cut: Any, cell: Any, lanes: Any, arcs: Any) -> None:
    """Pivot on the most negative reduced cost until none is negative."""
    width = width_of(lanes)
    rows, columns = load(potential, 0, lanes), load(potential, width, lanes)
    flows, cuts, cells = load(flow, 0, arcs), load(cut, 0, arcs), load(cell, 0, arcs)
    while True:
        key = _cheapest(keys, n, potential, columns, lanes < m)
        if key >= 0:
            break
        entering = key & (1 << CELL_BITS) - 1
        has_row, has_column = cuts & 1 << (entering >> 5), cuts & 1 << width + (entering & 31)
        falls, rises = where(has_column, 0, has_row), where(has_row, 0, has_column)
        least = smallest(where(falls, flows, _NEVER))
        leaving = least & (1 << ARC_BITS) - 1
        moved, split, reduced = least - leaving, cut[leaving], key - entering

        side = lanes - lanes + split
        rows = where((side >> lanes) & 1, rows + reduced, rows)
        columns = where((side >> lanes + width) & 1, columns - reduced, columns)
        store(potential, 0, rows)

        # The entering arc takes the leaving arc's lane, and splits the nodes in the same way.
        replaced = arcs == leaving
        flows = where(replaced, flows, where(falls, flows - moved, where(rises, flows + moved, flows)))
        cells = where(replaced, entering, cells)
        halves = where(replaced, cuts, where(falls ^ rises, cuts ^ split, cuts))
        cuts = where((halves >> (cells >> 5)) & 1, halves, halves ^ -1)
        store(cut, 0, cuts)
    store(flow, 0, flows)
    store(cell, 0, cells)
