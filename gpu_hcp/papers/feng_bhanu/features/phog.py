"""Pyramid histograms of gradient orientations (PHOG) on Canny edges, over 180 degrees and over 360."""

import math

import torch
from torch import Tensor

from gpu_hcp.features.regions.fused import exact_convolutions, run_fused
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.features.regions.planes import grey
from gpu_hcp.papers.feng_bhanu.features.pooling import Points, pyramids
from gpu_hcp_kernels.canny import DIRECTIONS, HIGH, LOW, RADIUS, SIGMA
from gpu_hcp_kernels.planes import SIDE

LEVELS = 4


def phog(pictures: Pictures, regions: Regions) -> Tensor:
    """Return PHOG over 180 degrees, [r, 1700]. Opposite directions are 20 bins apart, so they share one bin."""
    return pyramids(pictures.shared(edges), regions, LEVELS, DIRECTIONS // 2, pictures.fused)


def phog360(pictures: Pictures, regions: Regions) -> Tensor:
    """Return PHOG over 360 degrees, [r, 3400]."""
    return pyramids(pictures.shared(edges), regions, LEVELS, DIRECTIONS, pictures.fused)


def edges(pictures: Pictures) -> Points:
    """Return the Canny edge pixels as points, with the gradient's direction as word and its magnitude as weight."""
    if pictures.fused:
        return Points(*run_fused("canny", "edges", pictures.pixels))
    from kornia.filters import canny, gaussian_blur2d, spatial_gradient

    with exact_convolutions():
        smooth = gaussian_blur2d(pictures.shared(grey), 2 * RADIUS + 1, (SIGMA, SIGMA))
        magnitude, on_edge = canny(smooth, LOW, HIGH, kernel_size=1)
        gx, gy = spatial_gradient(smooth, normalized=False).flatten(3)[:, 0].unbind(1)
    word = (torch.atan2(gy, gx) * (DIRECTIONS / math.tau) + 0.5).floor().short() % DIRECTIONS
    pixel = torch.arange(SIDE * SIDE, device=word.device)
    x, y = (pixel % SIDE).expand_as(word), (pixel // SIDE).expand_as(word)
    return Points(x, y, word, (magnitude * on_edge).flatten(1), pixel.new_full((len(word),), SIDE * SIDE))
