"""Allocates the CPU kernels' working arrays on cache lines, as a vector that straddles two is slower to access."""

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.simd import LANES


@register_jitable
def aligned(size: int) -> np.ndarray:
    """Return an uninitialised float32 array that starts on a cache line."""
    buffer = np.empty(size + LANES, np.float32)
    skip = np.int64(-buffer.ctypes.data // 4 % LANES)
    return buffer[skip : skip + size]
