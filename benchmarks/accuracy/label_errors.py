"""Plants errors in the test labels, and compares how well ``audit`` and cleanlab rank them.

cleanlab's multi-label quality scores, with their defaults, are given two sets of probabilities: the held-out scores
that the audit starts from, and its final ones, which add zero-shot scores and co-occurrence. Errors that the data sets
already had count as false alarms for both. With the argument ``train``, the training labels are used, and nothing is
saved.
"""

import sys
from dataclasses import replace

import numpy as np
from cleanlab.multilabel_classification import rank
from sklearn.metrics import average_precision_score

import gpu_hcp
from benchmarks.support import corpus, intervals
from benchmarks.support.harness import above, check, finish, show_table
from benchmarks.support.planted_errors import with_errors
from gpu_hcp.auditing.audit import LIKELY
from gpu_hcp.auditing.scoring import PartScorer, ScoredPart
from gpu_hcp.labels import Labels, Vocabulary
from gpu_hcp.readers import DEFAULT_LOADER

DRAWS = {"random": 20, "frequent": 10, "swapped": 10}
RANKERS = "audit", "cleanlab", "cleanlab_on_final"
BINS = 0.1, 0.3, 0.5, 0.8, 1.0


def rankings(part: ScoredPart) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each ranker's scores of labels [n, V] and of photos [n]. Higher is more suspect."""
    labels = [np.flatnonzero(row).tolist() for row in part.given]
    found = {"audit": (part.errors, part.errors.max(1))}
    for name, scores in zip(RANKERS[1:], (part.held_out.astype(float), part.shown), strict=True):
        by_label = rank.get_label_quality_scores_per_class(labels, scores)
        found[name] = 1 - by_label, 1 - rank.get_label_quality_scores(labels, scores)
    return found


def measure(scorer: PartScorer, labels: Labels, kind: str) -> dict:
    truth, concepts, draws, pooled = labels.matrix(labels.concepts), np.array(labels.concepts), [], []
    for seed in range(DRAWS[kind]):
        noisy = with_errors(truth, kind, seed)
        pairs = zip(labels.images, noisy, strict=True)
        part = scorer.score([replace(image, concepts=tuple(concepts[row].tolist())) for image, row in pairs])
        # A concept that has lost its only label is unknown to every ranker, and that error is counted as not found.
        wrong, planted = (noisy != truth)[:, np.isin(concepts, part.concepts)], noisy != truth
        draw = {"planted": planted.sum(), "listed": (part.errors > LIKELY).sum()}
        draw["listed_and_planted"] = wrong[part.errors > LIKELY].sum()
        for name, (by_label, by_photo) in rankings(part).items():
            draw[f"labels, {name}"] = (
                average_precision_score(wrong.ravel(), by_label.ravel()) * wrong.sum() / planted.sum()
            )
            draw[f"photos, {name}"] = average_precision_score(planted.any(1), by_photo)
        draws.append(draw)
        pooled.append((part.errors[part.errors > BINS[0]], wrong[part.errors > BINS[0]]))
    figures = {key: np.mean([draw[key] for draw in draws]) for key in draws[0]}
    figures["gains"] = {
        f"{level}, {peer}": intervals.mean_gain([draw[f"{level}, audit"] - draw[f"{level}, {peer}"] for draw in draws])
        for level in ("labels", "photos")
        for peer in RANKERS[1:]
    }
    return figures | {"calibration": calibration(*map(np.concatenate, zip(*pooled, strict=True)))}


def calibration(scores: np.ndarray, planted: np.ndarray) -> dict:
    """Return, for each range of scores, their mean and the part of them that are planted errors."""
    bins = np.digitize(scores, BINS, right=True)
    return {
        f"up to {BINS[number]}": {
            "rows": chosen.sum(),
            "score": scores[chosen].mean(),
            "planted": planted[chosen].mean(),
        }
        for number in np.unique(bins)
        for chosen in [bins == number]
    }


def measure_set(collection: str, labels: Labels, kinds: list[str]) -> dict:
    index = gpu_hcp.Index.open(corpus.indexed(collection), "cpu")
    scorer = PartScorer(index, Vocabulary(), "cpu", True, DEFAULT_LOADER)
    listed = gpu_hcp.audit({str(image.path): list(image.concepts) for image in labels.images}, index=index)
    check(len(listed) == (scorer.score(labels.images).errors > LIKELY).sum(), "the public call to list the same errors")
    figures = {"photos": len(labels.images), "listed_with_none_planted": len(listed)}
    return figures | {kind: measure(scorer, labels, kind) for kind in kinds}


def scene_categories(split: str) -> Labels:
    """Return OSR's photos with one label each, as class folders would give them."""
    names = corpus.categories("osr", split).tolist()
    pairs = zip(corpus.labels("osr", split).images, names, strict=True)
    return Labels([replace(image, concepts=(name,)) for image, name in pairs], sorted(set(names)))


def main(split: str = "test") -> None:
    figures = {name: measure_set(name, corpus.labels(name, split), list(DRAWS)) for name in corpus.FILES}
    figures["osr categories"] = measure_set("osr", scene_categories(split), ["swapped"])
    columns = [f"{level}, {name}" for level in ("labels", "photos") for name in RANKERS]
    results = ((name, kind, each[kind]) for name, each in figures.items() for kind in DRAWS if kind in each)
    rows = ([name, kind, *(result[column] for column in columns)] for name, kind, result in results)
    show_table("Average precision", ["set", "errors", *columns], rows)
    targets = [
        above(f"{name}: AP over {level}", result[f"{level}, audit"], result[f"{level}, cleanlab"])
        for name in corpus.FILES
        for result in [figures[name]["random"]]
        for level in ("labels", "photos")
    ]
    if split == "test":
        finish("label_errors", figures, targets, ("cleanlab",), quiet=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
