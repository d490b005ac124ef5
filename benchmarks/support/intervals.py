"""Gains in accuracy, each with its 95% interval from a paired bootstrap."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_hcp.core.metrics import f_measure, image_precision_recall, mean_average_precision


def resampled(gain: Callable[[np.ndarray], float], count: int, rounds: int = 1000) -> dict[str, Any]:
    """``gain`` takes the numbers of some of ``count`` items."""
    samples = np.random.default_rng(0).integers(count, size=(rounds, count))
    return {"mean": gain(np.arange(count)), "interval": np.percentile(list(map(gain, samples)), (2.5, 97.5))}


def mean_gain(differences: Sequence[float]) -> dict[str, Any]:
    found = np.array(differences)
    return resampled(lambda some: found[some].mean(), len(found))


def f05_gain(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], truth: np.ndarray) -> dict[str, Any]:
    """The scores of each draw of labels. Photos are resampled, and the draws stay."""
    outcomes = np.array([[image_precision_recall(scores, truth) for scores in side] for side in (ours, theirs)])

    def gain(photos: np.ndarray) -> float:
        precision, recall = np.moveaxis(outcomes[..., photos].mean(3), 2, 0)
        return np.subtract(*f_measure(precision, recall).mean(1))

    return resampled(gain, outcomes.shape[3])


def map_gain(ours: np.ndarray, theirs: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    def gain(photos: np.ndarray) -> float:
        return np.subtract(*(mean_average_precision(each[photos], truth[photos]) for each in (ours, theirs)))

    return resampled(gain, len(truth), 300)


def precision_by_query(neighbours: np.ndarray, categories: np.ndarray, depth: int = 10) -> np.ndarray:
    """Average precision, where every category has more than ``depth`` photos."""
    hits = categories[neighbours[:, :depth]] == categories[:, None]
    return (hits * hits.cumsum(1) / np.arange(1, depth + 1)).mean(1)


def ndcg_by_query(neighbours: np.ndarray, truth: np.ndarray, depth: int = 10) -> np.ndarray:
    """By the Jaccard ratio of true tags, for the queries to which any photo is relevant."""
    common = truth.astype(float) @ truth.T
    grades = common / np.maximum(truth.sum(1)[:, None] + truth.sum(1) - common, 1) * ~np.eye(len(truth), dtype=bool)
    discount = 1 / np.log2(np.arange(depth) + 2)
    found, best = np.take_along_axis(grades, neighbours[:, :depth], 1), -np.sort(-grades)[:, :depth]
    return (found @ discount)[best[:, 0] > 0] / (best @ discount)[best[:, 0] > 0]
