"""Runs and caches the self-checks, which compare each stage on a GPU with its reference implementation.

They run in a child process, since a faulty kernel can crash or hang its process, or leave it unable to use the GPU.
Results are cached for each GPU, driver and version of the software.
"""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

import gpu_hcp_kernels
from gpu_hcp.core.cache import cache_file, keep, recall
from gpu_hcp.core.stages import OPTIMISATIONS, Stage
from gpu_hcp.core.subprocesses import cause_of_exit, start_python
from gpu_hcp.core.system import nvidia_driver_version

CHECKER = "gpu_hcp.self_check.runner"
LEAD = "verdict: "
"""The prefix of the child's result lines, which tells them from anything that a library prints."""
FAILED = "failed: "
"""The prefix of the child's arguments that name a stage which has failed already, and not one to check."""
_PACKAGES: tuple[str, ...] = "torch", "pillow", "transformers", "numpy", "numba"
_PACKAGES += "numba-cuda", "cupy-cuda12x", "cupy-cuda13x"
_SETTINGS = "GPU_HCP_DTYPE", "GPU_HCP_COMPILE"


class Verdict(NamedTuple):
    """The result of checking one stage."""

    reason: str | None = None
    """Why the stage failed, or None if it passed."""
    transient: bool = False
    """Whether the cause may go away, as when the GPU's memory is full. Such a verdict is not cached on disk."""


known: dict[tuple[str, Stage], Verdict] = {}
"""The verdicts that this process has seen, by device and stage."""


def verdicts_on(device: str, stages: Sequence[Stage]) -> Iterator[tuple[Stage, Verdict]]:
    """Yield each stage's verdict on ``cuda:N``. Stages with no cached verdict come last, and are checked lazily."""
    for stage in stages:
        if (device, stage) not in known and (cached := recall(_cache_path(device, stage))) is not None:
            known[device, stage] = Verdict(*json.loads(cached.tobytes()))
    yield from ((stage, known[device, stage]) for stage in stages if (device, stage) in known)
    yield from run_checks(device, [stage for stage in stages if (device, stage) not in known])


def run_checks(device: str, stages: Sequence[Stage]) -> Iterator[tuple[Stage, Verdict]]:
    """Check the stages, ignoring the cache. A child stops at its first failure, and a new one takes the rest."""
    waiting = list(stages)
    while waiting:
        for verdict in _from_a_child(device, list(waiting)):
            stage = waiting.pop(0)
            if device != "cpu":
                known[device, stage] = verdict
                _store_verdict(device, stage, verdict)
            yield stage, verdict


def _from_a_child(device: str, stages: list[Stage]) -> Iterator[Verdict]:
    """Yield the verdicts of one child process: at least one, and up to the first failure."""
    earlier = ((stage, known.get((device, stage), Verdict())) for stage in OPTIMISATIONS if stage not in stages)
    failed = [FAILED + stage for stage, verdict in earlier if verdict.reason]
    try:
        child = start_python(CHECKER, device, *failed, *stages, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    except OSError as error:
        yield Verdict(f"it cannot be checked: {error}", transient=True)
        return
    with child:
        try:
            for line in child.stdout or ():
                if payload := line.decode(errors="replace").partition(LEAD)[2]:
                    yield (verdict := Verdict(*json.loads(payload)))
                    del stages[0]
                    if verdict.reason or not stages:
                        return
            code = child.wait()
            what = "does not finish" if code == -signal.SIGALRM else f"crashes ({cause_of_exit(code)})"
            yield Verdict(f"it {what}", transient=-code in (signal.SIGKILL, signal.SIGTERM, signal.SIGALRM))
        finally:
            child.kill()


def _store_verdict(device: str, stage: Stage, verdict: Verdict) -> None:
    if not verdict.transient:
        keep(_cache_path(device, stage), json.dumps(verdict).encode())


def _cache_path(device: str, stage: Stage) -> Path:
    return cache_file(
        "verdicts", gpu_identity(device), _software(), [os.environ.get(name) for name in _SETTINGS], stage
    )


@cache
def gpu_identity(device: str) -> tuple[str, str, str]:
    """Return the GPU's name, its UUID and the version of its driver."""
    import torch

    gpu = torch.cuda.get_device_properties(device)
    return gpu.name, str(gpu.uuid), nvidia_driver_version()


@cache
def _software() -> list[str]:
    """Return a checksum of gpu-hcp's own code, and the versions of the libraries."""
    code = xxh3_64()
    for package in (Path(__file__).parents[1], Path(gpu_hcp_kernels.__file__).parent):
        for file in sorted(path for pattern in ("*.py", "*.cu*") for path in package.rglob(pattern)):
            code.update(file.read_bytes())
    return [
        code.hexdigest(),
        *(package_info.version for name in _PACKAGES for package_info in distributions(name=name)),
    ]
