"""Patch evidence on a GPU. The logits are read twice, and all that follows them is in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp_kernels.raw import Program

_THREADS = 128
PROGRAM = Program(__file__, THREADS=_THREADS)


def evidence_of_patches(texts: Tensor, patches: Tensor, background: int) -> Tensor:
    logits = F.linear(patches, F.pad(texts, (0, 0, 0, -len(texts) % 8)))  # Rows are loaded eight values at a time.
    count, patch_count, words = logits.shape
    scales = logits.new_empty(rows := count * patch_count, dtype=torch.float32)
    evidence = logits.new_empty(count, 3, words, dtype=torch.float32)
    PROGRAM.launch("softmax_scales", (-(-rows // _THREADS), 1), logits, scales, rows, words, background)
    PROGRAM.launch("reduce_patches", (count, -(-words // _THREADS)), logits, scales, evidence, patch_count, words)
    return evidence[..., : len(texts)]
