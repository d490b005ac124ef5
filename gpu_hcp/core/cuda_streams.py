"""The parts of CUDA's interface that gpu-hcp uses: streams, events, pinned memory and graphs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

_Result = TypeVar("_Result")
no_capture = threading.Lock()
"""Held while a graph is captured, and by other threads while they use the GPU, as that could void a capture."""


def high_priority_stream(device: str) -> torch.cuda.Stream:
    """Return a high-priority stream, whose kernels run before those queued on other streams."""
    return torch.cuda.Stream(device, priority=-1)


def event_on(stream: torch.cuda.Stream) -> torch.cuda.Event:
    """Record a blocking event. By default, CUDA spins while it waits, which takes a core from the workers."""
    event = torch.cuda.Event(blocking=True)
    event.record(stream)
    return event


def wait_for(stream: torch.cuda.Stream) -> None:
    """Sleep until the work queued on ``stream`` is done."""
    event_on(stream).synchronize()


@contextmanager
def working_on(stream: torch.cuda.Stream) -> Iterator[None]:
    """Queue the block's work on ``stream``, and wait for it when the block ends."""
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        try:
            yield
        finally:
            wait_for(stream)


def sent(values: np.ndarray, device: str) -> Tensor:
    """Start a copy to the GPU through pinned memory. From other memory, it would wait for all work that is queued."""
    return torch.from_numpy(values).pin_memory().to(device, non_blocking=True)


def fetched(values: Tensor) -> Tensor:
    """Start a copy to pinned host memory. It is complete once the current stream has reached this point."""
    return values.to("cpu", non_blocking=True, copy=True)


@contextmanager
def pinned(values: Tensor, device: str) -> Iterator[None]:
    """Pin host memory that torch did not allocate, so the GPU reads it directly. A failure only slows copies."""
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
    """Capture ``work`` as a CUDA graph, and return a function that replays it and the tensors that a replay fills.

    A replay runs on the current stream. ``torch.cuda.graph`` is not used, because it leaves its own stream current
    after a failed capture.
    """
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    with no_capture:
        torch.cuda.synchronize(device)
        with working_on(stream):
            work()  # Warm up: libraries initialise once for each stream, and that must not be captured.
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
