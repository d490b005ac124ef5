"""Shechtman and Irani's self-similarity descriptors, on a grid."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp.features.regions.planes import half_grey
from gpu_hcp.papers.feng_bhanu.features.words import Descriptors
from gpu_hcp_kernels.selfsim import BINS, CORNER, GRID, GROUPS, LEAST_EXPONENT, NOISE, OFFSETS, PATCH, REACH, cpu


def self_similarity(pictures: Pictures) -> Descriptors:
    """Return a descriptor of 30 values between 0 and 1 for each tile. Its most similar bin has the value 1."""
    halves = pictures.shared(half_grey)
    surfaces = run_fused("selfsim", "differences", halves) if pictures.fused else differences(halves)
    values = similarities(surfaces, pictures.fused)
    tile = torch.arange(GRID * GRID, device=halves.device)
    x, y = ((2 * (CORNER + PATCH * index) + PATCH).expand(len(halves), -1) for index in (tile % GRID, tile // GRID))
    return Descriptors(x, y, values, tile.new_full((len(halves),), GRID * GRID))


def similarities(surfaces: Tensor, fused: bool) -> Tensor:
    """Turn correlation surfaces into descriptors, as ``gpu_hcp_kernels.selfsim`` describes."""
    if fused and surfaces.is_cpu:
        return torch.from_numpy(cpu.similarities(surfaces.numpy()))
    minima, contrast = surfaces.flatten(1, 2).split(BINS, 2)
    return (minima.amin(2, keepdim=True) - minima).div_(contrast.clamp(min=NOISE)).clamp_(min=LEAST_EXPONENT).exp_()


def differences(halves: Tensor) -> Tensor:
    """Compute ``differences`` of ``gpu_hcp_kernels.selfsim`` in torch operations, as the reference implementation."""
    span = GRID * PATCH
    shifted = F.pad(halves, (REACH,) * 4, mode="reflect").unfold(1, span, 1).unfold(2, span, 1)
    unshifted = shifted[:, REACH + CORNER, REACH + CORNER, None]
    dy, dx = torch.as_tensor(OFFSETS + REACH + CORNER, device=halves.device).unbind(1)
    groups = []
    for group, (first, last) in enumerate(pairwise(GROUPS)):
        squares = (shifted[:, dy[first:last], dx[first:last]] - unshifted).square()
        tiles = F.avg_pool2d(squares, PATCH, divisor_override=1)
        groups.append(tiles.amin(1) if group < BINS else tiles.amax(1))
    return torch.stack(groups, 3)
