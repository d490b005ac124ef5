"""RootSIFT descriptors at Hessian-affine keypoints. ``gpu_hcp_kernels.sift`` describes the algorithm."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.regions.fused import exact_convolutions, run_fused
from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp.features.regions.planes import half_grey
from gpu_hcp.papers.feng_bhanu.features.words import Descriptors
from gpu_hcp_kernels.sift import (
    ADAPTATIONS,
    BLURS,
    BORDER,
    CLIP,
    HALF,
    MAX_ELONGATION,
    MOMENT_WINDOW,
    PATCH,
    POINTS,
    SIGMAS,
    SPACING,
    STEPS,
    THRESHOLD,
)


def sift(pictures: Pictures) -> Descriptors:
    """Return each photo's descriptors, with their keypoints' positions at full size."""
    halves = pictures.shared(half_grey)
    frames, values, used = run_fused("sift", "describe", halves) if pictures.fused else describe(halves)
    return Descriptors(2 * frames[..., 0].long() + 1, 2 * frames[..., 1].long() + 1, values, used)


def describe(halves: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compute ``describe`` of ``gpu_hcp_kernels.sift`` in torch operations, as the reference implementation."""
    from kornia.feature import SIFTDescriptor
    from kornia.filters import gaussian_blur2d

    levels = [halves[:, None]]
    with exact_convolutions():
        for step, taps in zip(STEPS, BLURS, strict=True):
            levels.append(gaussian_blur2d(levels[-1], len(taps), (step, step)))
    space = torch.cat(levels[1:], 1)
    frames, used = _detect(space)
    for _ in range(ADAPTATIONS):
        frames = _adapt(_patches(space, frames), frames)
    descriptor = SIFTDescriptor(PATCH, clipval=CLIP).to(halves.device).requires_grad_(False)
    with exact_convolutions():
        values = descriptor(_patches(space, frames).view(-1, 1, PATCH, PATCH))
    return frames, values.view(len(halves), POINTS, -1), used


def _detect(space: Tensor) -> tuple[Tensor, Tensor]:
    """Return the frames [n, POINTS, 6] of the strongest Hessian peaks in a scale space, and how many are real [n]."""

    def shifted(dy: int, dx: int) -> Tensor:
        return space[..., 1 + dy : HALF - 1 + dy, 1 + dx : HALF - 1 + dx]

    xx, yy = shifted(0, -1) + shifted(0, 1) - 2 * shifted(0, 0), shifted(-1, 0) + shifted(1, 0) - 2 * shifted(0, 0)
    xy = 0.25 * (shifted(-1, -1) + shifted(1, 1) - shifted(-1, 1) - shifted(1, -1))
    response = (xx * yy - xy * xy) * space.new_tensor(SIGMAS)[:, None, None] ** 4
    inner = response[:, 1:-1, 1:-1, 1:-1]
    peaks = torch.where(inner >= F.max_pool3d(response[:, None], 3, stride=1)[:, 0], inner, 0)
    strength, index = peaks.flatten(1).topk(POINTS)
    side, one = HALF - 2 * BORDER, torch.ones_like(index)
    columns = [index % side + BORDER, index // side % side + BORDER, index // side**2 + 1, one, 0 * one, one]
    return torch.stack(columns, 2).float(), (strength > THRESHOLD).sum(1)


def _patches(space: Tensor, frames: Tensor) -> Tensor:
    """Sample each frame's patch, [n, POINTS, PATCH, PATCH]. The levels are stacked and sampled as one tall image."""
    x, y, level, a, c, d = frames[..., None, None].unbind(2)
    spacing = SPACING * space.new_tensor(SIGMAS)[level.long()]
    across = torch.arange(PATCH, device=space.device) - (PATCH - 1) / 2
    column = (x + spacing * a * across).clamp(0, HALF - 1)
    row = (y + spacing * (c * across + d * across[:, None])).clamp(0, HALF - 1) + (level - 1) * HALF
    grid = torch.stack([column.expand_as(row) / (HALF - 1), row / (len(SIGMAS) * HALF - 1)], -1) * 2 - 1
    tall = space.flatten(1, 2)[:, None]
    return F.grid_sample(tall, grid.flatten(1, 2), padding_mode="border", align_corners=True).view(row.shape)


def _adapt(patches: Tensor, frames: Tensor) -> Tensor:
    """Do one step of affine adaptation: shape A with second moments M becomes the Cholesky factor of A inv(M) A^T."""
    padded = F.pad(patches, (1, 1, 1, 1), mode="replicate")
    gx, gy = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    window = patches.new_tensor(MOMENT_WINDOW[:, None] * MOMENT_WINDOW)
    xx, xy, yy = ((product * window).sum((2, 3)) for product in (gx * gx, gx * gy, gy * gy))
    root = (xx * yy - xy * xy).clamp(min=1e-30).sqrt()
    stretch = (yy / root).clamp(min=1e-6).sqrt()
    a, c, d = frames[..., 3:].unbind(2)
    shape = torch.stack([a * stretch, c * stretch - d * xy / root / stretch, d / stretch], 2)
    acceptable = shape.square().sum(2, keepdim=True) <= MAX_ELONGATION + 1 / MAX_ELONGATION
    return torch.cat([frames[..., :3], torch.where(acceptable, shape, frames[..., 3:])], 2)
