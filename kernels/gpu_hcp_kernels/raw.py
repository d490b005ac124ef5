"""Launches CUDA C kernels on torch tensors, through CuPy.

torch owns all the memory, and a kernel gets raw addresses and runs on torch's current stream. So nothing is copied or
synchronised, and running out of memory always raises torch's error.
"""

import re
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpu_hcp_kernels.planes import LUMA, SIDE

_POINTERS = {
    "uint8*": torch.uint8,
    "int16*": torch.int16,
    "int*": torch.int32,
    "int64*": torch.int64,
    "uint64*": torch.int64,
    "bfloat16*": torch.bfloat16,
    "float*": torch.float32,
}
_SCALARS = {"int": np.int32, "float": np.float32}


class Declaration(NamedTuple):
    """What a kernel's source declares: its threads per block, and its parameters."""

    threads: int
    kinds: list[str]
    """The C type of each parameter: ``int``, ``float`` or a pointer."""


class Program:
    """The kernels in the ``cuda.cu`` next to a module, and in the ``headers`` there, which come before it.

    ``constants`` are numbers or tables that the source may use.
    """

    def __init__(self, module: str, headers: tuple[str, ...] = (), /, **constants: Any) -> None:
        self._paths = [Path(module).with_name(name) for name in (*headers, "cuda.cu")]
        self._constants = {"SIDE": SIDE, "LUMA": LUMA, **constants}
        self._compiled: dict[str, Any] = {}

    @cached_property
    def source(self) -> str:
        """The complete source: the constants' definitions, ``raw.cuh``, and then the program's own files."""
        files = Path(__file__).with_suffix(".cuh"), *self._paths
        definitions = [_definition(name, np.asarray(value)) for name, value in self._constants.items()]
        return "\n".join([*definitions, *(f'#line 1 "{f.name}"\n{f.read_text("utf-8")}' for f in files)])

    @cached_property
    def kernels(self) -> dict[str, Declaration]:
        """The kernels by name, parsed from each ``KERNEL(threads) name(parameters)`` in the source."""
        return {
            name: Declaration(
                int(self._constants.get(threads, threads)), [p.split()[-2] for p in parameters.split(",")]
            )
            for threads, name, parameters in re.findall(r"\nKERNEL\((\w+)\) (\w+)\(([^)]*)\)", self.source)
        }

    def launch(self, name: str, grid: tuple[int, int], *arguments: Any) -> None:
        """Enqueue a kernel on a ``grid`` of blocks. The first argument must be a tensor, and determines the device."""
        threads, c_types = self.kernels[name]
        device = arguments[0].device
        values = tuple(_value(*pair, device) for pair in zip(arguments, c_types, strict=True))
        if not grid[0]:
            return
        import cupy

        if name not in self._compiled:
            self._compiled[name] = cupy.RawKernel(self.source, name)
        with (
            cupy.cuda.Device(device.index),
            cupy.cuda.Stream.from_external(torch.cuda.current_stream(device)),
        ):
            self._compiled[name](grid, (threads,), values)


def constants_of(package: ModuleType, but: str = "") -> dict[str, Any]:
    """Return the upper-case constants of a kernel's package, except the one named ``but``."""
    return {name: value for name, value in vars(package).items() if name.isupper() and name != but}


def _definition(name: str, value: np.ndarray) -> str:
    """Return C source that defines a scalar as a macro, or an array in constant memory."""
    is_integer = value.dtype.kind == "i"
    numbers = ", ".join(str(number) if is_integer else f"{number:.9e}f" for number in value.flat)
    if not value.ndim:
        return f"#define {name} ({numbers})"
    shape = "".join(f"[{size}]" for size in value.shape)
    return f"__constant__ {'int' if is_integer else 'float'} {name}{shape} = {{{numbers}}};"


def _value(argument: Any, c_type: str, device: torch.device) -> np.generic:
    """Convert an argument to a number or an address. Tensors are checked here, since a kernel cannot do so."""
    if c_type in _SCALARS:
        return _SCALARS[c_type](argument)
    tensor: Tensor = argument
    if tensor.dtype != _POINTERS[c_type] or tensor.device != device or not tensor.is_contiguous():
        raise TypeError(
            f"the kernel takes a contiguous {_POINTERS[c_type]} tensor on {device}, "
            f"not {tensor.dtype} with strides {tensor.stride()} on {tensor.device}"
        )
    return np.uint64(tensor.data_ptr())
