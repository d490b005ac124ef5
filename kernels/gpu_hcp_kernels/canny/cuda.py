"""Canny edges on a GPU. Hysteresis iterates on bit planes in shared memory until they stop changing."""

import math

import torch
from torch import Tensor

from gpu_hcp_kernels import canny
from gpu_hcp_kernels.planes import SIDE, gaussian_taps
from gpu_hcp_kernels.raw import Program, constants_of

_TILE = 32
PROGRAM = Program(
    __file__,
    **constants_of(canny),
    TILE=_TILE,
    TAPS=gaussian_taps(canny.SIGMA, canny.RADIUS),
    SLOPE=math.tan(math.pi / 8),
)


def edges(pixels: Tensor) -> tuple[Tensor, ...]:
    """Return the edge points' ``x``, ``y``, ``word`` and ``weight`` [n, SIDE * SIDE], and their ``count`` [n]."""

    def plane(dtype: torch.dtype) -> Tensor:
        return pixels.new_empty(len(pixels), SIDE * SIDE, dtype=dtype)

    flags = pixels.new_empty(len(pixels), 2, SIDE, SIDE // _TILE, dtype=torch.int32)
    direction, strength = plane(torch.uint8), plane(torch.float32)
    PROGRAM.launch("ridges", (len(pixels), (SIDE // _TILE) ** 2), pixels, flags, direction, strength)
    count = pixels.new_empty(len(pixels), dtype=torch.int64)
    points = plane(torch.uint8), plane(torch.uint8), plane(torch.int16), plane(torch.float32), count
    PROGRAM.launch("follow", (len(pixels), 1), flags.view(torch.int64), direction, strength, *points)
    return points
