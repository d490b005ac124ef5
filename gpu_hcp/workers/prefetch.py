"""Calls whose results are needed later, such as listings. Workers make them once they have begun to take time."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

from gpu_hcp.workers.pool import WorkerPool
from gpu_hcp.workers.worker import UNWATCHED, WorkerContext
from gpu_hcp_kernels.threads import thread_count

OWN_SECONDS = 0.1
"""What the owner spends on them first: about the time that a worker takes to start."""
MOST_WORKERS = 8
_Result = TypeVar("_Result")


class Prefetcher:
    def __init__(self) -> None:
        self._pool: WorkerPool | None = None
        self._spent = 0.0

    @property
    def at_once(self) -> int:
        """How many are worth starting ahead."""
        return 2 * min(MOST_WORKERS, thread_count()) if self._spent >= OWN_SECONDS else 0

    def start(self, function: Callable[..., _Result], *arguments: Any) -> Callable[[], _Result]:
        """Returns what gives the result, or raises the error."""
        if self._spent < OWN_SECONDS:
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
    """``function(key)``, started early for the keys that are ``expected``, in their order."""

    def __init__(self, prefetcher: Prefetcher, function: Callable[[str], _Result], expected: Iterable[str]) -> None:
        self._prefetcher, self._function = prefetcher, function
        self._expected = iter(keys := list(expected))
        self._places = {key: place for place, key in enumerate(keys)}
        self._reached = -1
        self._started: dict[str, Callable[[], _Result]] = {}

    def __call__(self, key: str) -> _Result:
        result = self._started.get(key) or self._prefetcher.start(self._function, key)
        self._reached = max(self._reached, self._places.get(key, -1))
        self._started = {each: made for each, made in self._started.items() if self._is_to_come(each)}
        for each in islice(filter(self._is_to_come, self._expected), self._prefetcher.at_once - len(self._started)):
            self._started[each] = self._prefetcher.start(self._function, each)
        return result()

    def _is_to_come(self, key: str) -> bool:
        return self._places[key] > self._reached


def _unwatched(worker: WorkerContext, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """A listing takes as long as it takes."""
    worker.mark[0] = UNWATCHED
    return function(*arguments)
