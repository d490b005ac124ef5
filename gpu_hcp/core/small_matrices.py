"""Linear algebra on a batch of small symmetric matrices, for NumPy arrays and torch tensors alike.

It takes a fixed number of steps. torch's own routines make the host wait for their error codes, which a CUDA graph
cannot capture. ``gpu_hcp_kernels.small_matrices`` has the same two functions as one launch each.
"""

from gpu_hcp.core.arrays import Array, library, unit
from gpu_hcp_kernels.small_matrices import POWER_STEPS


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


def inverses(matrices: Array) -> Array:
    """Return the inverses of ``matrices`` [n, r, r] by Gauss-Jordan. Positive definite ones need no pivoting."""
    xp, size = library(matrices), matrices.shape[1]
    identities = xp.zeros_like(matrices) + xp.eye(size, dtype=matrices.dtype, device=matrices.device)
    table = xp.concatenate([matrices, identities], 2)
    for row in range(size):
        pivot = table[:, row] / table[:, row, row, None]
        table -= table[:, :, row, None] * pivot[:, None]
        table[:, row] = pivot
    return table[:, :, size:]
