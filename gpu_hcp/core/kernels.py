"""Decides where each stage runs, and loads its kernels.

A stage runs on a GPU if its toolkit is installed and it has passed its self-check there.
"""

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
from gpu_hcp.core.stages import FUSED_KERNELS, GPU_DECODING, NUMBA_KERNELS, OPTIMISATIONS, VITAL, Stage

_RECHECK_ADVICE = "gpu-hcp info --verify checks again, and prints a report"


def has_cupy() -> bool:
    return _is_installed("cupy")


def has_gpu_toolkit(stage: Stage) -> bool:
    """Return whether the libraries that the stage needs on a GPU are installed."""
    if stage in NUMBA_KERNELS.values():
        return _is_installed("numba_cuda")
    return has_cupy() if stage in (*GPU_DECODING, *FUSED_KERNELS) else stage is not Stage.PRESETS


def checked_device(name: str, stages: Sequence[Stage]) -> str:
    """Return ``cpu`` or ``cuda:N`` for work that consists of these stages, after checking them on the GPU.

    A failed check raises DeviceError if the GPU was requested by name. Under ``auto`` it logs a warning, and
    ``device_for_stage`` then assigns that stage to the CPU. A failed optimisation is always just a warning.
    """
    if (device := resolve_device(name)) == "cpu":
        return device
    for stage, reason in _failures(device, list(filter(has_gpu_toolkit, stages))):
        if name != "auto" and stage not in OPTIMISATIONS:
            remedy = "Set GPU_HCP_DECODE=cores" if stage in GPU_DECODING else "Use --device auto or cpu"
            raise DeviceError(f"{stage} cannot run on {device}: {reason}. {remedy}; {_RECHECK_ADVICE}")
        _name_once(stage, device, reason)
        if stage in VITAL:
            return "cpu"
    return device


def device_for_stage(stage: Stage, device: str) -> str:
    """Return ``device``, or ``cpu`` if the stage cannot run there or has failed its self-check."""
    if device == "cpu":
        return device
    if not has_gpu_toolkit(stage):
        return "cpu"
    for _, reason in _failures(device, [stage]):
        _name_once(stage, device, reason)
        return "cpu"
    return device


def kernel_device(name: str, stage: Stage) -> str:
    """Return the device for a numba kernel. Without numba-cuda, ``auto`` is the CPU and a named GPU is an error."""
    if name != "auto" and resolve_device(name) != "cpu" and not has_gpu_toolkit(stage):
        raise DeviceError(
            f"the kernels for {name} need numba-cuda: install gpu-hcp[cuda12] or gpu-hcp[cuda13], "
            "to match the driver, or use --device cpu"
        )
    return device_for_stage(stage, checked_device(name, [stage]))


def load_kernel(package: str, function: str, device: str) -> Callable[..., Any]:
    """Return a function of ``gpu_hcp_kernels`` for ``device``. numba kernels take arrays, and CuPy kernels tensors."""
    if device == "cpu" or package not in NUMBA_KERNELS:
        return getattr(import_module(f"gpu_hcp_kernels.{package}.{'cpu' if device == 'cpu' else 'cuda'}"), function)
    patch_numpy_for_numba()
    kernel = getattr(import_module(f"gpu_hcp_kernels.{package}.cuda"), function)
    return partial(kernel, gpu=int(device.removeprefix("cuda:")))


def patch_numpy_for_numba() -> None:
    """Restore ``np.row_stack``, which NumPy 2.5 has dropped and numba-cuda 0.30 still refers to."""
    vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))


def _failures(device: str, stages: Sequence[Stage]) -> Iterator[tuple[Stage, str]]:
    return ((stage, verdict.reason) for stage, verdict in verdicts_on(device, stages) if verdict.reason)


@cache
def _name_once(stage: Stage, device: str, reason: str) -> None:
    """Warn, once in a process, that a stage has failed its self-check."""
    on_cpu = "the whole model runs on the CPU" if stage in VITAL else "it runs on the CPU"
    consequence = OPTIMISATIONS.get(stage, on_cpu)
    message = "gpu-hcp: %s cannot run on %s, so %s: %s. %s"
    logging.getLogger("gpu_hcp").warning(message, stage, device, consequence, reason, _RECHECK_ADVICE)


@cache
def _is_installed(package: str) -> bool:
    return package in sys.modules or find_spec(package) is not None
