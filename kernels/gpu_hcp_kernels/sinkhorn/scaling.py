"""Sinkhorn's iteration for one pair, in plain loops that compile for the CPU and for CUDA.

The plan is ``a_i u_i K_ij b_j v_j`` with ``K_ij = exp((f_i + g_j - C_ij) / epsilon)``. The potentials
f and g stay in the log domain. Iterations update only the scalings u and v, which takes no exponential,
and fold them into the potentials before they leave a safe range. Epsilon falls in stages.

Near-identical rows and tied masses give plans that almost fall into separate blocks, and the iteration then
needs 100,000 steps to carry the last of the mass between them. So once a stage is slow, every other
update of v is a damped Newton step.
"""

import math
from typing import Any

from numba.extending import register_jitable

from gpu_hcp_kernels.simd import FAST

MATRICES, VECTORS = 4, 8  # The scratch memory is float64 [4, width, width] and [8, width].

_FIRST_STAGE = 1 / 16  # The first epsilon, as a fraction of the pair's largest cost.
_COOLING = 4.0  # Each stage divides epsilon by this.
_STAGE_TOLERANCE = 0.02
_LEAST_EXPONENT = -200.0  # This keeps K positive, and products clear of slow subnormal numbers.
_SAFE_SCALING = 1e20
_WARM_UP = 12.0  # Over-relaxation rises from 1 towards 2, and is halfway after this many iterations.
_PATIENCE = 20  # Newton steps start after this many iterations, plus one per column, as their cost grows with those.
_HALVINGS = 8
_NEGLIGIBLE = 1e-12  # The Hessian skips smaller entries, which are most of a plan at a small epsilon.
_REACH = 16.0  # The largest change that a Newton step makes to the logarithm of a scaling.

shared = register_jitable(fastmath=FAST, error_model="numpy")
"""The decorator for functions that are compiled for both the CPU and CUDA."""


@shared
def solve_pair(problems: Any, pair: int, settings: Any, matrices: Any, vectors: Any) -> tuple[float, bool]:
    """Return the cost of one pair's plan, and whether the iteration converged."""
    ids_a, mass_a, ids_b, mass_b, cost = problems
    epsilon, tolerance, iterations = settings
    costs, gibbs, transposed = matrices[0], matrices[1], matrices[2]
    u, v, au, bv, g, sums = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4], vectors[5]
    a, b = mass_a[pair], mass_b[pair]
    n, m = _support(a), _support(b)
    unit = _scale_costs(cost, ids_a[pair], ids_b[pair], n, m, epsilon, costs)
    final = max(epsilon / unit, 1e-300)
    stage, age = max(final, _FIRST_STAGE), 0
    for j in range(m):
        g[j] = 0.0

    while True:
        _exponentiate(costs, g, stage, n, m, gibbs, transposed)
        for i in range(n):
            u[i] = 1.0
        for j in range(m):
            v[j], bv[j] = 1.0, b[j]
        target, relaxation = tolerance if stage == final else max(tolerance, _STAGE_TOLERANCE), 1.0
        while True:
            _multiply(transposed, bv, n, m, sums)
            safe = _rescale(a, u, au, sums, n, relaxation)
            error = _error(a, u, sums, n)
            _multiply(gibbs, au, m, n, sums)
            reached = error + _error(b, v, sums, m) <= target
            iterations, age = iterations - 1, age + 1
            if reached or iterations == 0:
                break
            overdue = age - _PATIENCE - m
            relaxation = 2.0 - _WARM_UP / (_WARM_UP + age) if overdue < 0 else 1.0
            if overdue > 0 and overdue % 2:
                _newton_direction(b, gibbs, u, au, bv, sums, n, m, matrices[3], vectors[6], vectors[7])
                _line_search(a, b, gibbs, u, bv, n, m, vectors[6], vectors[7])
                for j in range(m):
                    sums[j] = 1.0 / (v[j] * (1.0 + vectors[7, j]))  # so that _rescale takes that step
            if not (_rescale(b, v, bv, sums, m, relaxation) and safe):
                break

        converged = reached and stage == final
        if converged or iterations == 0:
            return unit * _plan_cost(costs, gibbs, au, bv, n, m), converged
        _absorb(v, stage, m, g)
        if reached:
            stage, age = max(final, stage / _COOLING), 0


@shared
def _support(mass: Any) -> int:
    """Return the length of ``mass`` without its trailing zeros."""
    count = len(mass)
    while mass[count - 1] == 0:
        count -= 1
    return count


@shared
def _scale_costs(cost: Any, rows: Any, columns: Any, n: int, m: int, epsilon: float, costs: Any) -> float:
    """Copy the pair's costs to ``costs``, divided by a unit that rules out overflow, and return that unit."""
    unit = max(epsilon, 1e-300)
    for i in range(n):
        for j in range(m):
            costs[i, j] = cost[rows[i], columns[j]]
            unit = max(unit, costs[i, j])
    for i in range(n):
        for j in range(m):
            costs[i, j] /= unit
    return unit


@shared
def _exponentiate(costs: Any, g: Any, epsilon: float, n: int, m: int, gibbs: Any, transposed: Any) -> None:
    """Compute the Gibbs kernel K and its transpose, with the f that makes each row's largest value 1."""
    for i in range(n):
        f = math.inf
        for j in range(m):
            f = min(f, costs[i, j] - g[j])
        for j in range(m):
            slack = max(costs[i, j] - g[j] - f, 0.0)
            gibbs[i, j] = transposed[j, i] = math.exp(max(-slack / epsilon, _LEAST_EXPONENT))


@shared
def _multiply(matrix: Any, weights: Any, count: int, terms: int, sums: Any) -> None:
    """Set ``sums[:count]`` to ``weights[:terms] @ matrix[:terms, :count]``."""
    for k in range(count):
        sums[k] = 0.0
    for term in range(terms):
        weight = weights[term]
        for k in range(count):
            sums[k] += weight * matrix[term, k]


@shared
def _rescale(mass: Any, scaling: Any, weighted: Any, sums: Any, count: int, relaxation: float) -> bool:
    """Update one side's scalings with over-relaxation, and return whether they are still in the safe range.

    The usual factor is ``ratio ** -relaxation``. This rational one agrees with it to first order, and
    raises the dual objective for any relaxation from 1 to 2, however far the ratio is from 1.
    """
    unsafe = 0
    for k in range(count):
        ratio = scaling[k] * sums[k]  # the plan's marginal divided by the mass
        low = min(ratio, 1.0)
        high = low + relaxation * abs(ratio - 1.0)
        scaling[k] *= (high if ratio < 1.0 else low) / (low if ratio < 1.0 else high)
        weighted[k] = mass[k] * scaling[k]
        unsafe += (scaling[k] > _SAFE_SCALING) | (scaling[k] < 1.0 / _SAFE_SCALING)
    return unsafe == 0


@shared
def _newton_direction(
    b: Any,
    gibbs: Any,
    u: Any,
    au: Any,
    bv: Any,
    sums: Any,
    n: int,
    m: int,
    system: Any,
    step: Any,
    row_fractions: Any,
) -> None:
    """Solve ``(L + damping) step = b - column sums`` for the change of log v. Row sums must be exact.

    The Hessian L is a graph Laplacian, so elimination needs no pivoting and no step exceeds ``_REACH``.
    """
    damping = 1e-14
    for j in range(m):
        step[j] = b[j] - bv[j] * sums[j]
        damping = max(damping, abs(step[j]) / _REACH)
        for k in range(m):
            system[j, k] = 0.0
    for i in range(n):
        for j in range(m):
            row_fractions[j] = u[i] * gibbs[i, j] * bv[j]
        for j in range(m):
            if row_fractions[j] > _NEGLIGIBLE:
                flow = au[i] * gibbs[i, j] * bv[j]
                for k in range(m):
                    system[j, k] -= flow * row_fractions[k]
    for j in range(m):
        system[j, j], diagonal = 0.0, damping
        for k in range(m):
            diagonal -= system[j, k]
        system[j, j] = diagonal

    for j in range(m):
        for below in range(j + 1, m):
            if -system[below, j] > _NEGLIGIBLE * damping:
                factor = system[below, j] / system[j, j]
                step[below] -= factor * step[j]
                for k in range(j + 1, m):
                    system[below, k] -= factor * system[j, k]
    for j in range(m - 1, -1, -1):
        for k in range(j + 1, m):
            step[j] -= system[j, k] * step[k]
        step[j] /= system[j, j]


@shared
def _line_search(a: Any, b: Any, gibbs: Any, u: Any, bv: Any, n: int, m: int, step: Any, growth: Any) -> None:
    """Halve the step until it raises the dual objective. The caller then multiplies v by ``1 + growth``."""
    for _ in range(_HALVINGS):
        gain = 0.0
        for j in range(m):
            growth[j] = math.expm1(step[j])
            gain += b[j] * step[j]
            step[j] /= 2
        for i in range(n):
            change = 0.0
            for j in range(m):
                change += gibbs[i, j] * bv[j] * growth[j]
            gain -= a[i] * math.log1p(u[i] * change)
        if gain > 0:
            return
    for j in range(m):
        growth[j] = 0.0


@shared
def _error(mass: Any, scaling: Any, sums: Any, count: int) -> float:
    """Return the L1 distance between one of the plan's marginals and ``mass``."""
    error = 0.0
    for k in range(count):
        error += mass[k] * abs(scaling[k] * sums[k] - 1.0)
    return error


@shared
def _absorb(v: Any, epsilon: float, m: int, g: Any) -> None:
    """Fold v into the potential g, and shift g to stay near zero, where it is most precise."""
    highest = -math.inf
    for j in range(m):
        g[j] += epsilon * math.log(v[j])
        highest = max(highest, g[j])
    for j in range(m):
        g[j] -= highest


@shared
def _plan_cost(costs: Any, gibbs: Any, au: Any, bv: Any, n: int, m: int) -> float:
    total = 0.0
    for i in range(n):
        for j in range(m):
            total += au[i] * gibbs[i, j] * bv[j] * costs[i, j]
    return total
