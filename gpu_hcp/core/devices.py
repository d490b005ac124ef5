"""Resolves ``--device`` to the name that the rest of the code uses: ``cpu`` or ``cuda:N``."""

import ctypes
import re
import sys
from functools import cache

from gpu_hcp.core.errors import DeviceError, UsageError
from gpu_hcp.core.system import has_rocm_device


def resolve_device(name: str) -> str:
    """Return ``cpu`` or ``cuda:N``. ``auto`` is the first GPU, if torch finds one. A missing GPU raises DeviceError."""
    if name == "cpu":
        return name
    match = re.fullmatch(r"auto|cuda(?::([0-9]+))?", name)
    if not match:
        raise UsageError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    # torch's builds for AMD's GPUs call them cuda too.
    if name == "auto" and "torch" not in sys.modules and not has_driver() and not has_rocm_device():
        return "cpu"

    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return "cuda:0" if count else "cpu"
    number = int(match[1] or 0)
    if number >= count:
        raise DeviceError(
            f"device {name} is not available: torch sees {count} GPUs. "
            "Check the driver with nvidia-smi, or use --device cpu"
        )
    return f"cuda:{number}"


def device_for_short_job(name: str) -> str:
    """Turn ``auto`` into ``cpu`` unless torch is loaded already, as importing it takes longer than a search."""
    return "cpu" if name == "auto" and "torch" not in sys.modules else name


@cache
def has_driver() -> bool:
    """Return whether NVIDIA's driver is installed, which saves importing torch on a machine with no GPU."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
