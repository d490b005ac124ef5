"""Sinkhorn's iteration on a GPU, with one thread per pair."""

from typing import Any

import numpy as np
from numba import cuda

from gpu_hcp_kernels.launch import launch
from gpu_hcp_kernels.sinkhorn.scaling import MATRICES, VECTORS, solve_pair

_SCRATCH_BYTES = 1 << 30


def solve(
    ids_a: np.ndarray,
    mass_a: np.ndarray,
    ids_b: np.ndarray,
    mass_b: np.ndarray,
    cost: np.ndarray,
    epsilon: float,
    tolerance: float,
    iterations: int,
    *,
    gpu: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    count, width = ids_a.shape
    costs, converged = np.empty(count), np.empty(count, np.bool_)
    threads = max(1, min(count, _SCRATCH_BYTES // (8 * width * (MATRICES * width + VECTORS))))
    # The thread is the last axis, so that a warp's memory accesses are coalesced.
    scratch = (MATRICES, width, width, threads), (VECTORS, width, threads)
    inputs = ids_a, mass_a, ids_b, mass_b, cost, epsilon, tolerance, iterations
    launch(solve_pairs, threads, gpu, inputs, (costs, converged), scratch)
    return costs, converged


@cuda.jit(cache=True)
def solve_pairs(
    ids_a: Any,
    mass_a: Any,
    ids_b: Any,
    mass_b: Any,
    cost: Any,
    epsilon: float,
    tolerance: float,
    iterations: int,
    costs: Any,
    converged: Any,
    matrices: Any,
    vectors: Any,
) -> None:
    thread, threads = cuda.grid(1), vectors.shape[2]
    if thread >= threads:
        return
    problems, settings = (ids_a, mass_a, ids_b, mass_b, cost), (epsilon, tolerance, iterations)
    for pair in range(thread, len(costs), threads):
        result = solve_pair(problems, pair, settings, matrices[:, :, :, thread], vectors[:, :, thread])
        costs[pair], converged[pair] = result
