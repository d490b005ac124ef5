"""Array operations that work on both NumPy arrays and torch tensors.

Tagging on a CPU uses NumPy, as importing torch would take longer than tagging fifty photos. On a GPU it uses torch.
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


def cast_like(values: Array, other: Array) -> Array:
    """Convert to the dtype of ``other``."""
    return values.astype(other.dtype, copy=False) if isinstance(values, np.ndarray) else values.to(other.dtype)


def rows_where(values: Array, mask: np.ndarray) -> Array:
    """Return ``values[mask]``. On a GPU, it does not wait for the work that is queued, as that indexing would."""
    if isinstance(values, np.ndarray):
        return values[mask]
    return values[library(values).from_numpy(np.flatnonzero(mask)).to(values.device, non_blocking=True)]


def unit(values: Array) -> Array:
    """L2-normalise along the last axis."""
    return values / (library(values).einsum("...i,...i->...", values, values)[..., None] ** 0.5 + 1e-12)


def best_two(values: Array) -> tuple[Array, Array]:
    """Return the largest and the second largest entries along the last axis. It overwrites the largest."""
    if not isinstance(values, np.ndarray):
        best, first = values.max(-1, keepdim=True)  # Two reductions beat topk, which makes a pass every few bits.
        return best[..., 0], values.scatter_(-1, first, -np.inf).amax(-1)
    first = values.argmax(-1)[..., None]
    best = np.take_along_axis(values, first, -1)[..., 0]
    np.put_along_axis(values, first, -np.inf, -1)
    return best, values.max(-1)


def mean_of_best_two(values: Array) -> Array:
    """Return the mean of the two largest entries along the last axis, which needs two. It overwrites the largest."""
    best, second = best_two(values)
    return (best + second) / 2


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
        device = None if isinstance(other, np.ndarray) else other.device
        if device not in self._copies:
            self._copies[device] = tuple(_copied(part, other) for part in self._copies[None])
        return self._copies[device]


def _copied(part: Any, other: Array) -> Any:
    # As a nested function, its recursion would be a reference cycle that keeps every batch alive until a collection.
    if isinstance(part, tuple):
        return type(part)(*(_copied(each, other) for each in part))
    return beside(np.asarray(part), other) if isinstance(part, np.ndarray | np.generic) else part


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
