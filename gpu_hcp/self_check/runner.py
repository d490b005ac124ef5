"""The child process that checks stages. Its arguments are a device and stage names, and it prints each verdict."""

import json
import re
import signal
import sys
from importlib import import_module

from gpu_hcp.core import self_check_results
from gpu_hcp.core.errors import cause_of
from gpu_hcp.core.memory import is_out_of_memory
from gpu_hcp.core.self_check_results import FAILED, LEAD, Verdict
from gpu_hcp.core.stages import GPU_DECODING, NUMBA_KERNELS, OPTIMISATIONS, Stage
from gpu_hcp.self_check.comparison import DisagreementError

STAGE_SECONDS = 600
"""The time limit for one stage, including the compilation of its kernels."""
_BUSY = re.compile("busy or unavailable|DEVICES?_UNAVAILABLE")
_CHECK_MODULES = {
    "decoding": (Stage.COPYING, *GPU_DECODING),
    "tagging": (
        Stage.BACKBONES,
        Stage.PRESETS,
        Stage.REGIONS,
        Stage.SKETCHES,
        Stage.PIXEL_STATISTICS,
        Stage.SCORERS,
        Stage.CONTEXT,
        *OPTIMISATIONS,
    ),
    "solvers": tuple(NUMBA_KERNELS.values()),
    "features": tuple(Stage),
}
"""The module that holds each stage's check. The first match counts, so ``features`` has all the remaining stages."""


def check(stage: Stage, device: str) -> Verdict:
    """Run the check function that is named after the stage, and return its verdict."""
    module = next(name for name, stages in _CHECK_MODULES.items() if stage in stages)
    try:
        getattr(import_module(f"gpu_hcp.self_check.{module}"), stage.name.lower())(device)
    except DisagreementError as error:
        return Verdict(str(error))
    except Exception as error:  # With the wrong driver or library, a GPU toolkit can raise almost anything.
        transient = is_out_of_memory(error) or bool(_BUSY.search(str(error)))
        return Verdict(f"it cannot start: {cause_of(error)}", transient)
    return Verdict()


def main() -> None:
    device, *names = sys.argv[1:]
    # Mark every stage as passed in this process, so that each runs on the device instead of being checked again.
    self_check_results.known.update({(device, stage): Verdict() for stage in Stage})
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for name in names:
        if name.startswith(FAILED):  # It stays off, so that the graph which is checked is the one a model would use.
            self_check_results.known[device, Stage(name.removeprefix(FAILED))] = Verdict("it has failed its check")
            continue
        signal.alarm(STAGE_SECONDS)
        print(LEAD + json.dumps(check(Stage(name), device)), flush=True)
