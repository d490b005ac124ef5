"""Validates pairs of dense distributions, and passes them to the kernels in blocks of similar support size."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.transport.checks import as_array, as_cost, refuse_bad_rows

Problems = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""``ids_a, mass_a, ids_b, mass_b, cost``, as the kernels take them."""

# The number of masses on each side of a block. It should fit a CPU's cache, or give every thread of a GPU work.
_CPU_BLOCK, _GPU_BLOCK = 1 << 18, 1 << 23


class Pairs:
    """Validated ``a`` and ``b`` [n, V] and ``cost`` [V, V]. ``sizes`` [n] is the larger support of each pair."""

    def __init__(self, a: ArrayLike, b: ArrayLike, cost: ArrayLike) -> None:
        self.a, self.b, self.cost = as_array("a", a), as_array("b", b), as_cost("cost", cost)
        if self.a.shape != self.b.shape or self.a.shape[1] != len(self.cost):
            raise InputError(
                "a and b must both be [n, V] and cost [V, V], "
                f"not {list(self.a.shape)}, {list(self.b.shape)} and {list(self.cost.shape)}"
            )
        self.sizes = np.maximum(_checked_sizes("a", self.a), _checked_sizes("b", self.b))

    def __len__(self) -> int:
        return len(self.a)

    def blocks(self, device: str) -> Iterator[tuple[np.ndarray, Problems]]:
        """Yield row numbers with their sparse problems: first those with supports up to 16, then 32, 64 and so on."""
        from gpu_hcp_kernels.emd.supports import supports

        waiting, limit = np.arange(len(self)), 16
        while len(waiting):
            fits = self.sizes[waiting] <= limit
            rows, step = waiting[fits], max(1, (_CPU_BLOCK if device == "cpu" else _GPU_BLOCK) // limit)
            for start in range(0, len(rows), step):
                block = rows[start : start + step]
                width = self.sizes[block].max()
                yield block, (*supports(self.a, block, width), *supports(self.b, block, width), self.cost)
            waiting, limit = waiting[~fits], 2 * limit


def _checked_sizes(name: str, rows: np.ndarray) -> np.ndarray:
    """Return each row's number of non-zero masses. Raises InputError for a row that is no distribution."""
    from gpu_hcp_kernels.emd.supports import support_sizes

    sizes = support_sizes(rows)
    if not sizes.all():
        first = int(sizes.argmin())
        refuse_bad_rows(name, rows[first : first + 1], first)
    return sizes
