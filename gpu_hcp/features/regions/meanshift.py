"""Mean-shift segmentation, with its reference implementation in torch operations.

``gpu_hcp_kernels.meanshift`` describes the algorithm.
"""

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
    """The ``KEPT`` largest segments of each photo."""

    masks: Tensor
    """uint8 [n, GRID, GRID]: the rank by area of each pixel's segment, or KEPT if it was not kept."""
    boxes: Tensor
    """int64 [n, KEPT, 4]: bounding boxes in grid coordinates, or zeros where a photo has fewer segments."""


def salient_regions(pictures: Pictures) -> tuple[Regions, Tensor]:
    """Return ``1 + KEPT`` regions for each photo: the whole photo, then the boxes of its largest segments.

    The second result, bool [n, 1 + KEPT], marks the real regions. The others are placeholders of one block in a corner.
    """
    boxes = F.pad(pictures.shared(segment).boxes * BLOCK, (0, 0, 1, 0))
    boxes[:, 0, 2:].fill_(SIDE)
    used = boxes[..., 2] > 0
    boxes[..., 2:].clamp_(min=BLOCK)
    owner = torch.arange(len(boxes) * (1 + KEPT), device=boxes.device) // (1 + KEPT)
    return Regions(boxes.flatten(0, 1), owner), used


def segment(pictures: Pictures) -> Segments:
    """Segment each photo by mean shift."""
    colours = pictures.shared(lab_colours)
    if pictures.fused:
        modes = run_fused("meanshift", "modes", colours)
        return Segments(*run_fused("meanshift", "segments", modes))
    return group(seek_modes(colours))


def lab_colours(pictures: Pictures) -> Tensor:
    """Return the CIELAB colour of each block of pixels, rounded to whole numbers, as float32 [n, 3, GRID, GRID]."""
    if pictures.fused:
        return run_fused("meanshift", "colours", pictures.pixels)
    from kornia.color import rgb_to_lab

    blocks = F.avg_pool2d(pictures.pixels.permute(0, 3, 1, 2).float(), BLOCK)
    with exact_convolutions():
        return (rgb_to_lab(blocks / 255) + 0.5).floor().contiguous()


def seek_modes(colours: Tensor) -> Tensor:
    """Return the colour of the mode that each pixel converges to. Both arrays are [n, 3, GRID, GRID]."""
    offsets = torch.arange(-SPATIAL_RADIUS, SPATIAL_RADIUS + 1, device=colours.device)
    window = torch.cartesian_prod(offsets, offsets)
    row_length = GRID + 2 * SPATIAL_RADIUS
    padded = F.pad(colours, (SPATIAL_RADIUS,) * 4, value=1e4).flatten(2).transpose(1, 2)
    picture = torch.arange(len(colours), device=colours.device)[:, None, None]
    axis = torch.arange(GRID, device=colours.device) + SPATIAL_RADIUS
    position = (axis[:, None] * row_length + axis).flatten().expand(len(colours), -1)
    colour = colours.flatten(2).transpose(1, 2)
    for _ in range(STEPS):
        difference = (
            padded[picture, position[..., None] + window[:, 0] * row_length + window[:, 1]] - colour[:, :, None]
        )
        inside = (difference.square().sum(-1) <= COLOUR_RADIUS**2).float()
        members = inside.sum(-1, keepdim=True).clamp(min=1)
        move = _rounded_mean(inside @ window.float(), members).long()
        position = position + move[..., 0] * row_length + move[..., 1]
        colour = colour + _rounded_mean((difference * inside[..., None]).sum(2), members)
    return colour.transpose(1, 2).reshape(colours.shape)


def group(modes: Tensor) -> Segments:
    """Group pixels with similar ``modes`` [n, 3, GRID, GRID] into segments, and merge away the small ones.

    The whole batch is one graph, in which pixel ``p`` of photo ``i`` is node ``i * PIXELS + p``.
    """
    colour = modes.permute(0, 2, 3, 1).reshape(-1, 3).long()
    node = torch.arange(len(colour), device=modes.device)
    grid = node.view(-1, GRID, GRID)
    a = torch.cat([grid[:, :, :-1].flatten(), grid[:, :-1].flatten()])
    b = torch.cat([grid[:, :, 1:].flatten(), grid[:, 1:].flatten()])
    similar = (colour[a] - colour[b]).square().sum(1) <= JOIN_RADIUS**2
    label = _components(node, a, torch.where(similar, b, a))
    a, b, no_choice = torch.cat([a, b]), torch.cat([b, a]), 1 << 60
    while True:
        area = torch.zeros_like(node).index_add_(0, label, torch.ones_like(node))
        small = (area > 0) & (area < MIN_AREA)
        if not small.any():
            return _largest(label.view(-1, PIXELS) % PIXELS, area.view(-1, PIXELS))
        mean = _rounded_mean(torch.zeros_like(colour).index_add_(0, label, colour), area.clamp(min=1)[:, None])
        label_a, label_b = label[a], label[b]
        merge_key = torch.where(
            label_a != label_b, (mean[label_a] - mean[label_b]).square().sum(1) * len(node) + label_b, no_choice
        )
        choice = torch.full_like(node, no_choice).scatter_reduce_(0, label_a, merge_key, "amin") % len(node)
        label = _components(label, node, torch.where(small, choice, node))


def _rounded_mean(sums: Tensor, count: Tensor) -> Tensor:
    return torch.div(2 * sums + count, 2 * count, rounding_mode="floor")


def _components(label: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Label each node with the lowest node that ``label`` and the edges from ``a`` to ``b`` connect it to."""
    while not torch.equal(label[a], label[b]):
        low, high = torch.minimum(label[a], label[b]), torch.maximum(label[a], label[b])
        label = label.scatter_reduce(0, high, low, "amin")
        for _ in range(PIXELS.bit_length() - 1):
            label = label[label]
    return label


def _largest(label: Tensor, area: Tensor) -> Segments:
    """Keep the largest segments, given each pixel's ``label`` and each label's ``area``, both [n, PIXELS]."""
    pixel = torch.arange(PIXELS, device=label.device)
    kept = (area * PIXELS - pixel).topk(KEPT).indices
    ranks = torch.arange(KEPT, device=label.device).expand_as(kept)
    masks = torch.full_like(label, KEPT).scatter_(1, kept, ranks).gather(1, label)
    coordinates = torch.stack([pixel % GRID, pixel // GRID], 1).expand(len(label), -1, -1)
    index, blank = masks[..., None].expand_as(coordinates), label.new_zeros(len(label), KEPT + 1, 2)
    first = blank.scatter_reduce(1, index, coordinates, "amin", include_self=False)
    last = blank.scatter_reduce(1, index, coordinates + 1, "amax")
    return Segments(masks.view(-1, GRID, GRID).to(torch.uint8), torch.cat([first, last], 2)[:, :KEPT])
