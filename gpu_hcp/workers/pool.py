"""A pool of worker processes that share a block of memory with their owner and run its jobs.

The owner is the process that created the pool, and it needs no extra thread. Idle workers are kept between pools, so
that the next one need not start any.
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

HANG_SECONDS = 120.0
"""A worker that spends this long on one item is killed. Only the owner's waiting counts, so suspension is no hang."""
_POLL_SECONDS = 0.5
_MAX_CRASHES = 3
_RECEIVED_AT_ONCE = 1 << 16
_END_SECONDS = 2.0
_STORE_SETTINGS = "AWS_", "AZURE_", "GOOGLE_", "FSSPEC_", "GPU_HCP_PATIENCE"
_idle: list["WorkerProcess"] = []


class WorkerProcess:
    """The owner's handle on one worker. Sending and receiving never block, so a stuck worker cannot stall it."""

    def __init__(self) -> None:
        self.channel, worker_end = socket.socketpair()
        with worker_end:
            try:
                self.process = start_python(protocol.__name__, stdin=worker_end, stdout=subprocess.PIPE)
            except OSError:
                self.channel.close()
                raise
        self.channel.setblocking(False)
        self.unsent, self._received, self._started_with = bytearray(), bytearray(), _credentials()

    @classmethod
    def acquire(cls, descriptor: int, context_arguments: tuple[int, ...]) -> "WorkerProcess":
        """Return an idle or new worker, after sending it the shared memory and its context. Raises OSError."""
        while True:
            try:
                worker = _idle.pop()
            except IndexError:
                worker = cls()
                break
            if worker.process.poll() is None and worker._started_with == _credentials():
                break
            worker.end()
        with suppress(OSError):  # If it has just died, the next read will show that.
            socket.send_fds(worker.channel, [framed(context_arguments)], [descriptor])
        return worker

    def release(self) -> None:
        """Return a worker that has no jobs left to the idle list."""
        self.send(framed(()))
        _idle.append(self)

    def send(self, message: bytes = b"") -> None:
        """Send as much as the socket takes. The rest stays in ``unsent``."""
        self.unsent += message
        with suppress(OSError):
            del self.unsent[: self.channel.send(self.unsent)]

    def replies(self) -> Iterator[Any]:
        """Yield the replies that have arrived in full. Raises EOFError once the worker has ended."""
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
        """Kill the worker, and return its exit code. ``patiently`` first lets it exit with a code of its own."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_END_SECONDS if patiently else 0)
        self.process.kill()
        self.close_pipes()
        with suppress(subprocess.TimeoutExpired):  # A process that waits for a dead disk cannot even be killed.
            self.process.wait(_END_SECONDS)
        return self.process.returncode or 0

    def close_pipes(self) -> None:
        self.channel.close()
        assert self.process.stdout
        self.process.stdout.close()


def _credentials() -> tuple[int, dict[str, str]]:
    """Return the user id and the stores' settings. A worker is reused only while they match its owner's."""
    return os.geteuid(), {name: os.environ[name] for name in os.environ if name.startswith(_STORE_SETTINGS)}


def start_one() -> None:
    """Start the first worker early, so that it loads while the owner does other work."""
    if not _idle:
        with suppress(OSError):
            _idle.append(WorkerProcess())


@atexit.register
def end_idle() -> None:
    """Kill all idle workers."""
    for worker in _idle:
        worker.process.kill()
    while _idle:
        _idle.pop().end()


def _forget_idle_after_fork() -> None:
    """Drop the idle workers in a forked child, as they belong to its parent."""
    while _idle:
        worker = _idle.pop()
        worker.close_pipes()
        worker.process.poll()  # Popen learns that it is not our child, and so gives no ResourceWarning.


os.register_at_fork(after_in_child=_forget_idle_after_fork)


@dataclass(eq=False)
class Job:
    """A call of ``function(context, *arguments)``. The function is pickled by name, and may be run more than once."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    worker: int | None = None
    losses: dict[int, Loss] = field(default_factory=dict)
    """The items at which a worker died or hung in earlier attempts."""
    crashes: int = 0
    """How many workers died while they had this job, but were not at any item."""
    reply: tuple[Any, Exception | None] | None = None


@dataclass(eq=False)
class _Slot:
    """One place in the pool: its worker, if started, the worker's queue of jobs, and its progress."""

    mark: memoryview
    worker: WorkerProcess | None = None
    jobs: deque[Job] = field(default_factory=deque)
    last_seen: tuple[Job, int] | None = None
    stalled_seconds: float = 0.0


class WorkerPool:
    """Up to ``size`` workers, started as jobs arrive. Use it from one thread at a time.

    ``memory`` is an anonymous file, so the size of ``/dev/shm`` does not limit it, and only the pages that are touched
    take up space. If no worker can be started, the owner runs the jobs itself.
    """

    def __init__(self, size: int, memory_bytes: int = 0) -> None:
        self._start = -(-size * MARK_BYTES // mmap.PAGESIZE) * mmap.PAGESIZE
        self._descriptor, self._can_start_workers, self._owner = None, True, os.getpid()
        try:
            self._descriptor = anonymous_file()
            os.ftruncate(self._descriptor, self._start + memory_bytes)
            shared = mmap.mmap(self._descriptor, 0)
        except OSError as error:
            self._stop_starting_workers(str(error))
            shared = mmap.mmap(-1, self._start + memory_bytes)
        contexts = [WorkerContext(shared, None, number, self._start, self._owner) for number in range(size)]
        self._local_context, self.memory = contexts[0], contexts[0].memory
        self._slots = [_Slot(context.mark) for context in contexts]

    def submit(self, function: Callable[..., Any], *arguments: Any, worker: int | None = None) -> Job:
        """Queue ``function(context, *arguments)``, where ``context`` is the worker's ``WorkerContext``.

        Jobs with the same ``worker`` number go to the same worker, and others to the least busy one.
        """
        self._assign(job := Job(function, arguments, worker))
        return job

    def result(self, job: Job) -> Any:
        """Wait for a job, and return its result or raise its error."""
        last_check = time.monotonic()
        while job.reply is None:
            if not any(job in slot.jobs for slot in self._slots):
                self._local_context.losses = job.losses
                return job.function(self._local_context, *job.arguments)
            self._exchange()
            if time.monotonic() - last_check >= _POLL_SECONDS:
                self._end_hung()
                last_check = time.monotonic()
        value, error = job.reply
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        """Kill the workers that still have jobs, and return the others to the idle list."""
        slots, self._slots = self._slots, []
        for slot in slots if os.getpid() == self._owner else ():
            if slot.worker and slot.jobs:
                slot.worker.end()
            elif slot.worker:
                slot.worker.release()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _assign(self, job: Job) -> None:
        """Send the job to its own slot, or to the shortest queue. With no slot, ``result`` runs it in this process."""
        slots = [slot for slot in self._slots if self._can_start_workers or slot.worker]
        if not slots:
            return
        if job.worker is None:
            slot = min(slots, key=lambda slot: (len(slot.jobs), not slot.worker))
        else:
            slot = slots[job.worker % len(slots)]
        if slot.worker is None:
            assert self._descriptor is not None
            slot.mark[0] = IDLE
            try:
                context_arguments = self._slots.index(slot), self._start, self._owner
                slot.worker = WorkerProcess.acquire(self._descriptor, context_arguments)
            except OSError as error:
                self._stop_starting_workers(str(error))
                return self._assign(job)
        message = framed((job.function, job.arguments, job.losses))
        slot.jobs.append(job)
        slot.worker.send(message)

    def _exchange(self) -> None:
        """Send pending messages and collect replies, waiting up to ``_POLL_SECONDS`` for either to be possible."""
        poll, slots = select.poll(), {}
        for slot in self._slots:
            if slot.worker:
                events = select.POLLIN | select.POLLOUT if slot.worker.unsent else select.POLLIN
                poll.register(slot.worker.channel, events)
                slots[slot.worker.channel.fileno()] = slot, slot.worker
        for descriptor, events in poll.poll(1000 * _POLL_SECONDS):
            slot, worker = slots[descriptor]
            if events & select.POLLOUT:
                worker.send()
            try:
                for reply in worker.replies():
                    slot.jobs.popleft().reply = reply
            except EOFError:
                self._replace(slot, Loss(worker.end(patiently=True)))

    def _end_hung(self) -> None:
        """Replace the workers that have been at the same item for ``HANG_SECONDS``."""
        for slot in self._slots:
            seen = (slot.jobs[0], slot.mark[0]) if slot.jobs and slot.mark[0] != UNWATCHED else None
            is_stalled = seen is not None and seen == slot.last_seen
            slot.stalled_seconds = slot.stalled_seconds + _POLL_SECONDS if is_stalled else 0.0
            slot.last_seen = seen
            if slot.worker and slot.stalled_seconds >= HANG_SECONDS:
                self._replace(slot, Loss(slot.worker.end(), HANG_SECONDS))

    def _replace(self, slot: _Slot, loss: Loss) -> None:
        """Record at which item a worker was lost, and assign its jobs again."""
        jobs, item = list(slot.jobs), slot.mark[0]
        slot.worker, slot.last_seen = None, None
        slot.jobs.clear()
        if jobs and item >= 0:
            jobs[0].losses[item] = loss
        elif jobs:
            jobs[0].crashes += 1
            if jobs[0].crashes >= _MAX_CRASHES:
                self._stop_starting_workers(f"they end with {cause_of_exit(loss.code)}")
        for job in jobs:
            self._assign(job)

    def _stop_starting_workers(self, cause: str) -> None:
        self._can_start_workers = False
        _warn_once(cause)


@cache
def _warn_once(cause: str) -> None:
    logging.getLogger("gpu_hcp").warning("gpu-hcp: workers cannot be started, so reading is slower: %s", cause)
