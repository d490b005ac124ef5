"""Calls the compiled (fused) image kernels of ``gpu_hcp_kernels`` on torch tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core.arrays import on_host
from gpu_hcp.core.kernels import device_for_stage, has_cupy, load_kernel
from gpu_hcp.core.stages import IMAGE_KERNELS


def run_fused(package: str, function: str, *arguments: Any) -> Any:
    """Call ``function`` of a kernel package. Arguments and results are tensors, alone or in tuples.

    The CUDA kernel runs if CuPy is installed and the kernel passed its self-check on the tensors' GPU. Otherwise the
    CPU kernel runs on NumPy views of the tensors, or on copies if they are on a GPU.
    """
    arguments = _convert_all(Tensor.contiguous, Tensor, arguments)
    device = _device_of(arguments)
    if has_cupy() and device_for_stage(IMAGE_KERNELS[package], device) != "cpu":
        return load_kernel(package, function, device)(*arguments)
    results = load_kernel(package, function, "cpu")(*_convert_all(on_host, Tensor, arguments))
    return _convert_all(
        lambda values: torch.from_numpy(values).to(_first_tensor(arguments).device), np.ndarray, results
    )


def exact_convolutions() -> Any:
    """Return a context in which cuDNN does not round float32 to TF32, whose ten bits would move edges and keypoints."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def _device_of(value: Any) -> str:
    return str(_first_tensor(value).device)


def _first_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else _first_tensor(value[0])


def _convert_all(convert: Callable[[Any], Any], leaf_type: type, value: Any) -> Any:
    """Apply ``convert`` to every ``leaf_type`` in a value that may consist of nested tuples."""
    if isinstance(value, tuple):
        return tuple(_convert_all(convert, leaf_type, part) for part in value)
    return convert(value) if isinstance(value, leaf_type) else value
