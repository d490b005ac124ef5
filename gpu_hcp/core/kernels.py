"""The one choice between a kernel's CPU and CUDA forms: a GPU has the kernels whose toolkit can be imported."""

from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import DeviceError


class Toolkit(Enum):
    """What must be installed, and the module that must then load."""

    CUPY = "cupy", "cupy"
    """The image kernels, which take tensors on the card."""
    NUMBA = "numba_cuda", "numba.cuda"
    """The kernels that take arrays on the host, and the card's number."""


_NUMBA_PACKAGES = ("bounds", "emd", "sinkhorn", "support")


def has_kernels(toolkit: Toolkit, device: str) -> bool:
    return _loads(toolkit) if device.startswith("cuda") else device == "cpu"


def kernel_device(name: str) -> str:
    """``cpu`` or ``cuda:N``, for numba's kernels. Without them, ``auto`` is the CPU and a named GPU is an error."""
    device = resolve_device(name)
    if has_kernels(Toolkit.NUMBA, device):
        return device
    if name == "auto":
        return "cpu"
    raise DeviceError(
        f"the kernels for {name} need numba-cuda: install gpu-hcp[cuda12] or gpu-hcp[cuda13], "
        "to match the driver, or use --device cpu"
    )


def load_kernel(package: str, function: str, device: str) -> Callable[..., Any]:
    """A function of ``gpu_hcp_kernels``, for a device that ``has_kernels``."""
    form = "cpu" if device == "cpu" else "cuda"
    kernel = getattr(import_module(f"gpu_hcp_kernels.{package}.{form}"), function)
    if form == "cuda" and package in _NUMBA_PACKAGES:
        return partial(kernel, gpu=int(device.removeprefix("cuda:")))
    return kernel


@cache
def _loads(toolkit: Toolkit) -> bool:
    installed, module = toolkit.value
    try:
        return bool(find_spec(installed) and import_module(module))
    except Exception:  # Beside the wrong NumPy or driver, a toolkit fails in many ways.
        return False
