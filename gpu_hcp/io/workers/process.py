"""One worker as its owner sees it, and the idle ones, which are kept so that the next call need not start any."""

import atexit
import os
import pickle
import socket
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gpu_hcp.core.children import start_python
from gpu_hcp.io.workers import seat
from gpu_hcp.io.workers.seat import LENGTH, framed

_RECEIVED_AT_ONCE = 1 << 16
_END_SECONDS = 2.0
_STORE_SETTINGS = "AWS_", "AZURE_", "GOOGLE_", "FSSPEC_", "GPU_HCP_PATIENCE"
_idle: list["Worker"] = []


class Worker:
    """No call blocks, so a worker that has stopped listening cannot hold up its owner."""

    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            try:
                self.process = start_python(seat.__name__, stdin=theirs, stdout=subprocess.PIPE)
            except OSError:
                self.channel.close()
                raise
        self.channel.setblocking(False)
        self.unsent, self._received, self._started_as = bytearray(), bytearray(), _standing()

    @classmethod
    def hired(cls, descriptor: int, place: tuple[int, ...]) -> "Worker":
        """An idle or a new one, which has been given the crew's memory and its place. Raises OSError."""
        while True:
            try:
                worker = _idle.pop()
            except IndexError:
                worker = cls()
                break
            if worker.process.poll() is None and worker._started_as == _standing():
                break
            worker.end()
        with suppress(OSError):  # If it has just ended, that shows when it is listened to.
            socket.send_fds(worker.channel, [framed(place)], [descriptor])
        return worker

    def release(self) -> None:
        """For one that has no job left."""
        self.send(framed(()))
        _idle.append(self)

    def send(self, message: bytes = b"") -> None:
        """As much as fits; the rest stays ``unsent``."""
        self.unsent += message
        with suppress(OSError):
            del self.unsent[: self.channel.send(self.unsent)]

    def replies(self) -> Iterator[Any]:
        """Those that have come whole. Raises EOFError once the worker has ended."""
        try:
            part = self.channel.recv(_RECEIVED_AT_ONCE)
        except BlockingIOError:
            return
        except OSError:
            part = b""
        if not part:
            raise EOFError
        received = self._received
        received += part
        while len(received) >= LENGTH.size and len(received) >= (end := LENGTH.size + LENGTH.unpack_from(received)[0]):
            reply = pickle.loads(received[LENGTH.size : end])
            del received[:end]
            yield reply

    def end(self, patiently: bool = False) -> int:
        """Returns its exit code. One that is ending by itself is given time, so that the code is its own."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_END_SECONDS * patiently)
        self.process.kill()
        self.disown()
        with suppress(subprocess.TimeoutExpired):  # A process that waits for a dead disk cannot even be killed.
            self.process.wait(_END_SECONDS)
        return self.process.returncode or 0

    def disown(self) -> None:
        self.channel.close()
        assert self.process.stdout
        self.process.stdout.close()


def _standing() -> tuple[int, dict[str, str]]:
    """A worker must have its owner's rights, and its credentials for stores."""
    return os.geteuid(), {name: os.environ[name] for name in os.environ if name.startswith(_STORE_SETTINGS)}


def start_one() -> None:
    """Lets the first worker start while its owner is busy with something else."""
    if not _idle:
        with suppress(OSError):
            _idle.append(Worker())


@atexit.register
def end_idle() -> None:
    for worker in _idle:
        worker.process.kill()
    while _idle:
        _idle.pop().end()


def _leave_to_the_parent() -> None:
    while _idle:
        worker = _idle.pop()
        worker.disown()
        worker.process.poll()  # It finds that this is no child of ours, and so will not warn of it.


os.register_at_fork(after_in_child=_leave_to_the_parent)
