"""The little of CUDA's own interface that the product uses: streams, events, pinned memory and graphs.

Unverified: it has not run on a GPU.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch
from torch import Tensor

_Result = TypeVar("_Result")
no_capture = threading.Lock()
"""Held while a graph is captured, and by other threads while they use a card: nvJPEG's calls could void a capture."""


def urgent_stream(device: str) -> torch.cuda.Stream:
    """Its kernels go before those that wait on other streams."""
    return torch.cuda.Stream(device, priority=-1)


def event_on(stream: torch.cuda.Stream) -> torch.cuda.Event:
    """Waiting for it sleeps. CUDA's default is to spin, which takes a core from the workers."""
    event = torch.cuda.Event(blocking=True)
    event.record(stream)
    return event


def wait_for(stream: torch.cuda.Stream) -> None:
    event_on(stream).synchronize()


@contextmanager
def working_on(stream: torch.cuda.Stream) -> Iterator[None]:
    """The block's work goes to ``stream``, and is done when the block ends."""
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        try:
            yield
        finally:
            wait_for(stream)


def fetched(values: Tensor) -> Tensor:
    """A copy in pinned memory, which is whole once the current stream has come that far."""
    return values.to("cpu", non_blocking=True, copy=True)


@contextmanager
def pinned(values: Tensor, device: str) -> Iterator[None]:
    """Lets a card read memory that torch did not allocate, with no copy on the host. A refusal only costs time."""
    runtime = torch.cuda.cudart()
    if int(runtime.cudaHostRegister(values.data_ptr(), values.nbytes, 0)):
        with suppress(RuntimeError):  # CUDA keeps the error for whichever kernel is launched next.
            torch.ones(1, device=device)
        yield
        return
    try:
        yield
    finally:
        runtime.cudaHostUnregister(values.data_ptr())


def captured(work: Callable[[], _Result], device: str) -> tuple[Callable[[], None], _Result]:
    """What replays ``work`` on the current stream, and the tensors that each replay fills.

    ``torch.cuda.graph`` would leave its stream current after a capture that fails.
    """
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    with no_capture:
        torch.cuda.synchronize(device)
        with working_on(stream):
            work()  # Libraries set themselves up for each stream, which a graph must not hold.
        torch.cuda.empty_cache()
        with torch.cuda.device(device), torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()

    def replay() -> None:
        with torch.cuda.device(device):
            graph.replay()

    return replay, result
