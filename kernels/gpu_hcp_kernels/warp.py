"""Warp-level collective operations. All 32 lanes must make each call. Only the ``cuda`` modules import this."""

from typing import Any

import numpy as np
from numba import cuda

WARP, HALF = 32, 16
EVERY_LANE = (1 << WARP) - 1


@cuda.jit(device=True)
def from_lane(value: Any, lane: int) -> Any:
    """Return the ``value`` that another lane holds."""
    return cuda.shfl_sync(EVERY_LANE, value, lane)


@cuda.jit(device=True)
def lanes_where(condition: bool) -> Any:
    """Return the lanes in which ``condition`` is true, as the low 32 bits of an int64."""
    return np.int64(cuda.ballot_sync(EVERY_LANE, condition)) & EVERY_LANE


@cuda.jit(device=True)
def sum_of(value: Any, lanes: int) -> Any:
    """Return the sum over the whole warp if ``lanes`` is ``WARP``, or over each half of it if it is ``HALF``."""
    for level in range(5):
        if 1 << level < lanes:
            value += cuda.shfl_xor_sync(EVERY_LANE, value, 1 << level)
    return value


@cuda.jit(device=True)
def least_of(value: Any, lanes: int) -> Any:
    """Return the minimum over the whole warp if ``lanes`` is ``WARP``, or over each half of it if it is ``HALF``."""
    for level in range(5):
        if 1 << level < lanes:
            value = min(value, cuda.shfl_xor_sync(EVERY_LANE, value, 1 << level))
    return value
