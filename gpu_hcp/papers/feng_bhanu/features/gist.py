"""Colour GIST: the energy of 20 Gabor filters in 4 x 4 cells of a 32 x 32 crop, in three channels."""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp_kernels.gist import CELLS, CROP, cpu

ORIENTATIONS = (8, 8, 4)
"""The number of filter orientations at each scale, finest first."""


def gist(pictures: Pictures, regions: Regions) -> Tensor:
    """Return the square roots of the filter energies, [r, 960], by channel, filter, cell row and cell column."""
    if not len(regions):  # The Fourier transform of an empty batch raises an error.
        return torch.zeros(0, 3 * sum(ORIENTATIONS) * CELLS**2, device=regions.boxes.device)
    planes = opponent_colours(crops(pictures, regions), pictures.fused).flatten(0, 1)
    values = energies(planes, pictures.fused).reshape(len(regions), -1)
    # torch would wake its own threads for this, and they would then spin on the cores that the kernels need.
    return torch.from_numpy(np.sqrt(values.numpy())) if values.is_cpu else values.sqrt()


def opponent_colours(rgb: Tensor, fused: bool) -> Tensor:
    """Turn crops [r, 3, CROP, CROP] into their intensity, red minus green, and yellow minus blue."""
    if fused and rgb.is_cpu:
        return torch.from_numpy(cpu.opponent_colours(rgb.numpy()))
    red, green, blue = rgb.unbind(1)
    return torch.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], 1)


def energies(planes: Tensor, fused: bool) -> Tensor:
    """Return each filter's mean response magnitude in each cell, [p, 20, CELLS, CELLS], for planes [p, CROP, CROP]."""
    filters = gabor_filters(planes.device)
    if fused and planes.is_cpu:
        return torch.from_numpy(cpu.energies(planes.numpy(), filters.numpy())).view(len(planes), -1, CELLS, CELLS)
    return F.avg_pool2d(torch.fft.ifft2(torch.fft.fft2(planes)[:, None] * filters).abs(), CROP // CELLS)


def crops(pictures: Pictures, regions: Regions) -> Tensor:
    """Return each region resized by area averaging, as float32 [r, 3, CROP, CROP] between 0 and 1."""
    if pictures.fused:
        return run_fused("gist", "crops", pictures.pixels, regions.boxes, regions.owner)
    integral = F.pad(pictures.pixels.cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32), (0, 0, 1, 0, 1, 0))
    corner = regions.boxes[:, :2, None]
    extent = regions.boxes[:, 2:, None] - corner
    cell = torch.arange(CROP, device=integral.device)
    first, last = corner + cell * extent // CROP, corner - (-(cell + 1) * extent // CROP)
    x0, x1, y0, y1 = first[:, 0, None], last[:, 0, None], first[:, 1, :, None], last[:, 1, :, None]
    owner = regions.owner[:, None, None]
    sums = integral[owner, y1, x1] - integral[owner, y1, x0] - integral[owner, y0, x1] + integral[owner, y0, x0]
    return sums.permute(0, 3, 1, 2) / (255 * (x1 - x0) * (y1 - y0))[:, None]


@cache
def gabor_filters(device: torch.device) -> Tensor:
    """Return Oliva and Torralba's transfer functions, [20, CROP, CROP], with frequencies in the order of ``fft2``."""
    frequency = torch.fft.fftfreq(CROP, dtype=torch.float64, device="cpu")
    radius, angle = torch.hypot(frequency[:, None], frequency), torch.atan2(frequency[:, None], frequency)
    filters = []
    for scale, count in enumerate(ORIENTATIONS):
        radial = 3.5 * (radius / (0.3 / 1.85**scale) - 1) ** 2
        for orientation in range(count):
            angular = (angle + math.pi * orientation / count + math.pi) % math.tau - math.pi
            filters.append(torch.exp(-radial - math.tau * (count / 8) ** 2 * angular**2))
    return torch.stack(filters).float().to(device)
