"""Runs many calls that read photos in worker processes, where a bad file can fail only its own call."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from gpu_hcp.decode.quiet import quietly
from gpu_hcp.readers.batch import Problem
from gpu_hcp.readers.problems import problem_of, problem_of_loss
from gpu_hcp.workers import Job, WorkerContext, WorkerPool
from gpu_hcp_kernels.threads import thread_count

_Result = TypeVar("_Result")
_MAX_CALLS_A_JOB = 16
_JOBS_A_WORKER = 4


def run_in_workers(function: Callable[..., _Result], calls: Sequence[tuple[Any, ...]]) -> Iterator[_Result | Problem]:
    """Yield ``function(worker, *arguments)`` for each of ``calls`` in order, or a ``Problem`` if the call failed."""
    window = _JOBS_A_WORKER * thread_count()
    step = max(1, min(_MAX_CALLS_A_JOB, len(calls) // (4 * window)))
    pool, jobs = WorkerPool(thread_count()), deque[Job]()
    try:
        for start in range(0, len(calls), step):
            jobs.append(pool.submit(_run, function, calls[start : start + step]))
            if len(jobs) >= window:
                yield from pool.result(jobs.popleft())
        while jobs:
            yield from pool.result(jobs.popleft())
    finally:
        pool.close()


def _run(
    worker: WorkerContext, function: Callable[..., _Result], calls: Sequence[tuple[Any, ...]]
) -> list[_Result | Problem]:
    """Run a batch of calls in a worker. A call that killed an earlier worker is reported and not run again."""
    results: list[_Result | Problem] = []
    for number, arguments in enumerate(calls):
        if number in worker.losses:
            results.append(problem_of_loss(worker.losses[number], decoding=True))
            continue
        worker.mark[0] = number
        try:
            with quietly:
                results.append(function(worker, *arguments))
        except Exception as error:  # Damaged files make the decoders raise errors of almost every type.
            results.append(problem_of(error))
    return results
