"""Runs calls whose results are needed later, such as folder listings, in workers once they prove to be slow."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

from gpu_hcp.workers.pool import WorkerPool
from gpu_hcp.workers.worker import UNWATCHED, WorkerContext
from gpu_hcp_kernels.threads import thread_count

IN_PROCESS_SECONDS = 0.1
"""Calls run in this process until they have taken this long, which is about what starting a worker takes."""
MOST_WORKERS = 8
_Result = TypeVar("_Result")


class Prefetcher:
    """Starts calls ahead of need: lazily in this process at first, and later in a worker pool."""

    def __init__(self) -> None:
        self._pool: WorkerPool | None = None
        self._spent = 0.0

    @property
    def at_once(self) -> int:
        """The number of calls that are worth starting ahead."""
        return 2 * min(MOST_WORKERS, thread_count()) if self._spent >= IN_PROCESS_SECONDS else 0

    def start(self, function: Callable[..., _Result], *arguments: Any) -> Callable[[], _Result]:
        """Start a call, and return a function that returns its result or raises its error."""
        if self._spent < IN_PROCESS_SECONDS:
            return partial(self._timed, function, *arguments)
        self._pool = self._pool or WorkerPool(self.at_once // 2)
        return partial(self._pool.result, self._pool.submit(_unwatched, function, *arguments))

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _timed(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        start = time.monotonic()
        try:
            return function(*arguments)
        finally:
            self._spent += time.monotonic() - start


class PrefetchedCalls(Generic[_Result]):
    """Calls ``function(key)``, and prefetches the results for the ``expected`` keys, in their order."""

    def __init__(self, prefetcher: Prefetcher, function: Callable[[str], _Result], expected: Iterable[str]) -> None:
        self._prefetcher, self._function = prefetcher, function
        self._expected = iter(keys := list(expected))
        self._positions = {key: position for position, key in enumerate(keys)}
        self._reached = -1
        self._started: dict[str, Callable[[], _Result]] = {}

    def __call__(self, key: str) -> _Result:
        result = self._started.get(key) or self._prefetcher.start(self._function, key)
        self._reached = max(self._reached, self._positions.get(key, -1))
        self._started = {other: call for other, call in self._started.items() if self._is_ahead(other)}
        for other in islice(filter(self._is_ahead, self._expected), self._prefetcher.at_once - len(self._started)):
            self._started[other] = self._prefetcher.start(self._function, other)
        return result()

    def _is_ahead(self, key: str) -> bool:
        return self._positions[key] > self._reached


def _unwatched(worker: WorkerContext, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Run a call with hang detection turned off, as a listing can take any length of time."""
    worker.mark[0] = UNWATCHED
    return function(*arguments)
