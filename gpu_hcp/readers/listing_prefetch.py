"""Lists containers in worker processes, ahead of the walk that needs their contents."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from gpu_hcp.core.store import Stamp
from gpu_hcp.core.urls import is_in_memory
from gpu_hcp.readers.container_listings import Contents, Listings, list_in_worker, needs_worker
from gpu_hcp.workers import WorkerContext, WorkerPool
from gpu_hcp.workers.prefetch import PrefetchedCalls, Prefetcher
from gpu_hcp_kernels.threads import thread_count


class _WatchedPrefetcher(Prefetcher):
    """Runs every call in a worker that is watched for hangs. The function gets the worker's context first."""

    @property
    def at_once(self) -> int:
        return 2 * thread_count()

    def start(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        self._pool = self._pool or WorkerPool(thread_count())
        return partial(self._pool.result, self._pool.submit(function, *arguments))


class ListingPrefetcher:
    """Starts listings early: cheap ones on the walk's ``prefetcher``, and costly ones on its own workers."""

    def __init__(self, listings: Listings, prefetcher: Prefetcher) -> None:
        self._listings, self._prefetcher, self._watched = listings, prefetcher, _WatchedPrefetcher()

    def ahead(
        self, shards: Iterable[str], is_named: bool, stamps: Mapping[str, Stamp] | None = None
    ) -> Callable[[str], Contents]:
        """Expect calls for ``shards``, in that order, and return a function that gives any container's contents."""
        shards, arguments = list(shards), (self._listings, stamps or {}, is_named)
        costly = PrefetchedCalls(self._watched, partial(_list_watched, *arguments), filter(needs_worker, shards))
        others = (shard for shard in shards if not needs_worker(shard) and not is_in_memory(shard))
        cheap = PrefetchedCalls(self._prefetcher, partial(_list, *arguments), others)

        def contents_of(shard: str) -> Contents:
            if is_in_memory(shard):
                return _list(*arguments, shard)
            return costly(shard) if needs_worker(shard) else cheap(shard)

        return contents_of

    def close(self) -> None:
        self._watched.close()


def _list(listings: Listings, stamps: Mapping[str, Stamp], is_named: bool, shard: str) -> Contents:
    return listings.contents_of(shard, stamps.get(shard), is_named)


def _list_watched(
    listings: Listings, stamps: Mapping[str, Stamp], is_named: bool, worker: WorkerContext, shard: str
) -> Contents:
    return list_in_worker(worker, listings, shard, stamps.get(shard), is_named)
