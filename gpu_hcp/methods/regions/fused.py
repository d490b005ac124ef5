"""Calls the form of a fused kernel that suits the device of its arguments."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


@cache
def has_kernels(device: str) -> bool:
    """The CPU always has fused kernels, and a GPU has them if CuPy can be imported."""
    if not device.startswith("cuda"):
        return device == "cpu"
    try:
        import cupy  # noqa: F401
    except ImportError:
        return False
    return True


def run_fused(on_cpu: Callable[..., Any], on_gpu: Callable[..., Any], *arguments: Any) -> Any:
    """Tensors in and out, alone or in tuples. The CPU form works on NumPy views of them."""
    arguments = _each(Tensor.contiguous, Tensor, arguments)
    if _is_on_gpu(arguments):
        return on_gpu(*arguments)
    return _each(torch.from_numpy, np.ndarray, on_cpu(*_each(Tensor.numpy, Tensor, arguments)))


def exact_convolutions() -> Any:
    """A context in which cuDNN does not round float32 to TF32, whose ten bits would move edges and points."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def _is_on_gpu(value: Any) -> bool:
    return not value.is_cpu if isinstance(value, Tensor) else _is_on_gpu(value[0])


def _each(convert: Callable[[Any], Any], kind: type, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_each(convert, kind, part) for part in value)
    return convert(value) if isinstance(value, kind) else value
