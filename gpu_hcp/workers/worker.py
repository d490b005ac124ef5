"""The code that runs in a worker process: the context that jobs receive, and the loop that waits for them."""

import fcntl
import mmap
import os
import pickle
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from gpu_hcp.core.system import exit_when_closed

LENGTH = struct.Struct("<Q")
"""The length prefix of each pickled message."""
IDLE, UNWATCHED = -1, -2
"""Values of a worker's mark: it is at no item, or it is doing something that must not be taken for a hang."""
IDLE_SECONDS = 30.0
"""A worker exits if no pool has used it for this long."""
MARK_BYTES = 64
"""Each worker's mark has a CPU cache line to itself."""


class Loss(NamedTuple):
    """How a worker was lost: it exited with ``code``, or was killed after it had hung for ``seconds``."""

    code: int
    seconds: float | None = None


class WorkerContext:
    """The first argument of every job. ``memory`` is shared by all workers of the pool and its owner.

    A job writes the number of its current item, from 0 up, to ``mark[0]``. If the worker dies or hangs there, the job
    is run again with that number in ``losses``.
    """

    def __init__(self, shared: mmap.mmap, descriptor: int | None, number: int, start: int, owner: int) -> None:
        view = memoryview(shared)
        self.mark, self.memory = view[number * MARK_BYTES :][:8].cast("q"), view[start:]
        self.losses: dict[int, Loss] = {}
        self.owner = owner
        """The process id of the pool's owner."""
        self._descriptor = descriptor

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold a lock that only one worker of the pool can have at a time. Waiting for it is not taken for a hang."""
        if self._descriptor is None:
            yield
            return
        item, self.mark[0] = self.mark[0], UNWATCHED
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        self.mark[0] = item
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


def framed(message: object) -> bytes:
    """Pickle a message, and prefix its length."""
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(content)) + content


def main() -> None:
    """Serve one pool after another.

    Standard input is a socket to the owner, and standard output is a pipe that closes when the owner ends.
    """
    channel, lifeline = socket.socket(fileno=0), os.dup(1)
    os.dup2(2, 1)
    exit_when_closed(lifeline)
    with suppress(EOFError, OSError):
        while True:
            channel.settimeout(IDLE_SECONDS)
            context_arguments, (descriptor,) = _receive(channel)
            channel.settimeout(None)
            _work(channel, WorkerContext(mmap.mmap(descriptor, 0), descriptor, *context_arguments))
            os.close(descriptor)


def _work(channel: socket.socket, worker: WorkerContext) -> None:
    """Run jobs and send their replies, until an empty message releases the worker."""
    while job := _receive(channel)[0]:
        function, arguments, worker.losses = job
        try:
            reply: tuple[object, Exception | None] = function(worker, *arguments), None
        except Exception as error:
            reply = None, error
        worker.mark[0] = IDLE
        channel.sendall(framed(reply))


def _receive(channel: socket.socket) -> tuple[tuple, list[int]]:
    """Return the next message, and the file descriptors that came with it."""
    start, descriptors, *_ = socket.recv_fds(channel, LENGTH.size, 1)
    (length,) = LENGTH.unpack(start + _receive_exactly(channel, LENGTH.size - len(start)))
    return pickle.loads(_receive_exactly(channel, length)), descriptors


def _receive_exactly(channel: socket.socket, count: int) -> bytearray:
    content = bytearray()
    while len(content) < count:
        if not (part := channel.recv(count - len(content))):
            raise EOFError
        content += part
    return content
