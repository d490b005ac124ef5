"""Measures the host's cost of feeding a GPU, without a GPU.

It runs ``index`` as with ``--device cuda`` and the default model, whose decoder gets every photo. Files
are listed, read, hashed and parsed, and rows are built and committed. The GPU is the tests' simulated one and returns
precomputed results, so the host's time in CUDA calls, copies included, is not included.
"""

import hashlib
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import gpu_hcp
from benchmarks.support import stand_ins
from benchmarks.support.harness import at_least, at_most, check, finish, race
from gpu_hcp.analyzers.pixel_statistics import statistics_of
from gpu_hcp.analyzers.sketch import SKETCH_BYTES
from gpu_hcp.core import cuda_streams
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.index.tags import KEPT_SCORES
from gpu_hcp.model.gpu_runner import FIRST_WIDTH
from gpu_hcp.model.pipeline import Pipeline
from gpu_hcp.model.tags import ranked
from gpu_hcp.readers import Columns, Finder, GpuDecoding, read_batches
from gpu_hcp.tagging.patch_codes import PatchCodec
from gpu_hcp_kernels.threads import thread_count

PHOTOS, DISTINCT, BATCH, ROUNDS = 65_536, 2048, 512, 3
CONFIDENT = 17
"""The number of confident tags per photo, which is the mean on ``everyday/``."""


def digests(folder: Path) -> list[bytes]:
    """Read and hash a folder's files, which is the least work that any data loader must do."""
    hashes = []
    for name in sorted(os.listdir(folder)):
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            hashes.append(hashlib.sha256(file.read()).digest()[:16])
    return hashes


def load(folder: Path) -> list[np.ndarray]:
    """Run the data loader alone, and return the columns ``content_hash`` and ``file_span`` of all files."""
    batches = read_batches(
        Finder(folder),
        DecodeOptions(224, read_metadata=True),
        BATCH,
        thread_count(),
        GpuDecoding("meta"),
    )
    return list(map(np.concatenate, zip(*((batch.content_hash, batch.file_span) for batch in batches), strict=True)))


def ready_made(model: gpu_hcp.Model) -> Columns:
    """Return random results for one batch, in the columns that ``Pipeline.compute`` gives."""
    thresholds = torch.tensor(model.thresholds)
    scores = torch.rand(BATCH, len(thresholds)) * thresholds * (1 + CONFIDENT / len(thresholds))
    sketches = torch.randint(256, (BATCH, SKETCH_BYTES), dtype=torch.uint8)
    best = ranked(scores, KEPT_SCORES, thresholds).narrowed(FIRST_WIDTH)
    codes = torch.randint(256, (BATCH, PatchCodec(196, 768).size), dtype=torch.uint8)
    measured = statistics_of(torch.randint(256, (BATCH, 32, 32, 3), dtype=torch.uint8))
    columns = {"code": codes, "sketch": sketches, "pixel_statistics": measured}
    return best.columns() | columns | {"embedding": torch.randn(BATCH, 768).half()}


def fetched(values: torch.Tensor) -> torch.Tensor:
    """Stand in for a copy from the GPU. The only results there without values say which files were refused."""
    return torch.zeros_like(values, device="cpu") if values.is_meta else values


def main() -> None:
    spent = []
    torch.set_num_threads(1)  # The simulated GPU's copies run on the CPU, where idle threads would spin.
    with tempfile.TemporaryDirectory() as name, multiprocessing.Pool(thread_count()) as pool:
        folder, threads = Path(name), ThreadPoolExecutor(thread_count())
        photos, many = stand_ins.write_photos(folder / "photos", DISTINCT), folder / "many"
        parts = sorted({path.parent for path in stand_ins.write_links(many, photos, PHOTOS)})
        model = gpu_hcp.train(method="zero-shot", device="cpu")
        results = ready_made(model)

        def index() -> None:
            start = time.process_time()
            update = gpu_hcp.Index.create(folder / "index", gpu_hcp.Model(model.record, "cuda")).update(many)
            spent.append(1e6 * (time.process_time() - start) / PHOTOS)
            check((update.indexed, update.device) == (PHOTOS, "meta"), "a row for each file")
            shutil.rmtree(folder / "index")

        with (
            stand_ins.simulated_gpu(lambda source, name: lambda *arguments: None, "meta"),
            stand_ins.scoring_copies(),
            mock.patch.object(Pipeline, "compute", return_value=results),
            mock.patch.object(cuda_streams, "fetched", fetched),
        ):
            hashes, spans = load(many)
            check(hashes.tobytes() == b"".join(map(b"".join, pool.map(digests, parts))), "the hashes")
            check(spans.any(1).all(), "every file to go to the GPU")
            runners = {
                "feed": lambda: load(many),
                "bare processes": lambda: pool.map(digests, parts, 1),
                "bare threads": lambda: list(threads.map(digests, parts)),
                "index": index,
            }
            rates = {name: PHOTOS / times["median"] for name, times in race(runners, ROUNDS).items()}
        figures = {"images_per_second": rates, "mean_bytes": np.mean([photo.stat().st_size for photo in photos])}
    figures["main_microseconds"] = {"median": statistics.median(spent), "min": min(spent), "max": max(spent)}
    targets = [
        at_most("the main process's µs a photo", statistics.median(spent), 25),
        # Sixteen cores have to feed the preset fast.
        at_least("the feed's files a second on each core", rates["feed"] / thread_count(), 16_700 / 16),
    ]
    finish("gpu_host", figures, targets)


if __name__ == "__main__":
    main()
