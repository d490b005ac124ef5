"""The greyscale images that the features are computed from."""

import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp_kernels.planes import LUMA


def grey(pictures: Pictures) -> Tensor:
    """Return the photos in greyscale, as float32 [n, 1, SIDE, SIDE] between 0 and 1."""
    red, green, blue = pictures.pixels.unbind(3)
    return (red * LUMA[0] + green * LUMA[1] + blue * LUMA[2])[:, None]


def half_grey(pictures: Pictures) -> Tensor:
    """Return the photos in greyscale at half size, as float32 [n, SIDE / 2, SIDE / 2]."""
    if pictures.fused:
        return run_fused("planes", "half_grey", pictures.pixels)
    return F.avg_pool2d(pictures.shared(grey), 2)[:, 0]
