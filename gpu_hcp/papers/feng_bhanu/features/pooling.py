"""Pools a photo's points into a spatial pyramid for each region. ``gpu_hcp_kernels.pooling`` describes the layout."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.pictures import Regions

POINTS_AT_ONCE = 1 << 24


class Points(NamedTuple):
    """Weighted visual words at pixel positions, each field [n, p]. Only a photo's first ``used`` [n] points count."""

    x: Tensor
    y: Tensor
    word: Tensor
    weight: Tensor
    used: Tensor


def pyramids(points: Points, regions: Regions, levels: int, words: int, fused: bool) -> Tensor:
    """Return a pyramid of histograms for each region, as float32 [r, pyramid_size(levels, words)]."""
    if fused:
        dtypes = torch.uint8, torch.uint8, torch.int16, torch.float32, torch.int64
        packed = tuple(part.to(dtype) for part, dtype in zip(points, dtypes, strict=True))
        return run_fused("pooling", "pyramids", packed, regions.boxes, regions.owner, levels, words)
    step, grid = max(1, POINTS_AT_ONCE // points.x.shape[1]), 2 ** (levels - 1)
    parts = zip(regions.boxes.split(step), regions.owner.split(step), strict=True)
    finest = torch.cat([_histograms(points, boxes, owner, grid, words) for boxes, owner in parts])
    finest = finest / finest.sum(1, keepdim=True).clamp(min=1e-12)
    cells = [2**level for level in range(levels)]
    sums = [finest.view(-1, n, grid // n, n, grid // n, words).sum((2, 4)).flatten(1) for n in cells]
    return torch.cat(sums, 1).sqrt()


def _histograms(points: Points, boxes: Tensor, owner: Tensor, grid: int, words: int) -> Tensor:
    """Return each box's weighted word counts on a ``grid`` x ``grid`` layout, [r, grid * grid * words]."""
    left, top, right, bottom = boxes[..., None].unbind(1)
    column = (points.x[owner] - left) * grid // (right - left)
    row = (points.y[owner] - top) * grid // (bottom - top)
    used = torch.arange(column.shape[1], device=boxes.device) < points.used[owner, None]
    inside = used & (column >= 0) & (column < grid) & (row >= 0) & (row < grid)
    bins = torch.where(inside, (row * grid + column) * words + points.word[owner] % words, 0)
    empty = torch.zeros(len(boxes), grid * grid * words, device=boxes.device)
    return empty.scatter_add_(1, bins, torch.where(inside, points.weight[owner], 0))
