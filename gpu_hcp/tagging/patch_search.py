"""Looks for one direction in the stored cells of many photos."""

import sys
import threading

import numpy as np

from gpu_hcp.core.arrays import mean_of_best_two
from gpu_hcp.tagging.patch_codes import PatchCodec

MANY_CODES = 16_384
"""From here on, the kernel can save more time than loading numba takes."""
_DECODED_AT_ONCE = 32


def best_patches(
    codes: np.ndarray, coding: PatchCodec, direction: np.ndarray, compiled: bool, as_shares: bool = True
) -> np.ndarray:
    """float32 [n]: the mean of each photo's two best cells. ``direction`` [d] gives logits, or those as log-shares."""
    if compiled:
        from gpu_hcp_kernels.patch_scores import cpu

        return cpu.best_shares(codes, np.array(coding.of(codes).parts), direction, as_shares)
    parts = (coding.decode(codes[at : at + _DECODED_AT_ONCE]) for at in range(0, len(codes), _DECODED_AT_ONCE))
    return np.concatenate([mean_of_best_two(c.along(direction[None]) - as_shares * c.totals)[:, 0] for c in parts])


def load_kernel_early() -> None:
    """It loads on another core, while the caller reads its texts."""
    if "gpu_hcp_kernels.patch_scores.cpu" not in sys.modules:
        coding = PatchCodec(patches=2, width=2, regions=1)
        arguments = np.zeros((1, coding.size), np.uint8), coding, np.zeros(2), True
        threading.Thread(target=best_patches, args=arguments, name="gpu-hcp-load").start()
