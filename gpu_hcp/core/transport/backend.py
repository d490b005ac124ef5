"""Chooses between a kernel's CPU and CUDA forms."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gpu_hcp.core.devices import has_driver, resolve_device
from gpu_hcp.core.errors import DeviceError


def kernel_device(name: str) -> str:
    """``cpu`` or ``cuda:N``. Without numba-cuda, ``auto`` is the CPU and a named GPU is an error."""
    if name == "auto" and not (has_driver() and find_spec("numba_cuda")):
        return "cpu"
    device = resolve_device(name)
    if device != "cpu" and not find_spec("numba_cuda"):
        raise DeviceError(
            f"the kernels for {name} need numba-cuda: install gpu-hcp[cuda12] or gpu-hcp[cuda13], "
            "to match the driver, or use --device cpu"
        )
    return device


def load_kernel(package: str, function: str, device: str) -> Callable[..., Any]:
    """A function of ``gpu_hcp_kernels``, bound to a device from ``kernel_device``."""
    if device == "cpu":
        return getattr(import_module(f"gpu_hcp_kernels.{package}.cpu"), function)
    kernel = getattr(import_module(f"gpu_hcp_kernels.{package}.cuda"), function)
    return partial(kernel, gpu=int(device.removeprefix("cuda:")))
