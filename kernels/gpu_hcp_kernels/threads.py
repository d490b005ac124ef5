"""Spreads ``nogil`` kernels over the cores.

Plain threads stand in for numba's ``parallel=True``, whose OpenMP layer kills forked children and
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
    """``GPU_HCP_THREADS`` if set, else the cores that this process may use, within its container's limit."""
    if setting := os.environ.get("GPU_HCP_THREADS"):
        try:
            return max(1, int(setting))
        except ValueError:
            warnings.warn(f"GPU_HCP_THREADS must be a whole number; ignoring {setting!r}", stacklevel=1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cpu_quotas()])


@cache
def cpu_quotas(system: str = "/") -> tuple[int, ...]:
    """In cores, rounded up, of this process's control groups and all above them, in either version."""
    quotas, mount = [], Path(system, "sys/fs/cgroup")
    for line in _read(Path(system, "proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # Inside a container, the groups above its own are often not mounted: its own is then the top.
            for folder in (mount / controllers / each for each in (Path(group[1:]), *Path(group[1:]).parents)):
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
    """Keyed by process id as well, because a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="gpu-hcp-kernel")


def run_sliced(kernel: Callable[..., object], count: int, *arguments: Any, grain: int = 1) -> None:
    """Calls ``kernel(start, stop, *arguments)`` on slices that cover ``range(count)``, in parallel.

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
            while piece := _next_of(waiting):
                kernel(*piece, *arguments)
        finally:
            waiting.clear()

    # The caller works too, so it never waits for a thread that a busy machine has not started.
    helpers = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(min(threads, slices) - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def _next_of(waiting: deque[tuple[int, int]]) -> tuple[int, int] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
