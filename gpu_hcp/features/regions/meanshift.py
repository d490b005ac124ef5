"""Mean-shift segmentation; ``gpu_hcp_kernels.meanshift`` states the steps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.regions.fused import exact_convolutions, run_fused
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp_kernels.meanshift import (
    BLOCK,
    COLOUR_RADIUS,
    GRID,
    JOIN_RADIUS,
    KEPT,
    MIN_AREA,
    SPATIAL_RADIUS,
    STEPS,
)
from gpu_hcp_kernels.planes import SIDE

PIXELS = GRID * GRID


class Segments(NamedTuple):
    masks: Tensor
    """uint8 [n, GRID, GRID]: the rank by area of each pixel's segment, or KEPT if it was not kept."""
    boxes: Tensor
    """int64 [n, KEPT, 4] on the grid; zeros where a picture has fewer segments."""


def salient_regions(pictures: Pictures) -> tuple[Regions, Tensor]:
    """``1 + KEPT`` regions for each picture in turn: its whole area, then the boxes of its largest segments.

    The bool [n, 1 + KEPT] says which are real; the others are one block in a corner.
    """
    boxes = F.pad(pictures.shared(segment).boxes * BLOCK, (0, 0, 1, 0))
    boxes[:, 0, 2:].fill_(SIDE)
    used = boxes[..., 2] > 0
    boxes[..., 2:].clamp_(min=BLOCK)
    owner = torch.arange(len(boxes) * (1 + KEPT), device=boxes.device) // (1 + KEPT)
    return Regions(boxes.flatten(0, 1), owner), used


def segment(pictures: Pictures) -> Segments:
    colours = pictures.shared(lab_colours)
    if pictures.fused:
        modes = run_fused("meanshift", "modes", colours)
        return Segments(*run_fused("meanshift", "segments", modes))
    return group(seek_modes(colours))


def lab_colours(pictures: Pictures) -> Tensor:
    """float32 [n, 3, GRID, GRID], whole numbers."""
    if pictures.fused:
        return run_fused("meanshift", "colours", pictures.pixels)
    from kornia.color import rgb_to_lab

    blocks = F.avg_pool2d(pictures.pixels.permute(0, 3, 1, 2).float(), BLOCK)
    with exact_convolutions():
        return (rgb_to_lab(blocks / 255) + 0.5).floor().contiguous()


def seek_modes(colours: Tensor) -> Tensor:
    reach = torch.arange(-SPATIAL_RADIUS, SPATIAL_RADIUS + 1, device=colours.device)
    window = torch.cartesian_prod(reach, reach)
    row = GRID + 2 * SPATIAL_RADIUS
    padded = F.pad(colours, (SPATIAL_RADIUS,) * 4, value=1e4).flatten(2).transpose(1, 2)
    picture = torch.arange(len(colours), device=colours.device)[:, None, None]
    axis = torch.arange(GRID, device=colours.device) + SPATIAL_RADIUS
    spot = (axis[:, None] * row + axis).flatten().expand(len(colours), -1)
    colour = colours.flatten(2).transpose(1, 2)
    for _ in range(STEPS):
        gap = padded[picture, spot[..., None] + window[:, 0] * row + window[:, 1]] - colour[:, :, None]
        inside = (gap.square().sum(-1) <= COLOUR_RADIUS**2).float()
        members = inside.sum(-1, keepdim=True).clamp(min=1)
        move = _rounded_mean(inside @ window.float(), members).long()
        spot = spot + move[..., 0] * row + move[..., 1]
        colour = colour + _rounded_mean((gap * inside[..., None]).sum(2), members)
    return colour.transpose(1, 2).reshape(colours.shape)


def group(modes: Tensor) -> Segments:
    """The batch is one graph: pixel ``p`` of picture ``i`` is node ``i * PIXELS + p``."""
    colour = modes.permute(0, 2, 3, 1).reshape(-1, 3).long()
    node = torch.arange(len(colour), device=modes.device)
    grid = node.view(-1, GRID, GRID)
    a = torch.cat([grid[:, :, :-1].flatten(), grid[:, :-1].flatten()])
    b = torch.cat([grid[:, :, 1:].flatten(), grid[:, 1:].flatten()])
    alike = (colour[a] - colour[b]).square().sum(1) <= JOIN_RADIUS**2
    name = _components(node, a, torch.where(alike, b, a))
    a, b, never = torch.cat([a, b]), torch.cat([b, a]), 1 << 60
    while True:
        area = torch.zeros_like(node).index_add_(0, name, torch.ones_like(node))
        small = (area > 0) & (area < MIN_AREA)
        if not small.any():
            return _largest(name.view(-1, PIXELS) % PIXELS, area.view(-1, PIXELS))
        mean = _rounded_mean(torch.zeros_like(colour).index_add_(0, name, colour), area.clamp(min=1)[:, None])
        own, other = name[a], name[b]
        offer = torch.where(own != other, (mean[own] - mean[other]).square().sum(1) * len(node) + other, never)
        choice = torch.full_like(node, never).scatter_reduce_(0, own, offer, "amin") % len(node)
        name = _components(name, node, torch.where(small, choice, node))


def _rounded_mean(sums: Tensor, count: Tensor) -> Tensor:
    return torch.div(2 * sums + count, 2 * count, rounding_mode="floor")


def _components(name: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Names each node after the lowest that ``name`` and the links from ``a`` to ``b`` connect it with."""
    while not torch.equal(name[a], name[b]):
        low, high = torch.minimum(name[a], name[b]), torch.maximum(name[a], name[b])
        name = name.scatter_reduce(0, high, low, "amin")
        for _ in range(PIXELS.bit_length() - 1):
            name = name[name]
    return name


def _largest(name: Tensor, area: Tensor) -> Segments:
    pixel = torch.arange(PIXELS, device=name.device)
    kept = (area * PIXELS - pixel).topk(KEPT).indices
    places = torch.arange(KEPT, device=name.device).expand_as(kept)
    masks = torch.full_like(name, KEPT).scatter_(1, kept, places).gather(1, name)
    spots = torch.stack([pixel % GRID, pixel // GRID], 1).expand(len(name), -1, -1)
    index, blank = masks[..., None].expand_as(spots), name.new_zeros(len(name), KEPT + 1, 2)
    first = blank.scatter_reduce(1, index, spots, "amin", include_self=False)
    last = blank.scatter_reduce(1, index, spots + 1, "amax")
    return Segments(masks.view(-1, GRID, GRID).to(torch.uint8), torch.cat([first, last], 2)[:, :KEPT])
