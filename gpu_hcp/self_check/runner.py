"""The child that checks stages: its arguments are the device and their names, and it prints a verdict for each."""

import json
import re
import signal
import sys
from importlib import import_module

from gpu_hcp.core import self_check_results
from gpu_hcp.core.errors import cause_of
from gpu_hcp.core.memory import is_out_of_memory
from gpu_hcp.core.self_check_results import LEAD, Verdict
from gpu_hcp.core.stages import GPU_DECODING, NUMBA_KERNELS, Stage
from gpu_hcp.self_check.comparison import DisagreementError

STAGE_SECONDS = 600
"""Compiling a stage's kernels is part of it."""
_BUSY = re.compile("busy or unavailable|DEVICES?_UNAVAILABLE")
_HOMES = {
    "decoding": (Stage.COPYING, *GPU_DECODING, Stage.GRAPHS),
    "tagging": (Stage.BACKBONES, Stage.PRESETS, Stage.REGIONS, Stage.SKETCHES, Stage.SCORERS, Stage.CONTEXT),
    "solvers": tuple(NUMBA_KERNELS.values()),
    "features": tuple(Stage),
}


def check(stage: Stage, device: str) -> Verdict:
    """Each stage has a function of its name."""
    home = next(name for name, stages in _HOMES.items() if stage in stages)
    try:
        getattr(import_module(f"gpu_hcp.self_check.{home}"), stage.name.lower())(device)
    except DisagreementError as error:
        return Verdict(str(error))
    except Exception as error:  # Beside the wrong driver or library, a toolkit fails in many ways.
        passing = is_out_of_memory(error) or bool(_BUSY.search(str(error)))
        return Verdict(f"it cannot start: {cause_of(error)}", passing)
    return Verdict()


def main() -> None:
    device, *names = sys.argv[1:]
    self_check_results.known.update(
        {(device, stage): Verdict() for stage in Stage}
    )  # So that each stage does run there.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for name in names:
        signal.alarm(STAGE_SECONDS)
        print(LEAD + json.dumps(check(Stage(name), device)), flush=True)
