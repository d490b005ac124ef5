"""The few operations that NumPy and torch spell differently, for code that runs on both.

Tagging on a CPU uses NumPy, as importing torch would take longer than tagging fifty photos. On a GPU it uses torch.

Linear algebra on many small matrices at once, in a fixed number of products, for NumPy and torch.

On a GPU, the libraries' own routines make the host wait for their error codes, which no CUDA graph can hold.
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
    if isinstance(values, np.ndarray):
        return np
    import torch

    return torch


def beside(values: np.ndarray, other: Array) -> Array:
    """``values`` in the library, and on the device, of ``other``."""
    return values if isinstance(other, np.ndarray) else library(other).tensor(values, device=other.device)


def on_host(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def cast(values: Array, kind: str) -> Array:
    return (
        values.astype(kind, copy=False) if isinstance(values, np.ndarray) else values.to(getattr(library(values), kind))
    )


def unit(values: Array) -> Array:
    """Scaled to length 1 along the last axis."""
    return values / (library(values).einsum("...i,...i->...", values, values)[..., None] ** 0.5 + 1e-12)


def mean_of_best_two(values: Array) -> Array:
    """Along the last axis, which has two entries or more. It may overwrite ``values``."""
    if not isinstance(values, np.ndarray):
        best, first = values.max(-1, keepdim=True)  # Two plain reductions, where topk makes a pass for every few bits.
        return (best[..., 0] + values.scatter_(-1, first, -np.inf).amax(-1)) / 2
    first = values.argmax(-1)[..., None]
    best = np.take_along_axis(values, first, -1)[..., 0]
    np.put_along_axis(values, first, -np.inf, -1)
    return (best + values.max(-1)) / 2


def group_sums(values: Array, groups: Array, count: int) -> Array:
    """[n, count] from [n, m]. ``groups`` [m] is sorted, and holds every number below ``count``."""
    if isinstance(values, np.ndarray):
        return np.add.reduceat(values, np.searchsorted(groups, np.arange(count)), axis=1)
    return values.new_zeros(len(values), count).index_add_(1, groups, values)


class DeviceCopies:
    """Arrays that are sent to each device once."""

    def __init__(self, *arrays: np.ndarray) -> None:
        self._sent: dict[object, tuple[Array, ...]] = {None: arrays}

    def beside(self, other: Array) -> tuple[Array, ...]:
        place = None if isinstance(other, np.ndarray) else other.device
        if place not in self._sent:
            self._sent[place] = tuple(beside(values, other) for values in self._sent[None])
        return self._sent[place]


def in_parts(compute: Callable[[slice], Array], like: Array, size: int) -> Array:
    """``compute`` on slices of ``size`` rows of ``like``, joined. NumPy's run on all cores."""
    parts = [slice(start, start + size) for start in range(0, len(like), size)]
    if not isinstance(like, np.ndarray):
        return library(like).cat(list(map(compute, parts)))
    found: list[Any] = [None] * len(parts)

    def run(start: int, stop: int) -> None:
        found[start:stop] = map(compute, parts[start:stop])

    with one_blas_thread():
        run_sliced(run, len(parts))
    return np.concatenate(found)


def one_blas_thread() -> AbstractContextManager[Any]:
    """BLAS's own threads spin after each product, which takes the cores from the backbone."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


POWER_STEPS = 4
"""With as many, a code of real photos loses 1% more than with exact eigenvectors."""


def leading_axes(matrices: Array, count: int) -> Array:
    """[n, count, a]: orthonormal rows, near the leading eigenvectors of symmetric ``matrices`` [n, a, a] >= 0.

    Each is found by power iteration from the largest column, and then projected out. Beyond a matrix's rank they
    are of no use.
    """
    xp, axes = library(matrices), []
    diagonals = xp.einsum("nii->ni", matrices)
    rest, every = matrices / (diagonals.sum(1)[:, None, None] + 1e-30), xp.arange(len(matrices), device=matrices.device)
    for _ in range(count):
        image = rest[every, xp.einsum("nii->ni", rest).argmax(1)][:, None]
        for _ in range(POWER_STEPS):
            axis = unit(image)
            image = axis @ rest
        half = image - image @ axis.mT / 2 * axis
        rest -= xp.concatenate([half, axis], 1).mT @ xp.concatenate([axis, half], 1)
        axes.append(axis)
    return xp.concatenate(axes, 1)


def solved(matrices: Array, values: Array) -> Array:
    """``inv(matrices) @ values``, by Gauss and Jordan. Positive definite ``matrices`` [n, r, r] need no pivoting."""
    size = matrices.shape[1]
    table = library(matrices).concatenate([matrices, values], 2)
    for row in range(size):
        pivot = table[:, row] / table[:, row, row, None]
        table -= table[:, :, row, None] * pivot[:, None]
        table[:, row] = pivot
    return table[:, :, size:]
