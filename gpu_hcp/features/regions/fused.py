"""Calls a fused image kernel on tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core.arrays import on_host
from gpu_hcp.core.kernels import has_cupy, load_kernel, place_of
from gpu_hcp.core.stages import IMAGE_KERNELS


def run_fused(package: str, function: str, *arguments: Any) -> Any:
    """Tensors in and out, alone or in tuples. The CPU form works on NumPy views of them, or on copies from a card."""
    arguments = _each(Tensor.contiguous, Tensor, arguments)
    device = _device_of(arguments)
    if has_cupy() and place_of(IMAGE_KERNELS[package], device) != "cpu":
        return load_kernel(package, function, device)(*arguments)
    found = load_kernel(package, function, "cpu")(*_each(on_host, Tensor, arguments))
    return _each(lambda values: torch.from_numpy(values).to(_first(arguments).device), np.ndarray, found)


def exact_convolutions() -> Any:
    """A context in which cuDNN does not round float32 to TF32, whose ten bits would move edges and points."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def _device_of(value: Any) -> str:
    return str(_first(value).device)


def _first(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else _first(value[0])


def _each(convert: Callable[[Any], Any], kind: type, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_each(convert, kind, part) for part in value)
    return convert(value) if isinstance(value, kind) else value
