"""The size of the resized image, and the greyscale planes and filters that several image kernels share.

Every image kernel has a CPU implementation on NumPy arrays, and most have a CUDA one on torch tensors. Each also has a
reference implementation in torch operations, in ``gpu_hcp``, that runs on any device. All of them read their constants
from the kernel's package. Stored models depend on these constants: a different value makes a different feature, which
needs a new name.
"""

import math

import numpy as np

SIDE = 256
"""The width and height in pixels to which photos are resized, regardless of their aspect ratio."""

LUMA = (0.299 / 255, 0.587 / 255, 0.114 / 255)
"""Weights that turn 8-bit RGB into grey between 0 and 1."""


def gaussian_taps(sigma: float, radius: int) -> np.ndarray:
    """Return a normalised Gaussian filter of ``2 * radius + 1`` taps."""
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / math.fsum(taps)).astype(np.float32)
