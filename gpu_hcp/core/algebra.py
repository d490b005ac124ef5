"""Linear algebra on many small matrices at once, in a fixed number of products, for NumPy and torch.

On a GPU, the libraries' own routines make the host wait for their error codes, which no CUDA graph can hold.
"""

from gpu_hcp.core.arrays import Array, library, unit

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
