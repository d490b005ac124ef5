"""Sinkhorn's iteration on the CPU. Each thread solves one pair after another."""

import numpy as np

from gpu_hcp_kernels.simd import kernel
from gpu_hcp_kernels.sinkhorn.scaling import MATRICES, VECTORS, solve_pair
from gpu_hcp_kernels.threads import run_sliced


def solve(
    ids_a: np.ndarray,
    mass_a: np.ndarray,
    ids_b: np.ndarray,
    mass_b: np.ndarray,
    cost: np.ndarray,
    epsilon: float,
    tolerance: float,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray]:
    count, width = ids_a.shape
    costs, converged = np.empty(count), np.empty(count, np.bool_)
    problems, settings = (ids_a, mass_a, ids_b, mass_b, cost), (epsilon, tolerance, iterations)
    run_sliced(_solve, count, problems, settings, costs, converged, grain=1 + 4096 // width**2)
    return costs, converged


@kernel
def _solve(start: int, stop: int, problems: tuple, settings: tuple, costs: np.ndarray, converged: np.ndarray) -> None:
    width = problems[0].shape[1]
    matrices, vectors = np.empty((MATRICES, width, width)), np.empty((VECTORS, width))
    for pair in range(start, stop):
        costs[pair], converged[pair] = solve_pair(problems, pair, settings, matrices, vectors)
