"""Threads that can be given up on. Python's own pool would wait at exit for one that hangs."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_JOIN_SECONDS = 2.0


class Workers:
    """Runs jobs in the order given. A job handles its own errors."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopped = False

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        if len(self._threads) < self._count:
            self._start()

    def replace(self, thread: threading.Thread) -> None:
        """Starts another thread in place of one that is stuck."""
        if thread in self._threads and not self._stopped:
            self._start()
            self._threads.remove(thread)

    def close(self) -> None:
        """Drops the jobs that have not started, and waits a little for the others."""
        self._stopped = True
        self._jobs.put(None)
        for thread in list(self._threads):
            thread.join(_JOIN_SECONDS)

    def _start(self) -> None:
        thread = threading.Thread(target=self._work, name="gpu-hcp-read", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._stopped:
            job()
            del job  # Or an idle thread would keep its last batch in memory.
        self._jobs.put(None)  # Wakes the next thread.
