"""GIST's crops on a GPU. The Gabor filtering is left to cuFFT, through torch."""

import torch
from torch import Tensor

from gpu_hcp_kernels.gist import CROP
from gpu_hcp_kernels.raw import Program

PROGRAM = Program(__file__, CROP=CROP)


def crops(pixels: Tensor, boxes: Tensor, owner: Tensor) -> Tensor:
    out = pixels.new_empty(len(boxes), 3, CROP, CROP, dtype=torch.float32)
    PROGRAM.launch("crops", (len(boxes), 1), pixels, boxes, owner, out)
    return out
