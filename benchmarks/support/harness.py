"""Shared tools of the benchmarks: the data folder, side-by-side timing, targets and the JSON result file."""

import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from gpu_hcp.export.terminal import table
from gpu_hcp_kernels.threads import thread_count

RESULTS = Path(os.environ.get("GPU_HCP_RESULTS") or Path(__file__).parents[1] / "results")
CACHE = Path(__file__).parents[1] / ".cache"


def data_folder() -> Path:
    """Return the folder that ``GPU_HCP_DATA`` names, or exit if it is not set."""
    if not os.environ.get("GPU_HCP_DATA"):
        sys.exit("Set GPU_HCP_DATA to the data folder; docs/benchmarks.md describes it.")
    return Path(os.environ["GPU_HCP_DATA"]).resolve()


def race(runners: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, dict[str, float]]:
    """Return the median, least and most seconds of each runner.

    The runners take turns, so that a slow period of the machine affects all of them alike.
    """
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {n: {"median": statistics.median(s), "min": min(s), "max": max(s)} for n, s in seconds.items()}


def at_least(what: str, measured: float, target: float) -> dict[str, Any]:
    """Return the record of a target, for ``finish``. ``at_most`` and ``above`` are its counterparts."""
    return {"what": what, "measured": measured, "target": f">= {target:g}", "met": bool(measured >= target)}


def at_most(what: str, measured: float, target: float) -> dict[str, Any]:
    return {"what": what, "measured": measured, "target": f"<= {target:g}", "met": bool(measured <= target)}


def above(what: str, measured: float, other: float) -> dict[str, Any]:
    return {"what": what, "measured": measured, "target": f"> {other:.4g}", "met": bool(measured > other)}


class Run(NamedTuple):
    """The time, peak resident memory and standard output of a process."""

    seconds: float
    peak_bytes: int
    out: str


def run_python(*words: object, codes: tuple[int, ...] = (0,)) -> Run:
    """Run a new interpreter with these arguments, and measure it from start to exit."""
    # A child's peak memory starts at its parent's, so the interpreter is started from a small intermediate process.
    script = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); code = subprocess.call(sys.argv[1:]); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    command = [sys.executable, "-c", script, sys.executable, *map(str, words)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    check(done.returncode in codes, f"{words} to succeed")
    out, _, last = done.stdout.rstrip().rpartition("\n")
    return Run(float(last.split()[0]), 1024 * int(last.split()[1]), out)


def private_peak(*words: object) -> int:
    """Run a new interpreter, and return its peak memory in bytes without mapped files, sampled every 2 ms."""
    with subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL) as process:
        peak, status = 0, Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status.read_text()))])
            time.sleep(0.002)
    check(process.returncode == 0, f"{words} to succeed")
    return 1024 * peak


def run_command(*words: object) -> Run:
    """Run ``gpu-hcp`` quietly with these arguments, and measure it from start to exit."""
    return run_python("-m", "gpu_hcp", *words, "--quiet")


def check(holds: object, what: str) -> None:
    """Exit unless ``holds`` is true, because the speed of a wrong answer means nothing."""
    if not holds:
        sys.exit(f"Wrong answer: expected {what}.")


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n{title}", *table(rows, header), sep="\n")


def finish(
    name: str, figures: dict[str, Any], targets: list[dict[str, Any]], peers: tuple[str, ...] = (), quiet: bool = False
) -> None:
    """Print the figures, save them with the hardware and the ``peers``' versions, and exit: 1 if a target is missed."""
    packages = {package: version(package) for package in ("numpy", "numba", "torch", *peers)}
    machine = {"cpu": _cpu_name(), "threads": thread_count(), "python": platform.python_version(), **packages}
    record = json.dumps(rounded({"machine": machine, "figures": figures, "targets": targets}), indent=1)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(record + "\n")
    if not quiet:
        print(json.dumps(rounded(figures), indent=1))
    for row in targets:
        print(f"{'met   ' if row['met'] else 'MISSED'} {row['what']}: {row['measured']:.4g} ({row['target']})")
    sys.exit(0 if all(row["met"] for row in targets) else 1)


def rounded(values: Any) -> Any:
    """Return the values as plain JSON types, rounded to five significant digits."""
    text = json.dumps(values, default=lambda value: value.tolist())
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.5g}"))


def _cpu_name() -> str:
    from llvmlite.binding import get_host_cpu_name

    return f"{platform.machine()} {get_host_cpu_name()}"
