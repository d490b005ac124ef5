"""Kills a writer 100 times at random moments, while another process searches continuously.

Each writer is forked with the models loaded, and commits every few photos, so that it is killed while scoring,
committing or compacting, and not while starting. Between kills, photos are renamed and touched, so that rows are
replaced too. One writer in five rescores, and one in five migrates a copy of the tests' index of format 1.
``tests/index/test_index_faults.py`` injects a fault at each write, sync and rename in turn.
"""

import multiprocessing
import os
import shutil
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

import gpu_hcp
from benchmarks.support import stand_ins
from benchmarks.support.altered_photos import write_copies
from benchmarks.support.harness import at_least, at_most, check, finish
from gpu_hcp.index import compaction, writer
from gpu_hcp.index.manifest import Kind, read_manifest

KILLS, PHOTOS = 100, 2500
FORKING = multiprocessing.get_context("fork")
FORMAT_1_INDEX = Path(__file__).parents[2] / "tests/released/format-1/apriori-conf.idx"


def search_on(folders: list[Path], turn, stop, searches, failures) -> None:
    """Search ``folders[turn.value]`` until ``stop`` is set, and count the searches and the failures."""
    while not stop.is_set():
        try:
            with turn.get_lock():
                index = gpu_hcp.Index.open(folders[turn.value], "cpu")
                hits = index.search(signature=np.full(len(index.model.concepts), 0.5), top=None)
                failures.value += len({hit.image for hit in hits}) != len(index) or bool(index.damage)
                del index
        except Exception as error:
            print(f"a search failed: {error!r}")
            failures.value += 1
        searches.value += 1
        time.sleep(0.1)


def rows(folder: Path) -> list:
    return sorted(gpu_hcp.Index.open(folder, "cpu", verify=True).annotations(), key=lambda photo: photo.image)


def killed(work, seconds: float, after_commit_in: Path | None = None) -> bool:
    """Run ``work`` in a child and kill it after ``seconds``. Return whether it was still running.

    With ``after_commit_in``, the time counts from the child's first commit to that index.
    """
    first = read_manifest(after_commit_in).count(Kind.PHOTOS) if after_commit_in else 0
    victim = FORKING.Process(target=work)
    victim.start()
    while after_commit_in and victim.is_alive() and read_manifest(after_commit_in).count(Kind.PHOTOS) <= first:
        time.sleep(0.002)
    victim.join(seconds)
    victim.kill()
    victim.join()
    check(victim.exitcode in (0, -9), "no error in the writer")
    return victim.exitcode == -9


def small_models(folder: Path, photo: Path) -> list[gpu_hcp.Model]:
    """Return two models with different words, on a backbone that is fast enough for many commits."""
    features = stand_ins.write_backbone(folder / "backbone", "tiny siglip")
    lists = (["sea", "sky", "dog"], ["car", "tree", "road"])
    models = [gpu_hcp.train(method="zero-shot", features=features, vocabulary=each, device="cpu") for each in lists]
    for model in models:
        model.scores(photo)
    return models


def main() -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    writer.COMMIT_SECONDS, writer.OWN_SEGMENTS, compaction.SEGMENT_ROWS = 0.002, 8, 64
    random, kills = np.random.default_rng(0), dict.fromkeys(("update", "rescore", "migration"), 0)
    with tempfile.TemporaryDirectory() as name:
        photos, folder, old, migrating = (Path(name, each) for each in ("photos", "killed", "old", "migrating"))
        models = small_models(Path(name), next(write_copies(photos, PHOTOS).rglob("*.jpg")))
        old_rows = rows(shutil.copytree(FORMAT_1_INDEX, old))
        start = time.perf_counter()
        killed(partial(gpu_hcp.Index.open(shutil.copytree(old, migrating)).update, []), 60)
        migration_seconds = time.perf_counter() - start
        gpu_hcp.Index.create(folder, models[0])
        stop, turn, searches, failures = FORKING.Event(), FORKING.Value("i"), FORKING.Value("i"), FORKING.Value("i")
        watch = [folder, migrating], turn, stop, searches, failures
        searcher = FORKING.Process(target=search_on, args=watch, daemon=True)
        searcher.start()

        def opened() -> tuple[gpu_hcp.Index, gpu_hcp.Model]:
            """Return the index, with its model already loaded, and the other model."""
            index = gpu_hcp.Index.open(folder, "cpu")
            index._model, other = models if index.model.concepts == models[0].concepts else models[::-1]
            return index, other

        def rescore() -> None:
            index, other = opened()
            index.rescore(other)

        def update() -> None:
            opened()[0].update(photos, batch_size=4)

        lost, twice, known, sizes = 0, 0, set(), []
        while (count := sum(kills.values())) < KILLS:
            if count % 5 == 4:
                with turn.get_lock():
                    shutil.rmtree(migrating, ignore_errors=True)
                    shutil.copytree(old, migrating)
                    turn.value = 1
                migrate = partial(gpu_hcp.Index.open(migrating).update, [])
                kills["migration"] += killed(migrate, random.uniform(0, migration_seconds))
                turn.value = 0
                lost += len(set(map(repr, old_rows)) - set(map(repr, rows(migrating))))
                continue
            if count % 5 == 3:
                kills["rescore"] += killed(rescore, random.uniform(0.02, 0.05 + len(known) / 4000))
            else:
                kills["update"] += killed(update, random.uniform(0, 0.1), after_commit_in=folder)
                # With this mark of a crash, the next writer would be killed while it is starting its decoders.
                (folder / "scoring").unlink(missing_ok=True)
            stored = rows(folder)
            hashes = {photo.content_hash for photo in stored}
            lost, twice, known = lost + len(known - hashes), twice + len(stored) - len(hashes), hashes
            sizes.append(len(stored))
            for photo in random.permutation([photo.image for photo in stored if os.path.exists(photo.image)])[:4]:
                if random.random() < 0.5:
                    os.utime(photo)
                else:
                    os.rename(photo, f"{photo[:-4]}m.jpg")
        writer.COMMIT_SECONDS = 20
        opened()[0].update(photos)
        stop.set()
        searcher.join()
        gpu_hcp.Index.create(unbroken := Path(name, "whole"), models[0]).update(photos)
        # Rescore both indexes from their patch codes to the same words, so that their scores are comparable.
        for each, model in product((folder, unbroken), (*models, models[0])):
            gpu_hcp.Index.open(each, "cpu").rescore(model)
        differing = sum(
            (a.image, a.content_hash) != (b.image, b.content_hash) or abs(a.tags[0].score - b.tags[0].score) > 0.02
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
