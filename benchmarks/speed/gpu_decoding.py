"""The part of ``gpu.py`` that measures JPEG decoding, beside Pillow on every core and nvJPEG through torchvision."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torchvision.io import ImageReadMode, decode_jpeg

from benchmarks.speed.gpu_setting import DEVICE, FOLDER, REAL_PHOTOS, seconds, size
from benchmarks.support import stand_ins
from benchmarks.support.harness import at_least, check
from gpu_hcp.core.arrays import on_host
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Batch, Finder, GpuDecoding, read_batches
from gpu_hcp_kernels.threads import thread_count


def load(files: list[Path], by_gpu: bool) -> Iterator[Batch]:
    gpu = None if DEVICE == "cpu" else GpuDecoding(DEVICE, by_gpu)
    return read_batches(Finder(files), DecodeOptions(224), size(512, 1), thread_count(), gpu)


def share_of_gpu(batches: list[Batch]) -> float:
    return np.concatenate([batch.file_span.any(1) for batch in batches]).mean()


def loader_rate(files: list[Path], by_gpu: bool) -> float:
    """Return the photos a second from files to squares on the GPU, in the second half of a run."""
    times, counts = zip(*((time.perf_counter(), len(batch)) for batch in load(files, by_gpu)), strict=True)
    middle = np.searchsorted(np.cumsum(counts), len(files) // 2)
    return sum(counts[middle + 1 :]) / (times[-1] - times[middle])


def nvjpeg_rate(files: list[Path]) -> float:
    """Return the photos a second of one batch that is in memory already. They are not resized."""
    contents = [torch.from_numpy(np.fromfile(file, np.uint8)) for file in files]
    return len(files) / seconds(lambda: decode_jpeg(contents, ImageReadMode.RGB, DEVICE))


def decoding() -> tuple[dict, list]:
    """Check that the GPU's pixels are Pillow's, and time the data loader alone with each decoder."""
    distinct = {kind: sorted((FOLDER / kind).iterdir()) for kind in ("small", "large")}
    files = [*REAL_PHOTOS, *distinct["small"], *distinct["large"]]
    by_gpu, by_cpu = (list(load(files, each)) for each in (True, False))
    pixels = (np.concatenate([on_host(batch.pixels) for batch in batches]) for batches in (by_gpu, by_cpu))
    check(np.array_equal(*pixels), "exactly Pillow's pixels")
    check(DEVICE == "cpu" or share_of_gpu(by_gpu) > 0.9, "the GPU to decode them")
    figures, targets = {"identical_photos": len(files), "decoded_on_device": share_of_gpu(by_gpu)}, []
    for kind, count, batch in (("small", size(65_536, 128), size(512, 2)), ("large", size(12_288, 32), size(64, 1))):
        some = stand_ins.write_links(FOLDER / f"some {kind}", distinct[kind], count)
        rates = {"ours": loader_rate(some, True), "pillow": loader_rate(some[: count // 6], False)}
        figures[kind] = rates = rates | {"nvjpeg": nvjpeg_rate(some[:batch])}
        targets.append(at_least(f"{kind} JPEGs, beside nvJPEG", rates["ours"] / rates["nvjpeg"], 1))
    return figures, targets
