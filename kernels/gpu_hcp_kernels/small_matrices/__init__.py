"""Linear algebra on a batch of small symmetric matrices, with one GPU block for each matrix.

``leading_axes`` and ``inverses`` follow the steps of ``gpu_hcp.core.small_matrices``, which is their reference. There,
each step is several launches, and a patch code takes hundreds of steps.
"""

MAX_SIZE, MAX_INVERTED = 96, 48
"""The most rows of a matrix, for ``leading_axes`` and for ``inverses``. It has to fit in a block's shared memory."""
POWER_STEPS = 4
"""Power iterations for each axis. With 4, patch codes of real photos lose 1% more than with exact eigenvectors."""
