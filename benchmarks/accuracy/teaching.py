"""Teaches the concepts of ``everyday/`` from its training photos, and measures them on its test photos.

The index holds both splits, with the default model. Every concept with at least five training photos is taught three
times. To choose settings, pass ``train``, which measures on the training photos that were not used as examples.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.harness import above, at_least, data_folder, finish
from benchmarks.support.intervals import mean_gain
from gpu_hcp.core.metrics import average_precision
from gpu_hcp.labels import read_vocabulary

YES, DRAWS, ROUNDS, ANSWERS = 5, 3, 2, 10
MEANINGLESS = "type b", "zxq 17", "class 4"


def main(split: str = "test") -> None:
    words = read_vocabulary(data_folder() / "everyday/words.txt").concepts
    train, judged = corpus.labels("everyday", "train"), corpus.labels("everyday", split)
    pool, photos = ([str(image.path) for image in each.images] for each in (train, judged))
    with tempfile.TemporaryDirectory() as scratch:
        index = gpu_hcp.Index.open(shutil.copytree(corpus.indexed("everyday"), Path(scratch, "index")))
        by_name = gpu_hcp.train(method="zero-shot", vocabulary=words).scores(photos)[1]
        results: dict[str, list] = defaultdict(list)

        def measure(what: str, scores: np.ndarray, truth: np.ndarray, examples: list[str]) -> None:
            unseen = ~np.isin(photos, examples)
            scores, truth = scores[unseen], truth[unseen]
            # A new concept has the threshold 0.5, and the model's own keep theirs.
            confident = scores >= (index.model.thresholds[0] if what in ("the name alone", "real name") else 0.5)
            f1 = 2 * (truth & confident).sum() / max(1, truth.sum() + confident.sum())
            results[what].append((average_precision(scores[:, None], truth[:, None])[0], f1))

        def taught(name: str, examples: list[str], shows: dict[str, bool]) -> np.ndarray:
            index.teach(name, yes=filter(shows.get, examples), no=[each for each in examples if not shows[each]])
            scores = {hit.image: hit.score for hit in index.search(with_concepts=name, min_score=0, top=None)}
            return np.array([scores[photo] for photo in photos])

        for column, (word, positive, truth) in enumerate(
            zip(words, train.matrix(words).T, judged.matrix(words).T, strict=True)
        ):
            if positive.sum() < YES + 2 * (split == "train") or not truth.any():
                continue
            shows = dict(zip(pool, positive.tolist(), strict=True))
            for draw in range(DRAWS):
                random, name = np.random.default_rng([column, draw]), MEANINGLESS[draw]
                yes = random.choice(np.array(pool)[positive], YES, replace=False).tolist()
                measure("the name alone", by_name[:, column], truth, yes)
                measure("real name", taught(word, yes, shows), truth, yes)
                index.teach(word, forget=True)
                measure("meaningless name", taught(name, yes, shows), truth, yes)
                answered = list(yes)
                for _ in range(ROUNDS):
                    least_sure = [hit.image for hit in index.least_sure(name, len(index)) if hit.image in shows]
                    scores = taught(name, answered := answered + least_sure[:ANSWERS], shows)
                measure("least sure", scores, truth, answered)
                index.teach(name, forget=True)
                answered = (
                    yes + random.permutation([each for each in pool if each not in yes])[: ROUNDS * ANSWERS].tolist()
                )
                measure("random", taught(name, answered, shows), truth, answered)
                index.teach(name, forget=True)
    by_concept = {what: np.reshape(rows, (-1, DRAWS, 2)).mean(1) for what, rows in results.items()}
    figures = {what: dict(zip(("map", "f1"), rows.mean(0), strict=True)) for what, rows in by_concept.items()}
    for better, other in (("real name", "the name alone"), ("least sure", "random")):
        figures[better]["gain"] = mean_gain(by_concept[better][:, 0] - by_concept[other][:, 0])
    targets = [
        at_least("meaningless name", figures["meaningless name"]["map"], 0.68),
        at_least("real name", figures["real name"]["map"], figures["the name alone"]["map"]),
        above("least sure", figures["least sure"]["map"], figures["random"]["map"]),
    ]
    finish(
        "teaching" if split == "test" else f"teaching_{split}",
        figures | {"concepts": len(by_concept["random"])},
        targets,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
