"""Indexes 100,000 altered copies of OSR's photos, and a part of them with Ray on the same machine.

The model is HCP-Dis, as the classic pipeline is the one that indexes so many in minutes on a CPU.
Rates are steady ones: they leave out the start, up to the first committed or counted photo.
A shared machine's own speed drifts, so the long run times a fixed matrix product at each mark, off its own clock.
Memory leaves out the pages of libraries: the system drops those that are idle, which would hide a leak.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import torch

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.altered_photos import write_copies
from benchmarks.support.harness import at_least, at_most, check, finish
from gpu_hcp.index.ray_executor import JOB_PHOTOS
from gpu_hcp.index.writer import Writer

PHOTOS, RAY_PHOTOS, RAY_ROUNDS = 100_000, 3 * JOB_PHOTOS["cpu"], 3


def watched_update(
    model: gpu_hcp.Model, images: list[Path], folder: Path, control: Callable[[], object] = lambda: None, **options
) -> np.ndarray:
    """[marks, 4], about every 100 rows: rows so far, seconds, private bytes, and the seconds of ``control``."""
    marks, count, paused, change, process = [], 0, 0.0, Writer.change, psutil.Process()

    def watch(writer: Writer, made) -> None:
        nonlocal count, paused
        change(writer, made)
        count += sum(getattr(each, "rows", None) or len(each) for each in made.new)
        if (count and not marks) or (marks and count - marks[-1][0] >= 96):
            memory, start = process.memory_info(), time.perf_counter()
            control()
            spent = time.perf_counter() - start
            marks.append((count, start - paused, memory.rss - memory.shared, spent))
            paused += spent

    with mock.patch.multiple(Writer, change=watch, compact=Writer.commit):
        update = gpu_hcp.Index.create(folder, model).update(images, **options)
    check(update.indexed == count == sum(len(list(each.rglob("*.jpg"))) for each in images), "a row for each photo")
    return np.array(marks)


def rate(marks: np.ndarray) -> float:
    rows, seconds, *_ = marks[-1] - marks[0]
    return rows / seconds


def main() -> None:
    model = corpus.trained("osr", "exemplar-svm", "classic")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if sys.argv[1:] == ["ray"]:
            photos = write_copies(folder / "photos", RAY_PHOTOS)
            rates = {"local": [], "ray": []}
            for turn in range(RAY_ROUNDS):  # In turns, so that a slow spell of the machine hits both alike.
                for how, own in rates.items():
                    own.append(rate(watched_update(model, [photos], folder / f"{how}{turn}", executor=how)))
            share = np.median(rates["ray"]) / np.median(rates["local"])
            targets = [at_least("Ray's share of the local rate", share, 0.85)]
            finish("ray", {"images_per_second": rates}, targets, peers=("ray",))
        photos, square = write_copies(folder / "photos", PHOTOS), torch.rand(1000, 1000)
        product = partial(torch.mm, square, square, out=torch.empty_like(square))
        tenths = np.array_split(watched_update(model, [photos], folder / "index", product), 10)
    rates, memory = list(map(rate, tenths)), [marks[:, 2].max() for marks in tenths]
    figures = {
        "images_per_second_by_tenth": rates,
        "products_per_second_by_tenth": [1 / marks[:, 3].mean() for marks in tenths],
        "private_bytes_by_tenth": memory,
    }
    targets = [
        at_least("the last tenth's rate over the first's", rates[-1] / rates[0], 0.9),
        at_most("its memory over the first's", memory[-1] / memory[0], 1.1),
    ]
    finish("long_job", figures, targets)


if __name__ == "__main__":
    main()
