"""Counts supports on the CPU. The intersection of a shared prefix is computed once, and compacted if it is sparse."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpu_hcp_kernels.simd import kernel
from gpu_hcp_kernels.threads import run_sliced

SPARSE = 5
"""If fewer than one word in this many is non-zero, gathering those is faster than reading all with SIMD."""


def counter(bits: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def count(sets: np.ndarray) -> np.ndarray:
        counts = np.empty(len(sets), np.int64)
        run_sliced(_count, len(sets), bits, sets, counts, grain=1 + (1 << 19) // (bits.shape[1] + 16))
        return counts

    return count


@intrinsic
def ones(typing: Any, word: Any) -> Any:
    """Return the number of set bits."""
    return types.int64(types.uint64), lambda context, builder, signature, values: builder.ctpop(values[0])


@kernel
def _count(start: int, stop: int, bits: np.ndarray, sets: np.ndarray, counts: np.ndarray) -> None:
    last, width = sets.shape[1] - 1, bits.shape[1]
    # Row d holds the intersection of a set's first d items: either dense, or as ``size[d]`` non-zero words whose
    # indices are in ``positions[d]``.
    words, positions = np.empty((last + 1, width), np.uint64), np.empty((last + 1, width), np.uint32)
    size = np.full(last + 1, width)
    words[0] = ~np.uint64(0)
    for index in range(start, stop):
        shared = 0
        while index > start and shared < last and sets[index, shared] == sets[index - 1, shared]:
            shared += 1
        for depth in range(shared, last):
            item, kept = sets[index, depth], 0
            if size[depth] == width:
                for i in range(width):
                    word = words[depth, i] & bits[item, i]
                    words[depth + 1, i] = word
                    kept += word != 0
                if kept * SPARSE >= width:
                    size[depth + 1] = width
                    continue
            kept = 0
            for i in range(size[depth]):
                position = np.uint32(i) if size[depth] == width else positions[depth, i]
                word = words[depth, i] & bits[item, position]
                words[depth + 1, np.uint32(kept)], positions[depth + 1, np.uint32(kept)] = word, position
                kept += word != 0
            size[depth + 1] = kept
        item, total = sets[index, last], 0
        if size[last] == width:
            for i in range(width):
                total += ones(words[last, i] & bits[item, i])
        else:
            for i in range(size[last]):
                total += ones(words[last, i] & bits[item, positions[last, i]])
        counts[index] = total
