"""The 36 colour, texture, position and shape values of a region, which Tan and Ngo cluster into blobs.

Feature maps are computed once for each photo, on the segmentation's grid, and averaged over each region's pixels.
Stored models depend on every step here.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Features, Sample
from gpu_hcp.features.regions.meanshift import lab_colours, segment
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.features.regions.planes import half_grey
from gpu_hcp_kernels.meanshift import BLOCK, GRID, KEPT
from gpu_hcp_kernels.planes import SIDE

GROUPS = {
    "mean colour": (6, 2.0),
    "colour spread": (6, 1.0),
    "texture": (16, 0.5),
    "position": (2, 0.5),
    "shape": (6, 0.3),
}
"""The number of values in each group, and their weight after standardisation, tuned on Corel5k's training photos."""
SAMPLE_PHOTOS = 400
MIN_SPREAD = 0.01
"""A floor on the standard deviation, so that a value that hardly varies in training is not amplified."""

_MAPS = 6 + 2, 6 + 2, 16
"""The numbers of feature maps: colours and coordinates, their squares, and texture energies."""


@dataclass(eq=False)
class Blobs:
    """The extractor of these values. A region's features are ``(describe(...) - mean) * scale``."""

    side: ClassVar[int] = SIDE
    mean: Tensor
    scale: Tensor
    regional: bool

    @classmethod
    def fit(cls, name: str, sample: Sample, regional: bool, device: str, seed: int) -> Self:
        """Fit the standardisation to a sample of photos."""
        weights = torch.tensor([weight for size, weight in GROUPS.values() for _ in range(size)], device=device)
        weights /= weights.norm()
        batches = [describe(pictures, regional) for pictures in sample(SIDE, SAMPLE_PHOTOS)]
        if not batches:
            return cls(torch.zeros_like(weights), weights, regional)
        spread, mean = torch.std_mean(torch.cat([part.values[part.used] for part in batches]), 0, correction=0)
        return cls(mean, weights / spread.clamp(min=MIN_SPREAD), regional)

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        mean, scale = (torch.from_numpy(tree[field]).to(device) for field in ("mean", "scale"))
        return cls(mean, scale, tree["regional"])

    def state(self) -> Tree:
        return {"mean": self.mean.cpu().numpy(), "scale": self.scale.cpu().numpy(), "regional": self.regional}

    def extract(self, pictures: Pictures, marked: Regions | None = None) -> tuple[Features, Tensor]:
        """Return the features of the regions and of the ``marked`` boxes, with norms near 1 like other extractors'."""
        raw = describe(pictures, self.regional)
        boxes = describe_boxes(pictures, marked) if marked else raw.whole[:0]
        return Features((raw.values - self.mean) * self.scale, raw.used), (boxes - self.mean) * self.scale


def describe(pictures: Pictures, regional: bool = True) -> Features:
    """Return the raw values [n, slots, 36] of each whole photo and, if ``regional``, of its largest segments."""
    maps = pictures.shared(_maps).flatten(2)
    size = maps.new_full((len(maps), 1, 2), GRID)
    whole = _values(maps.mean(2)[:, None], size.prod(-1), size, 2 * size.sum(-1))
    if not regional:
        return Features.of_whole(whole[:, 0])
    masks, boxes = pictures.shared(segment)
    members = (masks.flatten(1)[:, None] == torch.arange(KEPT, device=maps.device, dtype=masks.dtype)[:, None]).float()
    area = members.sum(2)
    means = members @ maps.mT / area.clamp(min=1)[..., None]
    perimeter = (members @ _boundary_sides(masks).flatten(1)[..., None])[..., 0]
    parts = _values(means, area.clamp(min=1), (boxes[..., 2:] - boxes[..., :2]).clamp(min=1), perimeter)
    return Features(torch.cat([whole, parts], 1), F.pad(area, (1, 0), value=1) > 0)


def describe_boxes(pictures: Pictures, marked: Regions) -> Tensor:
    """Return the raw values [b, 36] of boxes, which are first widened to whole cells of the grid."""
    left, top = (marked.boxes[:, :2] // BLOCK).unbind(1)
    right, bottom = ((marked.boxes[:, 2:] + BLOCK - 1) // BLOCK).unbind(1)
    integral = F.pad(pictures.shared(_maps).double(), (1, 0, 1, 0)).cumsum_(2).cumsum_(3)
    to_top, to_bottom = (
        integral[marked.owner, :, y, right] - integral[marked.owner, :, y, left] for y in (top, bottom)
    )
    size = torch.stack([right - left, bottom - top], 1).float()
    area = size.prod(1)
    return _values((to_bottom - to_top).float() / area[:, None], area, size, 2 * size.sum(1))


def _values(means: Tensor, area: Tensor, size: Tensor, perimeter: Tensor) -> Tensor:
    """Return the 36 values from the maps' ``means`` [..., 32] and the region's geometry.

    ``area``, the bounding box's ``size`` [..., 2] and ``perimeter`` are measured in grid cells.
    """
    first, squares, energy = means.split(_MAPS, -1)
    # The floor keeps rounding errors from deciding a flat region's spread.
    variance = (squares - first.square()).clamp(min=0) + 1e-5
    inertia = variance[..., 6:].sum(-1) * GRID**2 / area
    shape = [area.sqrt() / GRID, area / size.prod(-1), 4 * area.sqrt() / perimeter.clamp(min=1), inertia.log()]
    texture = (energy + 0.004).log()
    colour, position = first.split([6, 2], -1)
    return torch.cat([colour, variance[..., :6].sqrt(), texture, position, size / GRID, torch.stack(shape, -1)], -1)


def _maps(pictures: Pictures) -> Tensor:
    """Return the feature maps, float32 [n, 32, GRID, GRID].

    Colours and coordinates are centred near 0, which keeps their squares precise.
    """
    lab, grey = pictures.shared(lab_colours), pictures.shared(half_grey)[:, None]
    maps = lab.new_empty(len(lab), sum(_MAPS), GRID, GRID)
    first, squares, energy = maps.split(_MAPS, 1)
    first[:, :3] = _block_sums(pictures.pixels).permute(0, 3, 1, 2) / (255 * BLOCK**2) - 0.5
    first[:, 3:6] = lab / 100
    first[:, 3] -= 0.5
    axis = (torch.arange(GRID, device=lab.device) + 0.5) / GRID - 0.5
    first[:, 6], first[:, 7] = axis, axis[:, None]
    torch.square(first, out=squares)
    for level in energy.split(4, 1):
        _oriented_energy(grey, level)
        grey = _halved(grey)
    return maps


def _block_sums(pixels: Tensor) -> Tensor:
    """Sum each block of pixels, from uint8 [n, SIDE, SIDE, 3] to int16 [n, GRID, GRID, 3]."""
    rows = pixels.unflatten(1, (GRID, BLOCK)).sum(2, dtype=torch.int16)
    first, *others = rows.unflatten(2, (GRID, BLOCK)).unbind(3)
    return sum(others, first)


def _oriented_energy(grey: Tensor, out: Tensor) -> None:
    """Write the absolute differences of ``grey`` [n, 1, s, s] in four directions to ``out`` [n, 4, GRID, GRID].

    The directions are right, down and both diagonals.
    """
    side = grey.shape[-1]
    padded = F.pad(grey, (0, 1, 0, 1), mode="replicate")
    right, below, diagonal = padded[..., :-1, 1:], padded[..., 1:, :-1], padded[..., 1:, 1:]
    for plane, (a, b) in zip(
        out.split(1, 1), [(grey, right), (grey, below), (grey, diagonal), (right, below)], strict=True
    ):
        difference = (a - b).abs_()
        if side > GRID:
            difference = _halved(difference)
        elif side < GRID:
            difference = F.interpolate(difference, size=GRID)
        plane.copy_(difference)


def _halved(planes: Tensor) -> Tensor:
    """Halve the last two axes by averaging 2 x 2 blocks."""
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def _boundary_sides(masks: Tensor) -> Tensor:
    """Count each grid cell's sides that face another segment or the photo's edge, as float32 [n, GRID, GRID]."""
    around = F.pad(masks, (1, 1, 1, 1), value=255)
    sides = around[:, :-2, 1:-1], around[:, 2:, 1:-1], around[:, 1:-1, :-2], around[:, 1:-1, 2:]
    return torch.stack([side != masks for side in sides]).sum(0, dtype=torch.uint8).float()
