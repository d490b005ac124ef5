"""The setting of one part of ``gpu.py``, whose process has the arguments ``PART DEVICE FOLDER``."""

import sys
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.support.harness import race

PART, DEVICE, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
REAL_PHOTOS = sorted(Path(__file__).parents[2].glob("offline/photos/*.jpg"))


def size(full: int, rehearsed: int) -> int:
    return rehearsed if DEVICE == "cpu" else full


def seconds(run: Callable[[], object], rounds: int = 3) -> float:
    """Return the median time of ``run``, after one round to warm up."""

    def waited() -> None:
        run()
        if DEVICE != "cpu":
            torch.cuda.synchronize(DEVICE)

    waited()
    return race({"run": waited}, size(rounds, 1))["run"]["median"]
