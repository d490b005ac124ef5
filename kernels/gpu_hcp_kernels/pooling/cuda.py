"""Spatial pyramids on a GPU. An image's weights must be non-negative and add up to less than 2**32."""

import torch
from torch import Tensor

from gpu_hcp_kernels.pooling import pyramid_size
from gpu_hcp_kernels.raw import Program

PROGRAM = Program(__file__)


def pyramids(points: tuple[Tensor, ...], boxes: Tensor, owner: Tensor, levels: int, words: int) -> Tensor:
    bins = boxes.new_zeros(len(boxes), 4 ** (levels - 1) * words)
    out = boxes.new_empty(len(boxes), pyramid_size(levels, words), dtype=torch.float32)
    row_length = points[0].shape[1]
    PROGRAM.launch("pyramids", (len(boxes), 1), *points, row_length, boxes, owner, levels, words, bins, out)
    return out
