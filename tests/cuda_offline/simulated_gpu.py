"""A pretend card with real values, on which the whole GPU path runs: the feed, the kernels' sources, and graphs.

torch takes the device ``cpu:0`` for the CPU, and the product takes it for a card, as it is not ``cpu``.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cuda_offline.emulator import emulated_kernel, pretend_gpu
from gpu_hcp.core import kernels, self_check_results
from gpu_hcp.core.stages import Stage
from gpu_hcp.features.regions import fused
from gpu_hcp.features.regions.pictures import Pictures

SIMULATED_GPU = "cpu:0"
WAITING = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "_linalg_check_errors", "equal"}


class Stream:
    def __init__(self, device, priority=0):
        self.device = device


class Event:
    def __init__(self, blocking):
        self.stream, self.asked = None, False

    def record(self, stream):
        self.stream = stream

    def query(self):
        """The work before an event is done the second time that anybody asks."""
        done, self.asked = self.asked, True
        return done

    def synchronize(self):
        assert self.stream, "CUDA does not wait for an event that was never recorded"


class Graph(TorchDispatchMode):
    """As CUDA's: a replay repeats the same operations on the same memory, and runs none of the Python between them."""

    capturing = card = None

    def __init__(self):
        super().__init__()
        self.steps = []

    def capture_begin(self, capture_error_mode):
        Graph.capturing = self.__enter__()

    def capture_end(self):
        Graph.capturing = self.__exit__(None, None, None)

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation.overloadpacket.__name__ in WAITING:
            raise RuntimeError("operation not permitted when stream is capturing")
        run = partial(operation, *arguments, **(options or {}))
        self.steps.append((run, result := run()))
        return result

    def replay(self):
        self.card.replays += 1
        with torch.inference_mode():
            for run, kept in self.steps:
                for old, new in zip(tree_leaves(kept), tree_leaves(run()), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def simulated_gpu(raw_kernel=emulated_kernel, device=SIMULATED_GPU):
    """Every device but ``cpu`` is the card. Yields the counts of what it did, and the addresses that are pinned."""
    card = SimpleNamespace(replays=0, launches=[], pinned=set(), ever_pinned=False)

    def kernel(source, name):
        def launch(*how, run=raw_kernel(source, name)):  # noqa: B008
            card.launches.append(name)
            if Graph.capturing:
                Graph.capturing.steps.append((partial(run, *how), None))
            run(*how)

        return launch

    def pin(address, size, flags):
        card.ever_pinned = True
        return card.pinned.add(address) or 0

    def made(pictures, *fields, make=Pictures.__init__, **more):
        card.current = "cpu"
        make(pictures, *fields, **more)

    def placed(device, pixels, place=Pictures.on):
        """A tensor does not tell the two devices apart, so image kernels run where the latest pictures are."""
        pictures, card.current = place(device, pixels), device
        return pictures

    kernels._name_once.cache_clear()
    calls = {
        "Stream": Stream,
        "Event": Event,
        "CUDAGraph": Graph,
        "current_stream": Stream,
        "stream": nullcontext,
        "device": nullcontext,
        "synchronize": lambda device: None,
        "mem_get_info": lambda device: (1 << 36, 1 << 36),
        "max_memory_allocated": lambda device: 1,
        "cudart": lambda: SimpleNamespace(cudaHostRegister=pin, cudaHostUnregister=card.pinned.remove),
    }
    with ExitStack() as stack:
        for patch in (
            pretend_gpu(kernel),
            mock.patch.multiple(Pictures, __init__=made, on=placed),
            mock.patch.object(fused, "_device_of", side_effect=lambda _: card.current),
            mock.patch.object(Graph, "card", card),
            mock.patch.multiple(torch.cuda, **calls),
            mock.patch.multiple(torch.Tensor, is_cpu=False, pin_memory=lambda tensor: tensor.clone()),
            mock.patch.object(kernels, "resolve_device", lambda name: name if name == "cpu" else device),
            mock.patch.dict(
                self_check_results.known, {(device, stage): self_check_results.Verdict() for stage in Stage}
            ),
        ):
            stack.enter_context(patch)
        yield card
