"""Calls a fused image kernel on tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core.kernels import load_kernel


def run_fused(package: str, function: str, *arguments: Any) -> Any:
    """Tensors in and out, alone or in tuples. The CPU form works on NumPy views of them."""
    arguments = _each(Tensor.contiguous, Tensor, arguments)
    kernel = load_kernel(package, function, device := _device_of(arguments))
    if device != "cpu":
        return kernel(*arguments)
    return _each(torch.from_numpy, np.ndarray, kernel(*_each(Tensor.numpy, Tensor, arguments)))


def exact_convolutions() -> Any:
    """A context in which cuDNN does not round float32 to TF32, whose ten bits would move edges and points."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def _device_of(value: Any) -> str:
    return str(value.device) if isinstance(value, Tensor) else _device_of(value[0])


def _each(convert: Callable[[Any], Any], kind: type, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_each(convert, kind, part) for part in value)
    return convert(value) if isinstance(value, kind) else value
