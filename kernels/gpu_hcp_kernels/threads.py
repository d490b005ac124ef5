"""Runs ``nogil`` kernels in parallel on the CPU.

It uses plain threads and not numba's ``parallel=True``, whose OpenMP layer kills forked children and
can reset torch's thread count.
"""

import os
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

SLICES_PER_THREAD = 4


def thread_count() -> int:
    """Return ``GPU_HCP_THREADS`` if set, else the number of CPUs that this process may use, within its quota."""
    if setting := os.environ.get("GPU_HCP_THREADS"):
        try:
            return max(1, int(setting))
        except ValueError:
            warnings.warn(f"GPU_HCP_THREADS must be a whole number; ignoring {setting!r}", stacklevel=1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cpu_quotas()])


@cache
def cpu_quotas(system: str = "/") -> tuple[int, ...]:
    """Return the CPU quotas, rounded up, of this process's cgroups (v1 or v2) and their ancestors.

    There are none on a system without cgroups. ``system`` is the root folder under which to look.
    """
    quotas, mount = [], Path(system, "sys/fs/cgroup")
    for line in _read(Path(system, "proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # Inside a container, the ancestors are often not mounted, and its own cgroup is then the root.
            for folder in (mount / controllers / ancestor for ancestor in (Path(group[1:]), *Path(group[1:]).parents)):
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
                limit = [word for name in names for word in _read(folder / name).split()]
                if len(limit) == 2 and all(map(str.isdecimal, limit)):
                    quotas.append(max(1, -(-int(limit[0]) // int(limit[1]))))
    return tuple(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return a cached pool. The process id is in the key, as a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="gpu-hcp-kernel")


def run_sliced(kernel: Callable[..., object], count: int, *arguments: Any, grain: int = 1) -> None:
    """Call ``kernel(start, stop, *arguments)`` on slices that cover ``range(count)``, in parallel.

    A slice holds at least ``grain`` items, so that small jobs stay on the calling thread.
    """
    threads = thread_count()
    slices = min(threads * SLICES_PER_THREAD, count // grain)
    if threads == 1 or slices <= 1:
        kernel(0, count, *arguments)
        return
    waiting = deque(pairwise(count * i // slices for i in range(slices + 1)))

    def work() -> None:
        try:
            while bounds := _next_of(waiting):
                kernel(*bounds, *arguments)
        finally:
            waiting.clear()

    # The caller works too, so it never waits for a thread that a busy machine has not started.
    futures = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(min(threads, slices) - 1)]
    try:
        work()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()


def _next_of(waiting: deque[tuple[int, int]]) -> tuple[int, int] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
