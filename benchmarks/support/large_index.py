"""Generates indexes of any size from the rows of 1,000 real photos, and caches them in ``.cache``.

Each row copies a random photo's, adds noise to its scores, and mixes in some concepts and part of the embedding of a
second photo. Its sketch is that of three photos blended together, and every hundredth sketch is a crop of the one
before it. Each row's file exists, but is empty, and so does a sidecar for every tenth.
"""

import os
import shutil
from pathlib import Path

import numpy as np

import gpu_hcp
from benchmarks.support.altered_photos import PER_FOLDER, name_of, originals
from benchmarks.support.harness import CACHE, data_folder
from gpu_hcp.analyzers.sketch import sketches_of
from gpu_hcp.core.arrays import unit
from gpu_hcp.core.store import Store
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Change, Writer
from gpu_hcp.readers import Finder, read_batches
from gpu_hcp.readers.describing import sidecar_stamp

REAL_PHOTOS, STEP, SWAPPED = 1000, 2048, 5
COPY_EVERY, SIDECAR_EVERY, _SIDE = 100, 10, 32


def real_photos() -> list[Path]:
    everyday = sorted((data_folder() / "everyday/images").iterdir())
    return everyday + originals()[: REAL_PHOTOS - len(everyday)]


def real_index() -> Path:
    """Return the folder of an index of the real photos, made with the default model."""
    if not (folder := CACHE / "real.idx").exists():
        CACHE.mkdir(exist_ok=True)
        gpu_hcp.Index.create(folder, gpu_hcp.train(method="zero-shot"))
    gpu_hcp.Index.open(folder).update(real_photos())
    return folder


def large_index(count: int) -> tuple[Path, Path]:
    """Return the folder of an index of ``count`` rows, and the folder of its files."""
    home, partial = CACHE / f"{count}-rows", CACHE / f"{count}-rows/partial"
    if not (home / "index").exists():
        shutil.rmtree(home, ignore_errors=True)
        real = Snapshot.latest(source := real_index())
        rows = Rows.joined([segment.read(None, segment.live()) for segment, _ in real.of_kind(Kind.PHOTOS)])
        home.mkdir()
        gpu_hcp.Index.create(partial, gpu_hcp.Index.open(source).model)
        writer = Writer(Snapshot.latest(partial))
        small = np.concatenate(
            [each.pixels for each in read_batches(Finder(real_photos()), DecodeOptions(_SIDE), 256, 2)]
        )
        for start in range(0, count, STEP):
            numbers = range(start, min(start + STEP, count))
            new_columns = _contents(small, len(numbers), start) | _files(home / "photos", numbers)
            writer.change(Change([_varied(rows, len(numbers), start) | new_columns]))
        writer.compact()
        partial.rename(home / "index")
    return home / "index", home / "photos"


def _varied(real: Rows, count: int, seed: int) -> Rows:
    """Return ``count`` random real rows, with perturbed tags and embeddings."""
    random = np.random.default_rng(seed)
    picks = random.integers(len(real), size=(2, count))
    base, concepts = real[picks[0]], real.concept[picks[1]]
    new = (concepts[:, :, None] != base.concept[:, None]).all(2) & (random.random(concepts.shape) < SWAPPED / 16)
    odds = base.score / (1.0001 - base.score) * np.exp(random.standard_normal(concepts.shape, np.float32))
    order, embeddings = np.argsort(-odds, 1), real.embedding.astype(np.float32)
    mixed = embeddings[picks[0]] + random.random((count, 1), np.float32) * embeddings[picks[1]]
    return base | Rows(
        {
            "concept": np.take_along_axis(np.where(new, concepts, base.concept), order, 1),
            "score": np.take_along_axis(odds / (1 + odds), order, 1),
            "embedding": unit(mixed).astype(np.float16),
        }
    )


def _contents(small: np.ndarray, count: int, seed: int) -> Rows:
    """Return random hashes, and the sketches of blends of the ``small`` photos, uint8 [n, side, side, 3]."""
    random = np.random.default_rng([seed, 1])
    turned = np.concatenate([small, small[:, ::-1], small[:, :, ::-1], small.swapaxes(1, 2)]) // 3
    pictures = turned[random.integers(len(turned), size=(3, count))].sum(0, dtype=np.uint8)
    sketches = sketches_of(pictures)
    sketches[1::COPY_EVERY] = sketches_of(pictures[:-1:COPY_EVERY, 1:-1, 1:-1])
    content_hash, picture_hash = random.integers(256, size=(2, count, 16), dtype=np.uint8)
    return Rows({"sketch": sketches, "content_hash": content_hash, "picture_hash": picture_hash})


def _files(photos: Path, numbers: range) -> Rows:
    """Create an empty file for each number, and return their paths and stamps."""
    stamps, sidecar_stamps = [], []
    for number in numbers:
        path = f"{photos}/{name_of(number)}"
        if not number % PER_FOLDER:
            os.makedirs(os.path.dirname(path))
        os.mknod(path)
        stamps.append(Store.stamp(path))
        if sidecars := [] if number % SIDECAR_EVERY else [f"{path}.xmp"]:
            os.mknod(sidecars[0])
        sidecar_stamps.append(sidecar_stamp(sidecars))
    columns = {"stamp": np.array(stamps), "sidecar_stamp": np.array(sidecar_stamps)}
    return Rows.at([str(photos)] * len(numbers), list(map(name_of, numbers)), **columns)
