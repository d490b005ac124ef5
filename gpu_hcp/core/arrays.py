"""Array operations that work on both NumPy arrays and torch tensors.

Tagging on a CPU uses NumPy, as importing torch would take longer than tagging fifty photos. On a GPU it uses torch.

The batched linear algebra here takes a fixed number of steps. torch's own routines make the host wait for their error
codes, which a CUDA graph cannot capture.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from gpu_hcp_kernels.threads import run_sliced

Array = Any
"""A NumPy array or a torch tensor."""
POWER_STEPS = 4
"""Power iterations for each axis. With 4, patch codes of real photos lose 1% more than with exact eigenvectors."""


def library(values: Array) -> ModuleType:
    """Return the module, ``numpy`` or ``torch``, that ``values`` belongs to."""
    if isinstance(values, np.ndarray):
        return np
    import torch

    return torch


def beside(values: np.ndarray, other: Array) -> Array:
    """Return ``values`` as the same type of array as ``other``, and on its device."""
    return values if isinstance(other, np.ndarray) else library(other).tensor(values, device=other.device)


def on_host(values: Array) -> np.ndarray:
    """Return ``values`` as a NumPy array."""
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def cast(values: Array, kind: str) -> Array:
    """Convert to the dtype with the name ``kind``, such as ``float32``."""
    if isinstance(values, np.ndarray):
        return values.astype(kind, copy=False)
    return values.to(getattr(library(values), kind))


def unit(values: Array) -> Array:
    """L2-normalise along the last axis."""
    return values / (library(values).einsum("...i,...i->...", values, values)[..., None] ** 0.5 + 1e-12)


def mean_of_best_two(values: Array) -> Array:
    """Return the mean of the two largest entries along the last axis, which needs two. It may overwrite ``values``."""
    if not isinstance(values, np.ndarray):
        best, first = values.max(-1, keepdim=True)  # Two reductions beat topk, which makes a pass every few bits.
        return (best[..., 0] + values.scatter_(-1, first, -np.inf).amax(-1)) / 2
    first = values.argmax(-1)[..., None]
    best = np.take_along_axis(values, first, -1)[..., 0]
    np.put_along_axis(values, first, -np.inf, -1)
    return (best + values.max(-1)) / 2


def group_sums(values: Array, groups: Array, count: int) -> Array:
    """Sum the columns of [n, m] by group, to [n, count]. ``groups`` [m] is sorted, and has every id below ``count``."""
    if isinstance(values, np.ndarray):
        return np.add.reduceat(values, np.searchsorted(groups, np.arange(count)), axis=1)
    return values.new_zeros(len(values), count).index_add_(1, groups, values)


def group_maxima(values: Array, groups: Array, count: int) -> Array:
    """Return the largest of the columns of [n, m] in each group, as [n, count]. ``groups`` is as in ``group_sums``."""
    if isinstance(values, np.ndarray):
        return np.maximum.reduceat(values, np.searchsorted(groups, np.arange(count)), axis=1)
    return values.new_full((len(values), count), -np.inf).scatter_reduce_(1, groups.expand_as(values), values, "amax")


def sigmoid(log_odds: Array) -> Array:
    """Return the probabilities of log-odds. They are above 0, and large negative log-odds do not overflow."""
    return 1 / (1 + library(log_odds).exp(-log_odds.clip(-60, 60)))


class DeviceCopies:
    """Constant arrays, or named tuples of them, each copied to a device once, when it is first needed there."""

    def __init__(self, *arrays: Any) -> None:
        self._copies: dict[object, tuple[Array, ...]] = {None: arrays}

    def beside(self, other: Array) -> tuple[Array, ...]:
        """Return the arrays as the same type as ``other``, and on its device."""

        def copied(part: Any) -> Any:
            if isinstance(part, tuple):
                return type(part)(*map(copied, part))
            return beside(np.asarray(part), other) if isinstance(part, np.ndarray | np.generic) else part

        device = None if isinstance(other, np.ndarray) else other.device
        if device not in self._copies:
            self._copies[device] = tuple(map(copied, self._copies[None]))
        return self._copies[device]


def in_parts(compute: Callable[[slice], Array], like: Array, size: int) -> Array:
    """Run ``compute`` on slices of ``size`` rows of ``like``, and concatenate. With NumPy, they run in parallel."""
    parts = [slice(start, start + size) for start in range(0, len(like), size)]
    if not isinstance(like, np.ndarray):
        return library(like).cat(list(map(compute, parts)))
    results: list[Any] = [None] * len(parts)

    def run(start: int, stop: int) -> None:
        results[start:stop] = map(compute, parts[start:stop])

    with one_blas_thread():
        run_sliced(run, len(parts))
    return np.concatenate(results)


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread inside the block. Its threads spin after each product, which slows the backbone."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def leading_axes(matrices: Array, count: int) -> Array:
    """Return orthonormal rows [n, count, a] that approximate the leading eigenvectors of ``matrices`` [n, a, a].

    The matrices are symmetric and positive semi-definite. Each axis is found by power iteration from the column with
    the largest diagonal entry, and is then projected out. Axes beyond a matrix's rank are meaningless.
    """
    xp, axes = library(matrices), []
    diagonals = xp.einsum("nii->ni", matrices)
    residual = matrices / (diagonals.sum(1)[:, None, None] + 1e-30)
    batch = xp.arange(len(matrices), device=matrices.device)
    for _ in range(count):
        product = residual[batch, xp.einsum("nii->ni", residual).argmax(1)][:, None]
        for _ in range(POWER_STEPS):
            axis = unit(product)
            product = axis @ residual
        half = product - product @ axis.mT / 2 * axis
        residual -= xp.concatenate([half, axis], 1).mT @ xp.concatenate([axis, half], 1)
        axes.append(axis)
    return xp.concatenate(axes, 1)


def solved(matrices: Array, values: Array) -> Array:
    """Return ``inv(matrices) @ values`` by Gauss-Jordan. Positive definite ``matrices`` [n, r, r] need no pivoting."""
    size = matrices.shape[1]
    table = library(matrices).concatenate([matrices, values], 2)
    for row in range(size):
        pivot = table[:, row] / table[:, row, row, None]
        table -= table[:, :, row, None] * pivot[:, None]
        table[:, row] = pivot
    return table[:, :, size:]
