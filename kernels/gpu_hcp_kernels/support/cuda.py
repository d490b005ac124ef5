"""Counts supports on a GPU, with one warp per set so that its reads are coalesced."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from gpu_hcp_kernels.launch import launch

WARP = 32


def counter(bits: np.ndarray, *, gpu: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    with cuda.gpus[gpu]:
        resident = cuda.to_device(bits)

    def count(sets: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(sets), np.int64)
        if len(sets) and bits.size:
            launch(count_sets, len(sets) * WARP, gpu, (resident, sets), (counts,))
        return counts

    return count


@cuda.jit(cache=True)
def count_sets(bits: Any, sets: Any, counts: Any) -> None:
    thread = cuda.grid(1)
    index, lane = thread // WARP, thread % WARP
    if index >= len(counts):  # Whole warps leave together.
        return
    total = 0
    for position in range(lane, bits.shape[1], WARP):
        word = bits[sets[index, 0], position]
        for column in range(1, sets.shape[1]):
            word &= bits[sets[index, column], position]
        total += np.int64(cuda.popc(word))
    for distance in (16, 8, 4, 2, 1):
        total += cuda.shfl_xor_sync(-1, total, distance)
    if lane == 0:
        counts[index] = total
