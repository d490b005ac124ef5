"""The fused layer norm on a GPU."""

import torch
from torch import Tensor

from gpu_hcp_kernels.layer_norm import MAX_WIDTH
from gpu_hcp_kernels.raw import Program

_ROWS, _ROW_THREADS = 4, 32
PROGRAM = Program(__file__, ROWS=_ROWS, ROW_THREADS=_ROW_THREADS, THREADS=_ROWS * _ROW_THREADS, MAX_WIDTH=MAX_WIDTH)


def norm_and_add(stream: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    normalised = torch.empty_like(stream)
    PROGRAM.launch("norm_and_add", (-(-len(stream) // _ROWS), 1), stream, bias, normalised, *stream.shape, epsilon)
    return normalised
