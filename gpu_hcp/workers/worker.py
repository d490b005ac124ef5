"""A worker's own side: its place in a crew, and the loop in which it waits for jobs."""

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
"""It stands before each pickled message."""
IDLE, UNWATCHED = -1, -2
IDLE_SECONDS = 30.0
"""A worker that no crew has wanted for this long ends."""
MARK_BYTES = 64
"""A line of the processor's cache for each seat."""


class Loss(NamedTuple):
    """How a worker ended: by itself with ``code``, or killed after it had hung for ``seconds``."""

    code: int
    seconds: float | None = None


class WorkerContext:
    """What every job gets first. ``memory`` is shared by the whole crew and its owner.

    A job writes to ``mark[0]`` which item it is at, from 0 up. If it dies or hangs there, it is run again with that
    number in ``losses``.
    """

    def __init__(self, shared: mmap.mmap, descriptor: int | None, number: int, start: int, owner: int) -> None:
        view = memoryview(shared)
        self.mark, self.memory = view[number * MARK_BYTES :][:8].cast("q"), view[start:]
        self.losses: dict[int, Loss] = {}
        self.owner = owner
        """The number of the process that the work is for."""
        self._descriptor = descriptor

    @contextmanager
    def alone(self) -> Iterator[None]:
        """A block that one worker of the crew is in at a time. Waiting for it is no hang."""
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
    content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(content)) + content


def main() -> None:
    """Standard input is a socket to the owner, and standard output a pipe that closes when the owner ends."""
    channel, lifeline = socket.socket(fileno=0), os.dup(1)
    os.dup2(2, 1)
    exit_when_closed(lifeline)
    with suppress(EOFError, OSError):
        while True:
            channel.settimeout(IDLE_SECONDS)
            place, (descriptor,) = _receive(channel)
            channel.settimeout(None)
            _work(channel, WorkerContext(mmap.mmap(descriptor, 0), descriptor, *place))
            os.close(descriptor)


def _work(channel: socket.socket, worker: WorkerContext) -> None:
    while job := _receive(channel)[0]:
        function, arguments, worker.losses = job
        try:
            reply: tuple[object, Exception | None] = function(worker, *arguments), None
        except Exception as error:
            reply = None, error
        worker.mark[0] = IDLE
        channel.sendall(framed(reply))


def _receive(channel: socket.socket) -> tuple[tuple, list[int]]:
    start, descriptors, *_ = socket.recv_fds(channel, LENGTH.size, 1)
    (length,) = LENGTH.unpack(start + _exactly(channel, LENGTH.size - len(start)))
    return pickle.loads(_exactly(channel, length)), descriptors


def _exactly(channel: socket.socket, count: int) -> bytearray:
    content = bytearray()
    while len(content) < count:
        if not (part := channel.recv(count - len(content))):
            raise EOFError
        content += part
    return content
