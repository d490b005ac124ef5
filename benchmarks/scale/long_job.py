"""Checks that speed and memory stay steady over 100,000 photos. With the argument ``ray``, it compares the executors.

The model is HCP-Dis on the classic features, which indexes that many photos in minutes on a CPU. Rates exclude the
start-up. A shared machine's speed drifts, so a fixed matrix product is timed at each sample as a control, and its time
is not counted. Memory excludes the libraries' pages, because the system evicts idle ones, which would hide a leak.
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
    """Index the photos, and return a sample about every 100 rows.

    The result is [samples, 4]: the rows so far, the seconds, the private bytes, and the seconds that ``control`` took.
    """
    samples, count, paused, change, process = [], 0, 0.0, Writer.change, psutil.Process()

    def watch(writer: Writer, pending) -> None:
        nonlocal count, paused
        change(writer, pending)
        count += sum(getattr(each, "rows", None) or len(each) for each in pending.new)
        if (count and not samples) or (samples and count - samples[-1][0] >= 96):
            memory, start = process.memory_info(), time.perf_counter()
            control()
            spent = time.perf_counter() - start
            samples.append((count, start - paused, memory.rss - memory.shared, spent))
            paused += spent

    with mock.patch.multiple(Writer, change=watch, compact=Writer.commit):
        update = gpu_hcp.Index.create(folder, model).update(images, **options)
    check(update.indexed == count == sum(len(list(each.rglob("*.jpg"))) for each in images), "a row for each photo")
    return np.array(samples)


def rate(samples: np.ndarray) -> float:
    rows, seconds, *_ = samples[-1] - samples[0]
    return rows / seconds


def main() -> None:
    model = corpus.trained("osr", "exemplar-svm", "classic")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if sys.argv[1:] == ["ray"]:
            photos = write_copies(folder / "photos", RAY_PHOTOS)
            rates = {"local": [], "ray": []}
            for turn in range(RAY_ROUNDS):  # Alternate, so that a slow period affects both alike.
                for executor_name, executor_rates in rates.items():
                    executor_rates.append(
                        rate(watched_update(model, [photos], folder / f"{executor_name}{turn}", executor=executor_name))
                    )
            ratio = np.median(rates["ray"]) / np.median(rates["local"])
            targets = [at_least("Ray's share of the local rate", ratio, 0.85)]
            finish("ray", {"images_per_second": rates}, targets, peers=("ray",))
        photos, square = write_copies(folder / "photos", PHOTOS), torch.rand(1000, 1000)
        product = partial(torch.mm, square, square, out=torch.empty_like(square))
        tenths = np.array_split(watched_update(model, [photos], folder / "index", product), 10)
    rates, memory = list(map(rate, tenths)), [samples[:, 2].max() for samples in tenths]
    figures = {
        "images_per_second_by_tenth": rates,
        "products_per_second_by_tenth": [1 / samples[:, 3].mean() for samples in tenths],
        "private_bytes_by_tenth": memory,
    }
    targets = [
        at_least("the last tenth's rate over the first's", rates[-1] / rates[0], 0.9),
        at_most("its memory over the first's", memory[-1] / memory[0], 1.1),
    ]
    finish("long_job", figures, targets)


if __name__ == "__main__":
    main()
