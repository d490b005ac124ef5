"""Finds, for a batch of pictures, each word's best blobset whose blobs are all present."""

import numpy as np
import torch
from torch import Tensor

GROUP = 32
BYTES_AT_ONCE = 1 << 24
GPU_BYTES_AT_ONCE = 1 << 28


class Matcher:
    """A word's sets lie in groups, by rising value, so a group's best match is the one in its highest place.

    That keeps the work for each set and picture to a few operations on bytes, with no data-dependent shape.
    """

    def __init__(self, blobsets: np.ndarray, word: np.ndarray, values: np.ndarray, words: int, device: str) -> None:
        """``blobsets`` [m, k] may repeat a blob; ``word`` and ``values`` >= 0 are [m]."""
        order = np.lexsort((values, word))
        sizes = np.bincount(word, minlength=words)
        groups = -(-sizes // GROUP)
        # A word's padding comes first, where its value of 0 cannot hide a real match.
        slots = np.arange(len(word)) + (GROUP * groups - sizes).cumsum()[word[order]]
        members = np.zeros((blobsets.shape[1], groups.sum() * GROUP), np.int32)
        members[:, slots] = blobsets[order].T
        worth = np.zeros((groups.sum(), 1 + GROUP), np.float32)
        worth[slots // GROUP, 1 + slots % GROUP] = values[order]
        arrays = members, worth, np.arange(words).repeat(groups), np.arange(1, 1 + GROUP, dtype=np.uint8)
        self._members, self._worth, self._word, self._places = (torch.from_numpy(a).to(device) for a in arrays)
        self._words = words

    def best(self, present: Tensor) -> Tensor:
        """bool [n, blobs] -> float32 [n, words], 0 where nothing matches."""
        room = BYTES_AT_ONCE if present.is_cpu else GPU_BYTES_AT_ONCE
        step = max(1, room // max(1, self._members.shape[1]))
        return torch.cat([self._best(part.T.to(torch.uint8).contiguous()).T for part in present.split(step)])

    def _best(self, present: Tensor) -> Tensor:
        matched = present.index_select(0, self._members[0])
        for blobs in self._members[1:]:
            matched &= present.index_select(0, blobs)
        place = matched.unflatten(0, (len(self._worth), GROUP)).mul_(self._places[:, None]).amax(1)
        values = self._worth.gather(1, place.long())
        best = values.new_zeros(self._words, present.shape[1])
        return best.scatter_reduce_(0, self._word[:, None].expand_as(values), values, "amax")
