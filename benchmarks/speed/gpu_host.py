"""The most photos a second that one process can feed a GPU, which needs no GPU to measure.

It is ``index`` as it runs with ``--device cuda``, with the card's share replaced by ready-made results: files are
found, read, hashed and parsed, and rows are built and committed. Beside it, the same threads only read and hash.
"""

import hashlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import gpu_hcp
from benchmarks.support import stand_ins
from benchmarks.support.harness import at_least, check, finish, race
from gpu_hcp.io.images import device, read_batches
from gpu_hcp.model import pipeline
from gpu_hcp_kernels.threads import thread_count

PHOTOS, BATCH, CONCEPTS, EMBEDDING = 49_152, 512, 260, 384


def batches(sources, side, _device, _reading, described, resample):
    return read_batches(sources, side, BATCH, thread_count(), described, "cpu", resample)


def decode(decoder, jpegs, count, side):
    check(len(jpegs) == count, "every file to go to the card")
    return torch.empty(count, 0), []


def read_and_hash(folder: Path) -> None:
    files, threads = list(folder.rglob("*.jpg")), thread_count()
    check(len(files) == PHOTOS, "every file to be found")
    with ThreadPoolExecutor(threads) as pool:
        shares = (files[first::threads] for first in range(threads))
        list(pool.map(lambda share: [hashlib.sha256(file.read_bytes()).digest() for file in share], shares))


def index(model: gpu_hcp.Model, folder: Path) -> None:
    update = gpu_hcp.Index.create(Path(tempfile.mkdtemp(dir=folder), "index"), model).update(folder / "many")
    check(update.indexed == PHOTOS, "a row for each file")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        photos = stand_ins.write_photos(folder / "photos", 128)
        stand_ins.write_links(folder / "many", photos, PHOTOS)
        model = gpu_hcp.train(stand_ins.write_labels(folder / "labels.csv", photos, CONCEPTS), features="blobs")
        scores = torch.rand(BATCH, len(model.concepts)) / 100
        results = [scores, scores.argsort(descending=True).int(), torch.ones(BATCH, EMBEDDING).half()]
        with (
            mock.patch.object(pipeline, "photo_batches", batches),
            mock.patch.object(pipeline.Pipeline, "_compute", return_value=results),
            mock.patch.object(device, "DECODING_DEVICES", ("cpu",)),
            mock.patch.object(device.DeviceDecoder, "decode", decode),
        ):
            times = race({"ours": lambda: index(model, folder), "bare": lambda: read_and_hash(folder / "many")}, 3)
        mean_bytes = np.mean([photo.stat().st_size for photo in photos])
    rate, bare = (PHOTOS / times[name]["median"] for name in ("ours", "bare"))
    figures = {"images_per_second": rate, "only_read_and_hashed": bare, "mean_bytes": mean_bytes}
    finish("gpu_host", figures, [at_least("images a second", rate, 8000)])


if __name__ == "__main__":
    main()
