"""The one choice of where a stage runs: on a card if its toolkit is installed and it has passed its check there."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import DeviceError
from gpu_hcp.core.self_check_results import verdicts_on
from gpu_hcp.core.stages import GPU_DECODING, NUMBA_KERNELS, VITAL, Stage

_AGAIN = "gpu-hcp info --verify checks again, and prints a report"


def has_cupy() -> bool:
    return _is_installed("cupy")


def is_possible(stage: Stage) -> bool:
    """Whether what a card needs for it is installed."""
    if stage in NUMBA_KERNELS.values():
        return _is_installed("numba_cuda")
    return has_cupy() if stage in GPU_DECODING else stage is not Stage.PRESETS


def checked_device(name: str, stages: Sequence[Stage]) -> str:
    """``cpu`` or ``cuda:N``, for work that has these stages. One that fails its check is named.

    That is an error if the card was asked for. Under ``auto``, ``place_of`` then gives the stage to the CPU.
    """
    if (device := resolve_device(name)) == "cpu":
        return device
    for stage, reason in _failures(device, list(filter(is_possible, stages))):
        if name != "auto" and stage is not Stage.GRAPHS:
            raise DeviceError(f"{stage} cannot run on {device}: {reason}. Use --device auto or cpu; {_AGAIN}")
        _name_once(stage, device, reason)
        if stage in VITAL:
            return "cpu"
    return device


def place_of(stage: Stage, device: str) -> str:
    """``device``, or ``cpu`` if the stage cannot be trusted there."""
    if device == "cpu":
        return device
    if not is_possible(stage):
        return "cpu"
    for _, reason in _failures(device, [stage]):
        _name_once(stage, device, reason)
        return "cpu"
    return device


def kernel_device(name: str, stage: Stage) -> str:
    """For a stage of numba's. Without numba-cuda, ``auto`` is the CPU and a named GPU is an error."""
    if name != "auto" and resolve_device(name) != "cpu" and not is_possible(stage):
        raise DeviceError(
            f"the kernels for {name} need numba-cuda: install gpu-hcp[cuda12] or gpu-hcp[cuda13], "
            "to match the driver, or use --device cpu"
        )
    return place_of(stage, checked_device(name, [stage]))


def load_kernel(package: str, function: str, device: str) -> Callable[..., Any]:
    """A function of ``gpu_hcp_kernels``, in the form for ``device``. numba's take arrays, and CuPy's tensors."""
    if device == "cpu" or package not in NUMBA_KERNELS:
        return getattr(import_module(f"gpu_hcp_kernels.{package}.{'cpu' if device == 'cpu' else 'cuda'}"), function)
    mend_numpy()
    kernel = getattr(import_module(f"gpu_hcp_kernels.{package}.cuda"), function)
    return partial(kernel, gpu=int(device.removeprefix("cuda:")))


def mend_numpy() -> None:
    """numba-cuda 0.30 registers a function under a name that NumPy 2.5 has dropped."""
    vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))


def _failures(device: str, stages: Sequence[Stage]) -> Iterator[tuple[Stage, str]]:
    return ((stage, verdict.reason) for stage, verdict in verdicts_on(device, stages) if verdict.reason)


@cache
def _name_once(stage: Stage, device: str, reason: str) -> None:
    what = "the whole model runs on the CPU" if stage in VITAL else "it runs on the CPU"
    what = "kernels are launched one by one" if stage is Stage.GRAPHS else what
    message = "gpu-hcp: %s cannot run on %s, so %s: %s. %s"
    logging.getLogger("gpu_hcp").warning(message, stage, device, what, reason, _AGAIN)


@cache
def _is_installed(package: str) -> bool:
    return package in sys.modules or find_spec(package) is not None
