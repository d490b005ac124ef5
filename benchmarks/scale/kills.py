"""Kills an indexing process 100 times at random moments, while another process searches all the time.

Each victim is forked with the model loaded and commits every few photos, so that kills land in work and in
commits, and not in start-up. Every other kill waits until the victim has added a row, as a slow machine would
seldom get that far. Between kills, photos are renamed and touched, so that rows are replaced too.
The faults at each sync and rename in turn are tests: ``tests/index/test_index_survival.py``.
"""

import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.altered_photos import write_copies
from benchmarks.support.harness import at_least, at_most, check, finish
from gpu_hcp.index import writer

KILLS, PHOTOS = 100, 2500


def search_on(folder: Path, stop, searches, failures) -> None:
    while not stop.is_set():
        try:
            index = gpu_hcp.Index.open(folder, "cpu")
            hits = index.search(signature=np.full(len(index.model.concepts), 0.5), top=None)
            failures.value += len({hit.image for hit in hits}) != len(index)
        except Exception as error:
            print(f"a search failed: {error!r}")
            failures.value += 1
        searches.value += 1
        time.sleep(0.1)


def rows(folder: Path) -> list:
    return sorted(gpu_hcp.Index.open(folder, "cpu").annotations(), key=lambda photo: photo.image)


def main() -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    writer.SHARD_SECONDS, forking, random = 0.002, multiprocessing.get_context("fork"), np.random.default_rng(0)
    model = corpus.trained("osr", "generative", "classic")
    with tempfile.TemporaryDirectory() as name:
        photos, folder, unbroken = write_copies(Path(name, "photos"), PHOTOS), Path(name, "killed"), Path(name, "whole")
        index = gpu_hcp.Index.create(folder, model)
        model.scores(next(photos.rglob("*.jpg")))
        stop, searches, failures = forking.Event(), forking.Value("i"), forking.Value("i")
        searcher = forking.Process(target=search_on, args=(folder, stop, searches, failures), daemon=True)
        searcher.start()
        kills, lost, twice, known, sizes = 0, 0, 0, set(), []
        while kills < KILLS:
            victim = forking.Process(target=lambda: index.update(photos, batch_size=4))
            victim.start()
            while kills % 2 and victim.is_alive() and len(gpu_hcp.Index.open(folder, "cpu")) <= len(known):
                time.sleep(0.02)
            victim.join(random.uniform(0, 0.5 if kills % 2 else 1.5))
            victim.kill()
            victim.join()
            check(victim.exitcode in (0, -9), "no error in the writer")
            kills += victim.exitcode == -9
            stored = rows(folder)
            hashes = {photo.content_hash for photo in stored}
            lost, twice, known = lost + len(known - hashes), twice + len(stored) - len(hashes), hashes
            sizes.append(len(stored))
            for photo in random.permutation([photo.image for photo in stored if os.path.exists(photo.image)])[:4]:
                os.utime(photo) if random.random() < 0.5 else os.rename(photo, f"{photo[:-4]}m.jpg")
        index.update(photos)
        stop.set()
        searcher.join()
        writer.SHARD_SECONDS = 20
        gpu_hcp.Index.create(unbroken, model).update(photos)
        differing = sum(
            (a.image, a.content_hash) != (b.image, b.content_hash) or abs(a.tags[0].score - b.tags[0].score) > 1e-4
            for a, b in zip(rows(folder), rows(unbroken), strict=True)
        )
    figures = {"kills": kills, "runs_that_committed": np.count_nonzero(np.diff(sizes)), "searches": searches.value}
    counts = {
        "rows lost": lost,
        "rows twice": twice,
        "rows unlike an unbroken run's": differing,
        "failed searches": failures.value,
    }
    targets = [at_most(what, count, 0) for what, count in counts.items()]
    targets.append(at_least("searches", searches.value, KILLS))
    targets.append(at_least("runs that added rows", figures["runs_that_committed"], KILLS // 4))
    finish("kills", figures, targets)


if __name__ == "__main__":
    main()
