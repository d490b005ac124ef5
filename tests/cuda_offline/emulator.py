"""Stands in for CuPy and a GPU, so that the image stages run their CUDA launch code and source on the CPU."""

import ctypes
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gpu_hcp_kernels
from gpu_hcp.core import self_check_results
from gpu_hcp.core.self_check_results import Verdict
from gpu_hcp.core.stages import Stage

PROGRAMS = {
    path.parent.name: import_module(f"gpu_hcp_kernels.{path.parent.name}.cuda").PROGRAM
    for path in sorted(Path(gpu_hcp_kernels.__file__).parent.glob("*/cuda.cu"))
}

# The sanitiser reports on standard error. The fortified longjmp refuses to change stacks.
FLAGS = "-std=c++17 -O1 -shared -fPIC -Wl,-Bsymbolic -U_FORTIFY_SOURCE -fcf-protection=none"
CHECKS = "-fsanitize=bounds,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow"


@cache
def _library(source):
    exports = "".join(f"\nEXPORT({name})" for name in re.findall(r"\nKERNEL\(\w+\) (\w+)", source))
    with tempfile.TemporaryDirectory() as folder:
        shim, library = Path(__file__).with_name("shim.h"), Path(folder, "kernels.so")
        command = ["g++", *FLAGS.split(), CHECKS, "-include", shim, "-o", library, "-x", "c++", "-"]
        subprocess.run(command, input=source + exports, text=True, check=True)
        return ctypes.CDLL(str(library))


def emulated_kernel(source, name):
    run = _library(source)[f"run_{name}"]
    run.restype = ctypes.c_bool

    def launch(grid, block, arguments):
        values = [np.array(argument) for argument in arguments]
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        if not run(*grid, *block, addresses):
            raise RuntimeError(f"the threads of {name} did not all reach the same barrier")

    return launch


@contextmanager
def pretend_gpu(raw_kernel=emulated_kernel):
    """Fused stages take their CUDA form, with ``raw_kernel`` as ``cupy.RawKernel``."""
    streams = SimpleNamespace(from_external=nullcontext)
    cupy = SimpleNamespace(RawKernel=raw_kernel, cuda=SimpleNamespace(Device=nullcontext, Stream=streams))
    with (
        _module("cupy", cupy),
        mock.patch("torch.cuda.current_stream"),
        mock.patch.dict(
            self_check_results.known, {(on, stage): Verdict() for on in ("cuda:0", "meta") for stage in Stage}
        ),
        mock.patch("gpu_hcp.features.regions.fused._device_of", return_value="cuda:0"),
        ExitStack() as stack,
    ):
        for program in PROGRAMS.values():
            stack.enter_context(mock.patch.object(program, "_compiled", {}))
        yield


@contextmanager
def _module(name, stand_in):
    """``mock.patch.dict`` would also forget every module that is first imported meanwhile."""
    original, sys.modules[name] = sys.modules.get(name), stand_in
    try:
        yield
    finally:
        del sys.modules[name]
        if original:
            sys.modules[name] = original


class GuardedMemory(TorchDispatchMode):
    """Fills what ``empty`` returns with rubbish, between guards that no kernel may touch."""

    GUARD, RUBBISH = 4096, 0x7F

    def __init__(self):
        super().__init__()
        self.rooms = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        name = operation.overloadpacket.__name__
        if name not in ("new_empty", "empty_like", "new_zeros") or not result.numel():
            return result
        self.rooms.append(
            torch.full((result.nbytes + 2 * self.GUARD,), self.RUBBISH, dtype=torch.uint8, device=result.device)
        )
        inner = self.rooms[-1][self.GUARD : -self.GUARD].view(result.dtype).view(result.shape)
        return inner.zero_() if name == "new_zeros" else inner

    def intact(self):
        ends = [part for room in self.rooms for part in (room[: self.GUARD], room[-self.GUARD :])]
        return all((part == self.RUBBISH).all() for part in ends)
