"""Compares the tags from a GPU with the CPU's, with the default preset, on the test photos of ``everyday/``.

Without a GPU it uses the tests' simulated one. That runs the CUDA kernels' source, but with the CPU's arithmetic.
"""

from contextlib import nullcontext

import numpy as np
import torch

import gpu_hcp
from benchmarks.support.harness import at_most, check, data_folder, finish
from benchmarks.support.stand_ins import simulated_gpu
from gpu_hcp.core.metrics import mean_average_precision
from gpu_hcp.labels import read_labels
from gpu_hcp.readers import Finder, LoaderOptions


def main() -> None:
    folder, real = data_folder() / "everyday", torch.cuda.is_available()
    labels = read_labels(folder / "test.json")
    photos = [image.path for image in labels.images]
    model = gpu_hcp.train(method="zero-shot", vocabulary=folder / "words.txt", device="cpu")
    truth, expected = labels.matrix(model.concepts), model.scores(photos)[1]
    with nullcontext() if real else simulated_gpu():
        on_gpu = gpu_hcp.Model(model.record, "cuda")
        batches = list(on_gpu.score_batches(Finder(photos), LoaderOptions(batch_size=16 if real else 64)))
        dtype = on_gpu.pipeline.extractor.runtime.dtype
    by_gpu = np.concatenate([batch.file_span.any(1) for batch in batches]).mean()
    check(by_gpu > 0.9, "the GPU to decode the photos")
    scores = np.concatenate([batch.scores for batch in batches])
    maps = {"cpu": mean_average_precision(expected, truth), "gpu": mean_average_precision(scores, truth)}
    figures = {"gpu": torch.cuda.get_device_name() if real else "simulated", "dtype": dtype, "map": maps}
    finish("gpu_tags", figures, [at_most("mAP from the CPU's", abs(maps["gpu"] - maps["cpu"]), 0.005)])


if __name__ == "__main__":
    main()
