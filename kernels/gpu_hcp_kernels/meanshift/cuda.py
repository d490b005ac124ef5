"""Mean shift on a GPU. Each block iterates its own image to the end, so the host never polls for convergence."""

import torch
from torch import Tensor

from gpu_hcp_kernels import meanshift
from gpu_hcp_kernels.meanshift import GRID, KEPT
from gpu_hcp_kernels.raw import Program, constants_of

PROGRAM = Program(__file__, **constants_of(meanshift))


def colours(pixels: Tensor) -> Tensor:
    out = pixels.new_empty(len(pixels), 3, GRID, GRID, dtype=torch.float32)
    PROGRAM.launch("colours", (len(pixels), GRID), pixels, out)
    return out


def modes(colours: Tensor) -> Tensor:
    out = torch.empty_like(colours)
    PROGRAM.launch("modes", (len(colours), 1), colours, out)
    return out


def segments(modes: Tensor) -> tuple[Tensor, Tensor]:
    sums = modes.new_empty(len(modes), 4, GRID, GRID, dtype=torch.int32)
    masks = modes.new_empty(len(modes), GRID, GRID, dtype=torch.uint8)
    boxes = modes.new_empty(len(modes), KEPT, 4, dtype=torch.int64)
    PROGRAM.launch("segments", (len(modes), 1), modes, sums, masks, boxes)
    return masks, boxes
