"""Counts the support of itemsets on bitsets, for Apriori.

``bits`` is uint64 [r, words], a row for each item: bit ``t % 64`` of word ``t // 64`` says whether
transaction ``t`` holds it. ``counter(bits)`` keeps the bits on the device and returns a function. That takes
``sets``, int32 [m, k] row indices into ``bits`` with k >= 2, and returns int64 [m]: the number of transactions that
contain all of a set's items.

Sets may come in any order; the CPU is fastest when neighbours share their first columns. ``candidates``
and ``transactions`` prepare the sets and the bits on the host, for either device.
"""

import numpy as np

WORD_BITS = 64


def pack(present: np.ndarray) -> np.ndarray:
    """Pack bool [transactions, r] into ``bits``, uint64 [r, words]."""
    packed = np.zeros((present.shape[1], -(-len(present) // WORD_BITS) * 8), np.uint8)
    packed[:, : -(-len(present) // 8)] = np.packbits(present.T, axis=1, bitorder="little")
    return packed.view("<u8")
