"""The random walk with restart, ``s = a·s·P + (1 - a)·s0``, in place of Feng and Bhanu's equation 5."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from gpu_hcp.core.arrays import Array
from gpu_hcp.core.errors import InputError
from gpu_hcp.papers.feng_bhanu.context.network import Network
from gpu_hcp.papers.feng_bhanu.context.patterns import Hierarchy

WEIGHTS = ("counts", "similarity")
# Products of smaller entries are subnormal in float32, which makes a matrix product many times slower.
NEGLIGIBLE = 1e-15
TOLERANCE = 1e-5
"""Steps are taken until all further ones could move no more than this fraction of a photo's total score."""


@dataclass(frozen=True)
class WalkSettings:
    """The parameters of the walk.

    ``alpha`` is the probability of taking another step. An edge's weight is its value in the network's graph named
    ``weight``, times the closeness of its concepts in the hierarchy to the power of ``exponent``.
    """

    alpha: float = 0.5
    weight: str = "counts"
    exponent: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.alpha < 1 and self.weight in WEIGHTS and 0 <= self.exponent < np.inf):
            raise InputError(
                f"{self}: give alpha from 0 to below 1, weight {' or '.join(WEIGHTS)}, and exponent from 0 up"
            )


def transitions(network: Network, hierarchy: Hierarchy, weight: str, exponent: float) -> csr_array:
    """Return the row-stochastic transition matrix P [V, V]. An isolated concept steps to itself and keeps its score."""
    edges = getattr(network, weight).tocoo()
    weights = edges.data * hierarchy.closeness(edges.row, edges.col) ** exponent
    graph = csr_array((weights, (edges.row, edges.col)), shape=edges.shape)
    graph += diags_array((graph.sum(axis=1) == 0).astype(float))
    return diags_array(1 / graph.sum(axis=1)) @ graph


def fold(steps: csr_array, alpha: float) -> np.ndarray:
    """Return the walk in closed form, ``M = (1 - a)·(I - a·P)⁻¹`` as float32 [V, V]. It converges to ``s0 @ M``."""
    from scipy.linalg import inv

    # The system is diagonally dominant, so float32 is enough.
    system = (-alpha * steps).astype(np.float32).toarray(order="F")
    system[np.diag_indices_from(system)] += 1
    matrix = np.ascontiguousarray(inv(system, overwrite_a=True, check_finite=False))
    matrix *= 1 - alpha
    matrix[matrix < NEGLIGIBLE] = 0
    return matrix


def take_steps(scores: Array, transposed_steps: Any, alpha: float) -> Array:
    """Compute ``scores @ fold(steps, alpha)`` by iteration, without a dense [V, V] matrix.

    ``transposed_steps`` is ``steps.T``, as a sparse matrix on the scores' device.
    """
    walked = _transposed(scores)
    restart = (1 - alpha) * walked
    for _ in range(math.ceil(math.log(TOLERANCE) / math.log(alpha))):
        walked = transposed_steps @ walked
        walked *= alpha
        walked += restart
        walked *= walked >= NEGLIGIBLE
    return _transposed(walked)


def sparse_on(device: Any, matrix: csr_array) -> Any:
    """Copy a SciPy CSR matrix to a sparse torch tensor on a device."""
    import torch

    starts, columns, values = (
        torch.tensor(part, device=device) for part in (matrix.indptr, matrix.indices, matrix.data)
    )
    with warnings.catch_warnings(action="ignore"):  # torch warns that sparse tensors are in beta.
        return torch.sparse_csr_tensor(starts, columns, values, matrix.shape, check_invariants=False)


def _transposed(values: Array) -> Array:
    return np.ascontiguousarray(values.T) if isinstance(values, np.ndarray) else values.T.contiguous()
