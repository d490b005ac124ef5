"""Entropy-regularised transport, by Sinkhorn's iteration."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import GpuHcpError, InputError
from gpu_hcp.core.kernels import kernel_device, load_kernel
from gpu_hcp.core.stages import Stage
from gpu_hcp.core.transport.pairs import Pairs, Problems

EPSILON = 0.005
TOLERANCE = 1e-5
MAX_ITERATIONS = 100_000


@dataclass(frozen=True, eq=False)
class SinkhornResult:
    """The result of ``sinkhorn`` for ``n`` pairs."""

    cost: np.ndarray
    """float64 [n]: each plan's cost, without the entropy term."""
    converged: np.ndarray
    """bool [n]. Where it is false, the cost is that of an unfinished plan, and may be too low."""


def sinkhorn(
    a: ArrayLike,
    b: ArrayLike,
    cost: ArrayLike,
    *,
    epsilon: float = EPSILON,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    device: str = "auto",
) -> SinkhornResult:
    """Compute entropy-regularised optimal transport between each row of ``a`` and the same row of ``b``.

    For each pair, it finds the plan P that minimises ``<P, cost> - epsilon * entropy(P)`` (Cuturi, 2013).

    Args:
        a: [n, V] finite, non-negative masses. Each row needs a value above zero, and is scaled to sum 1.
        b: [n, V], like ``a``.
        cost: [V, V], finite and non-negative. ``cost[i, j]`` is the price of moving a unit from i in ``a`` to j in
            ``b``.
        epsilon: The strength of the regularisation, in the unit of ``cost``.
        tolerance: A pair has converged once the absolute errors of its plan's row and column sums add up to this or
            less.
        max_iterations: The largest number of iterations for a pair.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        A ``SinkhornResult`` with ``cost``, float64 [n], which is ``<P, cost>`` without the entropy term, and
        ``converged``, bool [n]. The cost of a pair that has not converged may be too low.

    Raises:
        InputError: A shape, a value or a setting is invalid.
        DeviceError: The requested GPU cannot be used.

    Example:
        >>> result = gpu_hcp.sinkhorn([[1, 0]], [[0.5, 0.5]], [[0, 1], [1, 0]])
        >>> result.cost.round(3).tolist(), result.converged.tolist()
        ([0.5], [True])
    """
    for name, value in ("epsilon", epsilon), ("tolerance", tolerance):
        if not (isinstance(value, Real) and 0 < value < math.inf):
            raise InputError(f"{name} must be a finite number above zero, not {value!r}")
    if not (isinstance(max_iterations, Integral) and 0 < max_iterations < 2**63):
        raise InputError(f"max_iterations must be a whole number above zero, not {max_iterations!r}")
    device, pairs = kernel_device(device, Stage.SINKHORN), Pairs(a, b, cost)
    solve = load_kernel("sinkhorn", "solve", device)
    settings = float(epsilon), float(tolerance), int(max_iterations)
    costs, converged = np.empty(len(pairs)), np.empty(len(pairs), np.bool_)
    for rows, problems in pairs.blocks(device):
        costs[rows], converged[rows] = solve(*problems, *settings)
    return SinkhornResult(costs, converged)


def solve_or_refuse(problems: Problems, device: str) -> np.ndarray:
    """Return the costs at the default settings. Raises GpuHcpError if any pair does not converge."""
    ids_a, mass_a, ids_b, mass_b, cost = problems
    mass_a, mass_b = (mass / mass.sum(axis=1, keepdims=True) for mass in (mass_a, mass_b))
    solve = load_kernel("sinkhorn", "solve", device)
    costs, converged = solve(ids_a, mass_a, ids_b, mass_b, cost, EPSILON, TOLERANCE, MAX_ITERATIONS)
    if not converged.all():
        raise GpuHcpError(
            f"Sinkhorn did not converge in {MAX_ITERATIONS:,} iterations for {np.sum(~converged)} pairs "
            "of signatures. Use --metric emd, which is exact"
        )
    return costs
