"""The exact earth mover's distance."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import GpuHcpError
from gpu_hcp.core.kernels import kernel_device, load_kernel
from gpu_hcp.core.stages import Stage
from gpu_hcp.core.transport.pairs import Pairs, Problems

_POT_PIVOTS = 1 << 40  # POT's default of 100,000 stops short of the optimum at a few thousand concepts.


def emd(a: ArrayLike, b: ArrayLike, cost: ArrayLike, *, device: str = "auto") -> np.ndarray:
    """Compute the exact earth mover's distance between each row of ``a`` and the same row of ``b``.

    Args:
        a: [n, V] finite, non-negative masses. Each row needs a value above zero, and is scaled to sum 1.
        b: [n, V], like ``a``.
        cost: [V, V], finite and non-negative. ``cost[i, j]`` is the price of moving a unit from i in ``a`` to j in
            ``b``. It need not be symmetric or a metric.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        float64 [n]: the least total cost of moving each row of ``a`` onto that of ``b``.

    Raises:
        InputError: The shapes do not match, a value is negative or not finite, or a row is all zeros.
        DeviceError: The requested GPU cannot be used.
        GpuHcpError: POT, which takes the largest problems, could not solve one.

    Example:
        >>> cost = [[0, 1, 2], [1, 0, 1], [2, 1, 0]]
        >>> gpu_hcp.emd([[1, 0, 0], [1, 1, 0]], [[0, 0, 1], [0, 1, 1]], cost).round(6).tolist()
        [2.0, 1.0]
    """
    device, pairs = kernel_device(device, Stage.EMD), Pairs(a, b, cost)
    # The kernels scale costs up to integers, which must not overflow. Dividing by a power of two is exact.
    unit = 2.0**256 if pairs.cost.max() > 1e200 else 1.0
    pairs.cost /= unit
    distances = np.empty(len(pairs))
    for rows, problems in pairs.blocks(device):
        distances[rows] = solve_exactly(problems, device)
    return distances * unit


def solve_exactly(problems: Problems, device: str) -> np.ndarray:
    """Return the distances, from the fastest solver that fits the problems: the GPU kernel, the CPU kernel or POT."""
    from gpu_hcp_kernels.emd import CPU_SUPPORT, GPU_SUPPORT

    ids_a, mass_a, ids_b, mass_b, cost = problems
    width = ids_a.shape[1]
    if width <= CPU_SUPPORT:
        return load_kernel("emd", "solve", device if width <= GPU_SUPPORT else "cpu")(*problems)
    return np.array(
        [
            _solve_with_pot(a[a > 0], b[b > 0], cost[np.ix_(rows[a > 0], columns[b > 0])])
            for rows, a, columns, b in zip(ids_a, mass_a, ids_b, mass_b, strict=True)
        ]
    )


def _solve_with_pot(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> float:
    import ot

    unit = cost.max() or 1.0  # POT's tolerances are absolute.
    with warnings.catch_warnings(action="ignore"):
        distance, log = ot.emd2(a, b, cost / unit, numItermax=_POT_PIVOTS, log=True)
    if log["warning"]:
        raise GpuHcpError(
            f"POT did not solve a problem of {len(a)} by {len(b)} concepts ({log['warning']}). "
            "Keep fewer concepts a row"
        )
    return float(distance * unit)
