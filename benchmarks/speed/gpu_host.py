"""What feeding a GPU costs the host, which needs no GPU to measure.

It is ``index`` as it runs with ``--device cuda`` and the default model, with every photo routed to the card. Files are
listed, read, hashed and parsed, and rows are built and committed. The card is the tests' pretend one, and gives
ready-made results, so the time that nvJPEG and CUDA's own calls take on the host is left out.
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
from gpu_hcp.analyzers.sketch import SKETCH_BYTES
from gpu_hcp.core import cuda_streams
from gpu_hcp.decode import nvjpeg
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.index.tags import KEPT_SCORES
from gpu_hcp.model.gpu_runner import FIRST_WIDTH
from gpu_hcp.model.pipeline import Pipeline
from gpu_hcp.model.tags import ranked
from gpu_hcp.readers import Columns, Finder, GpuDecoding, read_batches
from gpu_hcp.tagging.patch_codes import PatchCodec
from gpu_hcp_kernels.threads import thread_count

PHOTOS, DISTINCT, BATCH, ROUNDS = 131_072, 2048, 512, 5
CONFIDENT = 17
"""Tags a photo, as on everyday photos."""


def digests(folder: Path) -> list[bytes]:
    found = []
    for name in sorted(os.listdir(folder)):
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            found.append(hashlib.sha256(file.read()).digest()[:16])
    return found


def feed(folder: Path) -> list[np.ndarray]:
    batches = read_batches(
        Finder(folder),
        DecodeOptions(224, read_metadata=True),
        BATCH,
        thread_count(),
        card=GpuDecoding("meta", share=1.0),
    )
    return list(map(np.concatenate, zip(*((batch.content_hash, batch.file_span) for batch in batches), strict=True)))


def ready_made(model: gpu_hcp.Model) -> Columns:
    thresholds = torch.tensor(model.thresholds)
    scores = torch.rand(BATCH, len(thresholds)) * thresholds * (1 + CONFIDENT / len(thresholds))
    sketches = torch.randint(256, (BATCH, SKETCH_BYTES), dtype=torch.uint8)
    best = ranked(scores, KEPT_SCORES, thresholds).narrowed(FIRST_WIDTH)
    codes = torch.randint(256, (BATCH, PatchCodec(196, 768).size), dtype=torch.uint8)
    return best.columns() | {"embedding": torch.randn(BATCH, 768).half(), "code": codes, "sketch": sketches}


def main() -> None:
    os.environ["GPU_HCP_DECODE"], spent = "card", []
    torch.set_num_threads(1)  # The card's few copies run on the CPU here, whose idle threads would spin.
    with tempfile.TemporaryDirectory() as name, multiprocessing.Pool(thread_count()) as pool:
        folder, threads = Path(name), ThreadPoolExecutor(thread_count())
        photos, many = stand_ins.write_photos(folder / "photos", DISTINCT), folder / "many"
        parts = sorted({path.parent for path in stand_ins.write_links(many, photos, PHOTOS)})
        made = gpu_hcp.train(method="zero-shot", device="cpu")
        results, shape = ready_made(made), (3, *stand_ins.SIZE[::-1])

        def index() -> None:
            start = time.process_time()
            update = gpu_hcp.Index.create(folder / "index", gpu_hcp.Model(made.record, "cuda")).update(many)
            spent.append(1e6 * (time.process_time() - start) / PHOTOS)
            check((update.indexed, update.device) == (PHOTOS, "meta"), "a row for each file")
            shutil.rmtree(folder / "index")

        with (
            stand_ins.simulated_gpu(lambda source, name: lambda *arguments: None, "meta"),
            mock.patch.object(Pipeline, "compute", return_value=results),
            mock.patch.object(cuda_streams, "fetched", torch.Tensor.detach),
            mock.patch.object(
                nvjpeg, "decode_jpegs", lambda files, _: torch.empty(len(files), *shape, device="meta").unbind()
            ),
        ):
            hashes, spans = feed(many)
            check(hashes.tobytes() == b"".join(map(b"".join, pool.map(digests, parts))), "the hashes")
            check(spans.any(1).all(), "every file to go to the card")
            runners = {
                "feed": lambda: feed(many),
                "bare processes": lambda: pool.map(digests, parts, 1),
                "bare threads": lambda: list(threads.map(digests, parts)),
                "index": index,
            }
            rates = {name: PHOTOS / times["median"] for name, times in race(runners, ROUNDS).items()}
        figures = {"images_per_second": rates, "mean_bytes": np.mean([photo.stat().st_size for photo in photos])}
    figures["main_microseconds"] = {"median": statistics.median(spent), "min": min(spent), "max": max(spent)}
    targets = [
        at_most("the main process's µs a photo", statistics.median(spent), 25),
        at_least(
            "the feed beside bare reading", rates["feed"] / max(rates["bare processes"], rates["bare threads"]), 0.9
        ),
    ]
    finish("gpu_host", figures, targets)


if __name__ == "__main__":
    main()
