"""Finds, for a batch of photos, each word's best blobset among those whose blobs are all present."""

import numpy as np
import torch
from torch import Tensor

GROUP = 32
BYTES_AT_ONCE = 1 << 24
GPU_BYTES_AT_ONCE = 1 << 28


class Matcher:
    """Matches blobsets in groups of ``GROUP``.

    Each word's sets are sorted by ascending value, so the best match in a group is the one of the highest rank. That
    keeps the work for each set and photo to a few operations on bytes, with no data-dependent shape.
    """

    def __init__(self, blobsets: np.ndarray, word: np.ndarray, values: np.ndarray, words: int, device: str) -> None:
        """Take ``blobsets`` [m, k], which may repeat a blob, with the ``word`` [m] and ``values`` [m] >= 0 of each."""
        order = np.lexsort((values, word))
        sizes = np.bincount(word, minlength=words)
        groups = -(-sizes // GROUP)
        # A word's padding comes first, where its value of 0 cannot hide a real match.
        slots = np.arange(len(word)) + (GROUP * groups - sizes).cumsum()[word[order]]
        members = np.zeros((blobsets.shape[1], groups.sum() * GROUP), np.int32)
        members[:, slots] = blobsets[order].T
        group_values = np.zeros((groups.sum(), 1 + GROUP), np.float32)
        group_values[slots // GROUP, 1 + slots % GROUP] = values[order]
        arrays = members, group_values, np.arange(words).repeat(groups), np.arange(1, 1 + GROUP, dtype=np.uint8)
        self._members, self._values, self._word, self._ranks = (torch.from_numpy(a).to(device) for a in arrays)
        self._words = words

    def best(self, present: Tensor) -> Tensor:
        """Return each word's best value, float32 [n, words], for bool ``present`` [n, blobs]. No match gives 0."""
        max_bytes = BYTES_AT_ONCE if present.is_cpu else GPU_BYTES_AT_ONCE
        step = max(1, max_bytes // max(1, self._members.shape[1]))
        return torch.cat([self._best(part.T.to(torch.uint8).contiguous()).T for part in present.split(step)])

    def _best(self, present: Tensor) -> Tensor:
        """Do the same as ``best`` on transposed arrays, from uint8 [blobs, n] to float32 [words, n]."""
        matched = present.index_select(0, self._members[0])
        for blobs in self._members[1:]:
            matched &= present.index_select(0, blobs)
        best_rank = matched.unflatten(0, (len(self._values), GROUP)).mul_(self._ranks[:, None]).amax(1)
        values = self._values.gather(1, best_rank.long())
        best = values.new_zeros(self._words, present.shape[1])
        return best.scatter_reduce_(0, self._word[:, None].expand_as(values), values, "amax")
