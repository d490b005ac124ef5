"""Small matrices on a GPU."""

from torch import Tensor

from gpu_hcp_kernels import small_matrices
from gpu_hcp_kernels.raw import Program, constants_of

PROGRAM = Program(__file__, **constants_of(small_matrices))


def leading_axes(matrices: Tensor, count: int) -> Tensor:
    """Return orthonormal rows [n, count, a] near the leading eigenvectors of float32 ``matrices`` [n, a, a]."""
    size = matrices.shape[1]
    assert size <= small_matrices.MAX_SIZE
    axes = matrices.new_empty(len(matrices), count, size)
    PROGRAM.launch("leading_axes", (len(matrices), 1), matrices.contiguous(), axes, size, count)
    return axes


def inverses(matrices: Tensor) -> Tensor:
    """Return the inverses of positive definite float32 ``matrices`` [n, r, r]."""
    size = matrices.shape[1]
    assert size <= small_matrices.MAX_INVERTED
    inverted = matrices.new_empty(matrices.shape)
    PROGRAM.launch("inverses", (len(matrices), 1), matrices.contiguous(), inverted, size)
    return inverted
