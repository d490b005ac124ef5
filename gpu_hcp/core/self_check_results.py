"""Whether a stage agrees with its twin on a card: found in a child process, and kept for that card and driver.

A child, since a kernel that goes wrong can crash or hang its process, or leave it unable to use the card at all.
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
from gpu_hcp.core.stages import Stage
from gpu_hcp.core.subprocesses import cause_of_exit, start_python
from gpu_hcp.core.system import nvidia_driver_version

CHECKER = "gpu_hcp.self_check.runner"
LEAD = "verdict: "
"""Of the child's lines, among which a library may print its own."""
_PACKAGES = "torch", "torchvision", "transformers", "numpy", "numba", "numba-cuda", "cupy-cuda12x", "cupy-cuda13x"
_SETTINGS = "GPU_HCP_DTYPE", "GPU_HCP_COMPILE"


class Verdict(NamedTuple):
    reason: str | None = None
    """Why the stage cannot be trusted."""
    passing: bool = False
    """Whether the cause may be gone another time, as when the card is full. Such a verdict is not kept."""


known: dict[tuple[str, Stage], Verdict] = {}
"""This process's, by device and stage."""


def verdicts_on(device: str, stages: Sequence[Stage]) -> Iterator[tuple[Stage, Verdict]]:
    """For ``cuda:N``. The stages that have no verdict yet come last, and are checked as they are asked for."""
    for stage in stages:
        if (device, stage) not in known and (kept := recall(_file(device, stage))) is not None:
            known[device, stage] = Verdict(*json.loads(kept.tobytes()))
    yield from ((stage, known[device, stage]) for stage in stages if (device, stage) in known)
    yield from checked_afresh(device, [stage for stage in stages if (device, stage) not in known])


def checked_afresh(device: str, stages: Sequence[Stage]) -> Iterator[tuple[Stage, Verdict]]:
    """A child stops at its first failure, and another takes the stages that are left."""
    waiting = list(stages)
    while waiting:
        for verdict in _from_a_child(device, list(waiting)):
            stage = waiting.pop(0)
            if device != "cpu":
                known[device, stage] = verdict
                _keep(device, stage, verdict)
            yield stage, verdict


def _from_a_child(device: str, stages: list[Stage]) -> Iterator[Verdict]:
    """At least one."""
    try:
        child = start_python(CHECKER, device, *stages, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    except OSError as error:
        yield Verdict(f"it cannot be checked: {error}", passing=True)
        return
    with child:
        try:
            for line in child.stdout or ():
                if said := line.decode(errors="replace").partition(LEAD)[2]:
                    yield (verdict := Verdict(*json.loads(said)))
                    del stages[0]
                    if verdict.reason or not stages:
                        return
            code = child.wait()
            what = "does not finish" if code == -signal.SIGALRM else f"crashes ({cause_of_exit(code)})"
            yield Verdict(f"it {what}", passing=-code in (signal.SIGKILL, signal.SIGTERM, signal.SIGALRM))
        finally:
            child.kill()


def _keep(device: str, stage: Stage, verdict: Verdict) -> None:
    if not verdict.passing:
        keep(_file(device, stage), json.dumps(verdict).encode())


def _file(device: str, stage: Stage) -> Path:
    return cache_file(
        "verdicts", gpu_identity(device), _software(), [os.environ.get(name) for name in _SETTINGS], stage
    )


@cache
def gpu_identity(device: str) -> tuple[str, str, str]:
    """Its name, its own number among all cards, and its driver."""
    import torch

    gpu = torch.cuda.get_device_properties(device)
    return gpu.name, str(gpu.uuid), nvidia_driver_version()


@cache
def _software() -> list[str]:
    """The libraries' versions, and a checksum of our own code."""
    code = xxh3_64()
    for package in (Path(__file__).parents[1], Path(gpu_hcp_kernels.__file__).parent):
        for file in sorted(each for pattern in ("*.py", "*.cu*") for each in package.rglob(pattern)):
            code.update(file.read_bytes())
    return [code.hexdigest(), *(each.version for name in _PACKAGES for each in distributions(name=name))]
