"""Kernels on transactions that are stored as one flat array of items, in which number ``t`` starts at ``starts[t]``."""

import numpy as np

from gpu_hcp_kernels.simd import kernel
from gpu_hcp_kernels.support import WORD_BITS
from gpu_hcp_kernels.support.cpu import ones


@kernel
def set_bits(starts: np.ndarray, items: np.ndarray, rows: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Set each item's bit in row ``rows[item]`` of ``bits``, and skip the items whose row is -1.

    Return the transactions with their items replaced by those rows, without repeats, and update ``starts`` to match.
    """
    kept, count, first = np.empty(len(items), np.uint32), 0, 0
    for transaction in range(len(starts) - 1):
        word, bit = transaction // WORD_BITS, np.uint64(1) << np.uint64(transaction % WORD_BITS)
        for entry in range(first, starts[transaction + 1]):
            row = rows[items[entry]]
            if row >= 0 and not bits[row, word] & bit:
                bits[row, word] |= bit
                kept[count] = row
                count += 1
        first, starts[transaction + 1] = starts[transaction + 1], count
    return kept[:count]


@kernel
def frequent_pairs(
    starts: np.ndarray, items: np.ndarray, bits: np.ndarray, min_count: int, capacity: int
) -> np.ndarray:
    """Return up to ``capacity`` frequent pairs as sorted int64 [p, 3]: two rows of ``bits`` and their support.

    It visits only each row's own transactions, which on sparse data is far less work than intersecting all pairs.
    """
    pairs, count = np.empty((capacity, 3), np.int64), 0
    together = np.zeros(len(bits), np.uint32)
    for row in range(len(bits)):
        for word_index in range(bits.shape[1]):
            word = bits[row, word_index]
            while word:
                rest = word & (word - np.uint64(1))
                transaction = word_index * WORD_BITS + ones(word ^ (word - np.uint64(1))) - 1
                for entry in range(np.uint64(starts[transaction]), np.uint64(starts[transaction + 1])):
                    together[items[entry]] += 1
                word = rest
        for other in range(row + 1, len(bits)):
            if together[other] >= min_count and count < capacity:
                pairs[count, 0], pairs[count, 1], pairs[count, 2] = row, other, together[other]
                count += 1
        together[:] = 0
    return pairs[:count]
