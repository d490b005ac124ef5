"""Principal component analysis of a sample of features."""

import torch
from torch import Tensor

from gpu_hcp_kernels.projection import AXES, cpu


def principal_axes(rows: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return the mean [d] and up to ``count`` leading principal axes [d, count] of ``rows`` [n, d].

    It centres ``rows`` in place, and uses subspace iteration from a seeded random start (Halko, Martinsson and Tropp).
    """
    mean = rows.mean(0)
    rows -= mean
    basis = torch.randn(rows.shape[1], min(count + 32, *rows.shape), generator=generator).to(rows.device)
    for _ in range(3):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    rotation = torch.linalg.svd(rows @ basis, full_matrices=False).Vh
    return mean, (basis @ rotation[:count].T).contiguous()


def project(rows: Tensor, mean: Tensor, axes: Tensor, fused: bool) -> Tensor:
    """Return ``(rows - mean) @ axes``. ``fused`` selects a kernel on the CPU that skips the zeros in ``rows``."""
    if fused and rows.is_cpu and axes.shape[1] == AXES:
        return torch.from_numpy(cpu.project(rows.numpy(), mean.numpy(), axes.numpy()))
    return (rows - mean) @ axes
