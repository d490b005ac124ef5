"""Measures each word's evidence in a photo's patches: in its two best patches, and in all of them together."""

import numpy as np

from gpu_hcp.core.arrays import Array, best_two, cast, cast_like, library
from gpu_hcp.core.kernels import device_for_stage, load_kernel
from gpu_hcp.core.stages import Stage
from gpu_hcp.tagging.patch_codes import Patches

_SMALLEST = float(np.finfo(np.float32).tiny)


def evidence_of_patches(texts: Array, patches: Array, background: int) -> Array:
    """Return float32 [n, 2, t] for scaled text embeddings [t, d] and patch embeddings [n, C, d].

    Each patch has a softmax that is normalised over the first ``background`` texts. The two rows are the mean
    log-probability in the two best patches, and the log of the probabilities' sum. The large arrays have the type of
    ``patches``, which on a GPU is bfloat16.
    """
    device = str(patches.device)
    if patches.itemsize == 2 and device_for_stage(Stage.PATCH_EVIDENCE, device) != "cpu":
        fused = load_kernel("patch_evidence", "evidence_of_patches", device)
        return _in_logs(*fused(cast_like(texts, patches), patches, background).unbind(1))
    count, patch_count, width = patches.shape
    logits = (cast_like(texts, patches) @ patches.reshape(-1, width).T).reshape(-1, count, patch_count)
    return _evidence_of_logits(logits.swapaxes(0, 1), background)


def evidence_of_codes(texts: Array, decoded: Patches, background: int, compiled: bool) -> Array:
    """Return the same for decoded patch codes. ``compiled`` chooses the numba kernel, which takes NumPy arrays."""
    if not compiled:
        return _evidence_of_logits(decoded.along(texts), background)
    from gpu_hcp_kernels.patch_evidence import cpu

    return _in_logs(*cpu.evidence_of_codes(decoded.vectors_along(texts), decoded.shares, background).swapaxes(0, 1))


def _evidence_of_logits(logits: Array, background: int) -> Array:
    """Reduce ``logits`` [n, t, C], which are overwritten. A cosine is about 1 at most, so no exponential overflows."""
    xp = library(logits)
    probabilities = xp.exp(logits, out=logits)
    totals = probabilities[:, :background].sum(1, dtype=xp.float32)
    probabilities *= 1 / totals[:, None]
    sums = probabilities.sum(2, dtype=xp.float32)
    return _in_logs(*best_two(probabilities), sums)


def _in_logs(best: Array, second: Array, sums: Array) -> Array:
    xp = library(sums)
    best, second, sums = (xp.log(cast(part, "float32").clip(_SMALLEST)) for part in (best, second, sums))
    return xp.stack([(best + second) / 2, sums], 1)
