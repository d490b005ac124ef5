"""Gains in accuracy, each with its 95% interval from a paired bootstrap."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_hcp.core import metrics


def resampled(gain: Callable[[np.ndarray], float], count: int, rounds: int = 1000) -> dict[str, Any]:
    """Return a gain and its bootstrap interval. ``gain`` takes the indices of a sample of the ``count`` items."""
    samples = np.random.default_rng(0).integers(count, size=(rounds, count))
    return {"mean": gain(np.arange(count)), "interval": np.percentile(list(map(gain, samples)), (2.5, 97.5))}


def mean_gain(differences: Sequence[float]) -> dict[str, Any]:
    values = np.array(differences)
    return resampled(lambda sample: values[sample].mean(), len(values))


def f05_gain(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], truth: np.ndarray) -> dict[str, Any]:
    """Return the gain in F0.5. Each side has scores [n, V] for each draw of labels, and only photos are resampled."""
    outcomes = np.array([[metrics.image_precision_recall(scores, truth) for scores in side] for side in (ours, theirs)])

    def gain(photos: np.ndarray) -> float:
        precision, recall = np.moveaxis(outcomes[..., photos].mean(3), 2, 0)
        return np.subtract(*metrics.f_measure(precision, recall).mean(1))

    return resampled(gain, outcomes.shape[3])


def map_gain(ours: np.ndarray, theirs: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    def gain(photos: np.ndarray) -> float:
        return np.subtract(*(metrics.mean_average_precision(each[photos], truth[photos]) for each in (ours, theirs)))

    return resampled(gain, len(truth), 300)


def precision_by_query(neighbours: np.ndarray, categories: np.ndarray) -> np.ndarray:
    return metrics.retrieval_by_query(neighbours, metrics.same_category(categories))["map_at_10"]


def ndcg_by_query(neighbours: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return metrics.retrieval_by_query(neighbours, metrics.tag_overlap(truth))["ndcg_at_10"]
