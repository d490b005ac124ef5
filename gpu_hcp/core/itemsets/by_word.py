"""Mines the frequent blobsets of every word's photos (Tan and Ngo, section 2.1). A blob is a cluster of regions."""

from typing import NamedTuple

import numpy as np

from gpu_hcp.core.itemsets.lattice import Lattice
from gpu_hcp.core.kernels import device_for_stage, load_kernel
from gpu_hcp.core.stages import Stage
from gpu_hcp_kernels.support import pack

MAX_BLOBSETS = 5_000_000


class Blobsets(NamedTuple):
    """The ``m`` frequent sets of blobs, each with the word in whose photos it is frequent."""

    blobs: np.ndarray
    """int32 [m, max_size], ascending in each row. A smaller set repeats its last blob."""
    word: np.ndarray
    positive: np.ndarray
    """[m]: the number of the word's photos that contain the set."""
    overall: np.ndarray
    """[m]: the number of all photos that contain it."""


def mine_words(blobs: np.ndarray, truth: np.ndarray, min_counts: np.ndarray, max_size: int, device: str) -> Blobsets:
    """Return each word's frequent blobsets of up to ``max_size`` blobs.

    ``blobs`` [n, B] and ``truth`` [n, V] are bool. ``min_counts`` [V] is each word's minimum support, above zero.
    """
    words = truth.shape[1]
    bits = np.concatenate([pack(truth), pack(blobs)])
    count = load_kernel("support", "counter", device_for_stage(Stage.SUPPORT_COUNTING, device))(bits)
    advice = "Give each photo fewer blobs, remove copies of photos, or choose fewer words with --vocabulary"
    lattice = Lattice(count, min_counts, MAX_BLOBSETS, advice)
    lattice.start(range(words, len(bits)))
    lattice.grow(max_size)
    columns = np.arange(1 + max(2, max_size))
    sets = np.concatenate([level.sets.take(columns, 1, mode="clip") for level in lattice.levels])
    positive = np.concatenate([level.counts for level in lattice.levels])
    return Blobsets(sets[:, 1 : 1 + max_size] - words, sets[:, 0], positive, count(sets[:, 1:].copy()))
