"""Workers that share a block of memory with their owner and do its jobs. It needs no thread.

One worker as its owner sees it, and the idle ones, which are kept so that the next call need not start any.
"""

import atexit
import logging
import mmap
import os
import pickle
import select
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from gpu_hcp.core.subprocesses import cause_of_exit, start_python
from gpu_hcp.core.system import anonymous_file
from gpu_hcp.workers import worker as protocol
from gpu_hcp.workers.worker import IDLE, LENGTH, MARK_BYTES, UNWATCHED, Loss, WorkerContext, framed

_RECEIVED_AT_ONCE = 1 << 16
_END_SECONDS = 2.0
_STORE_SETTINGS = "AWS_", "AZURE_", "GOOGLE_", "FSSPEC_", "GPU_HCP_PATIENCE"
_idle: list["WorkerProcess"] = []


class WorkerProcess:
    """No call blocks, so a worker that has stopped listening cannot hold up its owner."""

    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            try:
                self.process = start_python(protocol.__name__, stdin=theirs, stdout=subprocess.PIPE)
            except OSError:
                self.channel.close()
                raise
        self.channel.setblocking(False)
        self.unsent, self._received, self._started_as = bytearray(), bytearray(), _standing()

    @classmethod
    def hired(cls, descriptor: int, place: tuple[int, ...]) -> "WorkerProcess":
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
            _idle.append(WorkerProcess())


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


HANG_SECONDS = 120.0
"""At one item. Only time that the owner spends waiting counts, so a suspended program takes nothing for a hang."""
_LOOK_SECONDS = 0.5
_MOST_MISHAPS = 3


@dataclass(eq=False)
class Job:
    """``function(seat, *arguments)``. The function is sent by its name, and may be run more than once."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    losses: dict[int, Loss] = field(default_factory=dict)
    mishaps: int = 0
    """Workers that ended with it in hand, though at no item."""
    reply: tuple[Any, Exception | None] | None = None


@dataclass(eq=False)
class _Post:
    mark: memoryview
    worker: WorkerProcess | None = None
    jobs: deque[Job] = field(default_factory=deque)
    last_seen: tuple[Job, int] | None = None
    still_seconds: float = 0.0


class WorkerPool:
    """Up to ``size`` workers, hired as jobs come, for one thread at a time.

    ``memory`` is a file with no name, so the size of ``/dev/shm`` does not limit it, and only the pages that are
    touched take room. Where no worker can be had, the owner does the jobs itself.
    """

    def __init__(self, size: int, memory_bytes: int = 0) -> None:
        self._start = -(-size * MARK_BYTES // mmap.PAGESIZE) * mmap.PAGESIZE
        self._descriptor, self._hiring, self._owner = None, True, os.getpid()
        try:
            self._descriptor = anonymous_file()
            os.ftruncate(self._descriptor, self._start + memory_bytes)
            shared = mmap.mmap(self._descriptor, 0)
        except OSError as error:
            self._stop_hiring(str(error))
            shared = mmap.mmap(-1, self._start + memory_bytes)
        seats = [WorkerContext(shared, None, number, self._start, self._owner) for number in range(size)]
        self._own, self.memory = seats[0], seats[0].memory
        self._posts = [_Post(context.mark) for context in seats]

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Job:
        self._assign(job := Job(function, arguments))
        return job

    def result(self, job: Job) -> Any:
        """Waits for it, and raises what it raised."""
        looked = time.monotonic()
        while job.reply is None:
            if not any(job in post.jobs for post in self._posts):
                self._own.losses = job.losses
                return job.function(self._own, *job.arguments)
            self._exchange()
            if time.monotonic() - looked >= _LOOK_SECONDS:
                self._end_hung()
                looked = time.monotonic()
        value, error = job.reply
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        """Workers that still have jobs are ended."""
        posts, self._posts = self._posts, []
        for post in posts if os.getpid() == self._owner else ():
            if post.worker and post.jobs:
                post.worker.end()
            elif post.worker:
                post.worker.release()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _assign(self, job: Job) -> None:
        posts = [post for post in self._posts if self._hiring or post.worker]
        if not posts:
            return
        post = min(posts, key=lambda post: (len(post.jobs), not post.worker))
        if post.worker is None:
            assert self._descriptor is not None
            post.mark[0] = IDLE
            try:
                post.worker = WorkerProcess.hired(self._descriptor, (self._posts.index(post), self._start, self._owner))
            except OSError as error:
                self._stop_hiring(str(error))
                return self._assign(job)
        message = framed((job.function, job.arguments, job.losses))
        post.jobs.append(job)
        post.worker.send(message)

    def _exchange(self) -> None:
        """Sends what fits, and takes in what has come, waiting a moment for either."""
        poll, posts = select.poll(), {}
        for post in self._posts:
            if post.worker:
                poll.register(post.worker.channel, select.POLLIN | select.POLLOUT * bool(post.worker.unsent))
                posts[post.worker.channel.fileno()] = post, post.worker
        for descriptor, events in poll.poll(1000 * _LOOK_SECONDS):
            post, worker = posts[descriptor]
            if events & select.POLLOUT:
                worker.send()
            try:
                for reply in worker.replies():
                    post.jobs.popleft().reply = reply
            except EOFError:
                self._replace(post, Loss(worker.end(patiently=True)))

    def _end_hung(self) -> None:
        for post in self._posts:
            seen = (post.jobs[0], post.mark[0]) if post.jobs and post.mark[0] != UNWATCHED else None
            post.still_seconds = post.still_seconds + _LOOK_SECONDS if seen and seen == post.last_seen else 0.0
            post.last_seen = seen
            if post.worker and post.still_seconds >= HANG_SECONDS:
                self._replace(post, Loss(post.worker.end(), HANG_SECONDS))

    def _replace(self, post: _Post, loss: Loss) -> None:
        jobs, item = list(post.jobs), post.mark[0]
        post.worker, post.last_seen = None, None
        post.jobs.clear()
        if jobs and item >= 0:
            jobs[0].losses[item] = loss
        elif jobs:
            jobs[0].mishaps += 1
            if jobs[0].mishaps >= _MOST_MISHAPS:
                self._stop_hiring(f"they end with {cause_of_exit(loss.code)}")
        for job in jobs:
            self._assign(job)

    def _stop_hiring(self, cause: str) -> None:
        self._hiring = False
        _warn_once(cause)


@cache
def _warn_once(cause: str) -> None:
    logging.getLogger("gpu_hcp").warning("gpu-hcp: workers cannot be started, so reading is slower: %s", cause)
