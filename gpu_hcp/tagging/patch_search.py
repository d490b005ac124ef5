"""Scores one direction against the stored patch codes of many photos."""

import numpy as np

from gpu_hcp.core.arrays import mean_of_best_two
from gpu_hcp.tagging.patch_codes import PatchCodec

MANY_CODES = 65_536
"""From this many codes on, the compiled kernel can save more time than loading numba takes."""
_DECODED_AT_ONCE = 128


def best_patches(
    codes: np.ndarray, coding: PatchCodec, direction: np.ndarray, compiled: bool, as_log_probabilities: bool = True
) -> np.ndarray:
    """Return the mean score of each photo's two best patches, float32 [n].

    A patch's score is its dot product with ``direction`` [d]. With ``as_log_probabilities``, that product is a logit,
    and is turned into a log-probability. ``compiled`` chooses the numba kernel over NumPy.
    """
    if compiled:
        from gpu_hcp_kernels.patch_scores import cpu

        return cpu.best_patch_scores(codes, np.array(coding.of(codes).parts), direction, as_log_probabilities)
    best, codec, direction = [], coding.of(codes), direction.astype(np.float32)
    for start in range(0, len(codes), _DECODED_AT_ONCE):
        logits, totals = codec.logits(codes[start : start + _DECODED_AT_ONCE], direction)
        best.append(mean_of_best_two(logits - totals if as_log_probabilities else logits))
    return np.concatenate(best)
