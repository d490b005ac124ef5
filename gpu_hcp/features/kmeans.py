"""k-means clustering, which builds the codebooks of visual words, blobs and prototypes."""

import torch
from torch import Tensor

from gpu_hcp_kernels.quantise import cpu

DISTANCES_AT_ONCE = 1 << 26


def nearest_centres(points: Tensor, centres: Tensor, fused: bool, wanted: Tensor | None = None) -> Tensor:
    """Return the index, int64 [n], of the nearest of ``centres`` [k, d] to each of the float32 ``points`` [n, d].

    ``fused`` selects the compiled kernel on the CPU. A GPU always uses a plain matrix product. If the bool
    ``wanted`` [n] is given, the points that it does not mark may be given any centre.
    """
    if fused and points.is_cpu:
        mask = None if wanted is None else wanted.numpy()
        return torch.from_numpy(cpu.nearest_centres(points.numpy(), centres.numpy(), mask))
    offset = -0.5 * centres.square().sum(1)
    blocks = points.split(DISTANCES_AT_ONCE // len(centres))
    return torch.cat([torch.addmm(offset, block, centres.T).argmax(1) for block in blocks])


def kmeans(points: Tensor, count: int, seed: int, rounds: int = 12) -> Tensor:
    """Return ``count`` centres [count, d] of ``points`` [n, d], by Lloyd's algorithm from randomly chosen points.

    A centre that loses all its points restarts at a random point. With fewer distinct points than centres some centres
    repeat, which is harmless: the first of the equal centres takes the points.
    """
    if not len(points):
        return points.new_zeros(count, points.shape[1])
    generator = torch.Generator().manual_seed(seed)
    # All random indices are drawn on the CPU and copied once. They are then the same on every device, and no round
    # waits for the host.
    first = torch.arange(count) % len(points)
    drawn = [torch.randperm(len(points), generator=generator)[first] for _ in range(1 + rounds)]
    start, *restarts = torch.stack(drawn).to(points.device)
    centres = points[start]
    for restart in restarts:
        nearest = nearest_centres(points, centres, fused=True)
        members = nearest.new_zeros(count).index_add_(0, nearest, torch.ones_like(nearest))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = torch.where(members > 0, sums / members.clamp(min=1), points[restart])
    return centres
