"""Checks the numba kernels for itemset counting and optimal transport against plain NumPy.

The test concepts lie on a line, where the earth mover's distance is the area between two cumulative sums.
"""

import numpy as np

from gpu_hcp.core import transport
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.core.transport import signatures_of
from gpu_hcp.self_check.comparison import agree
from gpu_hcp_kernels.support import pack

_CONCEPTS = 40
_LINE = np.abs(np.arange(_CONCEPTS)[:, None] - np.arange(_CONCEPTS)) / 10
PAIRS, ROWS = 200, 5000


def support_counting(device: str) -> None:
    random = np.random.default_rng(0)
    transactions, sets = random.random((ROWS, 12)) < 0.6, random.integers(12, size=(PAIRS, 3), dtype=np.int32)
    counts = load_kernel("support", "counter", device)(pack(transactions))(sets)
    agree("counts", counts, transactions[:, sets].all(2).sum(0), 0)


def emd(device: str) -> None:
    a, b = _distributions(PAIRS, 1), _distributions(PAIRS, 2)
    agree("distances", transport.emd(a, b, _LINE, device=device), _area(a, b), 1e-5)


def sinkhorn(device: str) -> None:
    a, b, epsilon = _distributions(PAIRS, 1), _distributions(PAIRS, 2), 0.5
    kernel, right = np.exp(-_LINE / epsilon), np.ones_like(b)
    for _ in range(500):
        left = a / (right @ kernel)
        right = b / (left @ kernel)
    expected = (left @ (kernel * _LINE) * right).sum(1)
    agree("costs", transport.sinkhorn(a, b, _LINE, epsilon=epsilon, device=device).cost, expected, 0.002)


def search(device: str) -> None:
    queries, rows = _distributions(3, 1), _distributions(ROWS, 2)
    _, distances = transport.nearest(signatures_of(queries), signatures_of(rows), _LINE, 10, device=device)
    agree("the nearest distances", distances, np.sort(_area(queries[:, None], rows))[:, :10], 1e-4)


def _distributions(count: int, seed: int) -> np.ndarray:
    """Return random distributions [count, concepts], each over 16 concepts, as many as a signature keeps."""
    values = np.random.default_rng(seed).random((count, _CONCEPTS))
    values[values < np.sort(values)[:, -16, None]] = 0
    values **= 8
    return values / values.sum(1, keepdims=True)


def _area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the exact earth mover's distance under the ground distance ``_LINE``."""
    return np.abs((a - b).cumsum(-1)).sum(-1) / 10
