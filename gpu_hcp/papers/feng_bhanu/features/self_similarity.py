"""Shechtman and Irani's self-similarity descriptors, on a grid."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp.features.regions.planes import half_grey
from gpu_hcp.papers.feng_bhanu.features.words import Descriptors
from gpu_hcp_kernels.selfsim import BINS, CORNER, GRID, GROUPS, OFFSETS, PATCH, REACH

NOISE = PATCH * PATCH * (3 / 255) ** 2
"""The difference between two tiles that noise of three grey levels explains."""


def self_similarity(pictures: Pictures) -> Descriptors:
    """30 values between 0 and 1 for each tile; its most similar bin has 1."""
    halves = pictures.shared(half_grey)
    found = run_fused("selfsim", "differences", halves) if pictures.fused else differences(halves)
    least, contrast = found.flatten(1, 2).split(BINS, 2)
    values = (least.amin(2, keepdim=True) - least).div_(contrast.clamp(min=NOISE)).clamp_(min=-20).exp_()
    tile = torch.arange(GRID * GRID, device=halves.device).expand(len(halves), -1)
    x, y = (2 * (CORNER + PATCH * place) + PATCH for place in (tile % GRID, tile // GRID))
    return Descriptors(x, y, values, tile.new_full((len(halves),), GRID * GRID))


def differences(halves: Tensor) -> Tensor:
    """As ``gpu_hcp_kernels.selfsim`` states."""
    span = GRID * PATCH
    moved = F.pad(halves, (REACH,) * 4, mode="reflect").unfold(1, span, 1).unfold(2, span, 1)
    still = moved[:, REACH + CORNER, REACH + CORNER, None]
    dy, dx = torch.as_tensor(OFFSETS + REACH + CORNER, device=halves.device).unbind(1)
    groups = []
    for group, (first, last) in enumerate(pairwise(GROUPS)):
        squares = (moved[:, dy[first:last], dx[first:last]] - still).square()
        tiles = F.avg_pool2d(squares, PATCH, divisor_override=1)
        groups.append(tiles.amin(1) if group < BINS else tiles.amax(1))
    return torch.stack(groups, 3)
