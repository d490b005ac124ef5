"""Metrics for annotation and retrieval, computed from arrays.

A score of -inf is never predicted, and a whole column of them marks a concept that the model lacks. An image with no
true tag has no recall, so it is left out of the averages over images (precision, recall, F0.5, F1). It still counts as
a negative for every concept in ``map`` and the word metrics. The average of nothing is 0.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

BOOTSTRAP_ROUNDS = 2000
MAP_DEPTHS = (5, 10, 15, 20)
NDCG_DEPTH = 10
BLOCK_CELLS = 1 << 21


def top_tags(scores: np.ndarray, top: int) -> np.ndarray:
    """Return bool [n, V], which marks each image's ``top`` best concepts. Ties go to the lower column."""
    if top >= scores.shape[1]:
        return scores > -np.inf
    threshold = np.partition(scores, -top, axis=1)[:, -top, None]
    chosen = scores >= threshold
    crowded = np.flatnonzero(chosen.sum(1) > top)
    tied = scores[crowded] == threshold[crowded]
    free_places = top - (scores[crowded] > threshold[crowded]).sum(1, keepdims=True)
    chosen[crowded] &= ~tied | (tied.cumsum(1) <= free_places)
    return chosen & (scores > -np.inf)


def f_measure(precision: Any, recall: Any, beta: float = 0.5) -> Any:
    """Return ``(1 + b²)·P·R / (b²·P + R)`` for numbers or arrays, or 0 where both are 0."""
    return (1 + beta**2) * precision * recall / np.maximum(beta**2 * precision + recall, 1e-300)


def without(scores: np.ndarray, unsure: np.ndarray | None) -> np.ndarray:
    """Set the scores of ``unsure`` pairs (bool [n, V], never true) to -inf, so that they count neither way."""
    return scores if unsure is None else np.where(unsure, -np.inf, scores)


def image_precision_recall(
    scores: np.ndarray, truth: np.ndarray, top: int = 5, unsure: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the precision and recall of each image that has a true tag.

    Precision is out of ``top``, or out of the model's concepts if it has fewer.
    """
    hits, true_tags = (top_tags(without(scores, unsure), top) & truth).sum(1), truth.sum(1)
    known, tagged = (scores > -np.inf).any(0), true_tags > 0
    places = np.clip(known.sum() - (0 if unsure is None else (unsure & known).sum(1)[tagged]), 1, top)
    return hits[tagged] / places, hits[tagged] / true_tags[tagged]


def concept_precision_recall(scores: np.ndarray, truth: np.ndarray, top: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Return each concept's precision and recall [V] at ``top`` tags an image; 0 if never predicted or never true."""
    predicted = top_tags(scores, top)
    hits = (predicted & truth).sum(0)
    return hits / np.maximum(predicted.sum(0), 1), hits / np.maximum(truth.sum(0), 1)


def average_precision(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return [V]: the mean, over a concept's true images, of the precision among images that score at least as high.

    Tied images share one threshold, as in scikit-learn. A true image at -inf is never found and adds 0.
    """
    result = np.zeros(scores.shape[1])
    for concept in np.flatnonzero(truth.any(0)):
        column = scores[:, concept]
        true = np.sort(column[truth[:, concept]])
        hits = len(true) - np.searchsorted(true, true)
        returned = len(column) - np.searchsorted(np.sort(column), true)
        result[concept] = np.mean(hits / returned * (true > -np.inf))
    return result


def mean_average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean average precision over the concepts that occur in ``truth``."""
    return _mean(average_precision(scores, truth)[truth.any(0)])


def annotation_metrics(
    scores: np.ndarray,
    truth: np.ndarray,
    top: int = 5,
    words: np.ndarray | None = None,
    unsure: np.ndarray | None = None,
) -> dict[str, float]:
    """Return Feng and Bhanu's metrics (section 4.3.3) and Tan and Ngo's, from ``scores`` and bool ``truth`` [n, V].

    The word metrics cover those of ``words`` (bool [V], default all) that occur in ``truth``.
    """
    precision, recall = map(_mean, image_precision_recall(scores, truth, top, unsure))
    scores = without(scores, unsure)
    counted = truth.any(0) if words is None else truth.any(0) & words
    precisions, recalls = (values[counted] for values in concept_precision_recall(scores, truth, top))
    return {
        "precision": precision,
        "recall": recall,
        "f05": float(f_measure(precision, recall)),
        "f1": float(f_measure(precision, recall, beta=1)),
        "map": mean_average_precision(scores, truth),
        "word_precision": _mean(precisions),
        "word_recall": _mean(recalls),
        "word_f1": float(f_measure(_mean(precisions), _mean(recalls), beta=1)),
        "words_recalled": int((recalls > 0).sum()),
    }


def f05_gain(
    scores: np.ndarray, baseline: np.ndarray, truth: np.ndarray, top: int = 5, seed: int = 0
) -> tuple[float, float, float]:
    """Return the F0.5 of ``scores`` minus that of ``baseline``, and its 95% interval by a paired bootstrap."""
    outcomes = np.stack([*image_precision_recall(scores, truth, top), *image_precision_recall(baseline, truth, top)])
    images = outcomes.shape[1]
    if not images:
        return 0.0, 0.0, 0.0
    # Images have few distinct outcomes, so resampling their counts costs the same for any number of images.
    distinct, counts = np.unique(outcomes, axis=1, return_counts=True)
    resampled = np.random.default_rng(seed).multinomial(images, counts / images, BOOTSTRAP_ROUNDS)
    means = distinct @ np.vstack([counts, resampled]).T / images
    gains = f_measure(means[0], means[1]) - f_measure(means[2], means[3])
    low, high = np.percentile(gains[1:], [2.5, 97.5])
    return float(gains[0]), float(low), float(high)


class Relevance(NamedTuple):
    """The graded relevance of ``q`` images to each other, computed a block at a time.

    Images with equal labels form a group. ``group`` [q] numbers them from 0. ``grades`` maps group numbers [b] to their
    relevance [b, all groups], from 0 to 1. No group is more relevant to a group than that group itself.
    """

    group: np.ndarray
    grades: Callable[[np.ndarray], np.ndarray]


def same_category(categories: Sequence[Any] | np.ndarray) -> Relevance:
    """Return a relevance that is 1 for images of the same category, and else 0."""
    names, group = np.unique(np.asarray(categories), return_inverse=True)
    return Relevance(group, lambda groups: (groups[:, None] == np.arange(len(names))).astype(np.float32))


def tag_overlap(truth: np.ndarray) -> Relevance:
    """Return a relevance that is the Jaccard index of two images' true tags, given as bool [q, V]."""
    _, first, group = np.unique(np.packbits(truth, axis=1), axis=0, return_index=True, return_inverse=True)
    tags = truth[first].astype(np.float32)
    sizes = tags.sum(1)

    def grades(groups: np.ndarray) -> np.ndarray:
        common = tags[groups] @ tags.T
        return common / np.maximum(sizes[groups, None] + sizes - common, 1)

    return Relevance(group.ravel(), grades)


def retrieval_metrics(neighbours: np.ndarray, relevance: Relevance) -> dict[str, float]:
    """Return the mean over queries of each metric of ``retrieval_by_query``."""
    return {name: _mean(values) for name, values in retrieval_by_query(neighbours, relevance).items()}


def retrieval_by_query(neighbours: np.ndarray, relevance: Relevance) -> dict[str, np.ndarray]:
    """Return MAP and nDCG for each query. Each of q images queries the others.

    ``neighbours`` [q, k] holds the results, best first, and never the query itself. Ranks beyond k, or marked -1, are
    misses. MAP counts any grade above 0 as relevant and divides by min(depth, relevant images), so a short list gains
    nothing. nDCG takes the grade as the gain. Queries to which no image is relevant are left out.
    """
    depth = max(MAP_DEPTHS)
    padded = np.full((len(neighbours), depth), -1)
    padded[:, : neighbours.shape[1]] = neighbours[:, :depth]
    if (padded == np.arange(len(padded))[:, None]).any():
        raise ValueError("a query is among its own neighbours")
    gains, ideal, relevant = _judge(padded, relevance)
    gains, ideal, relevant = (values[relevant > 0] for values in (gains, ideal, relevant))

    hits = gains > 0
    precisions = hits * hits.cumsum(1) / np.arange(1, depth + 1)
    result = {f"map_at_{k}": precisions[:, :k].sum(1) / np.minimum(k, relevant) for k in MAP_DEPTHS}
    discount = 1 / np.log2(np.arange(NDCG_DEPTH) + 2)
    result[f"ndcg_at_{NDCG_DEPTH}"] = gains[:, :NDCG_DEPTH] @ discount / (ideal @ discount)
    return result


def _judge(neighbours: np.ndarray, relevance: Relevance) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each query, its results' grades, the best possible grades, and the number of relevant images."""
    group, sizes = relevance.group, np.bincount(relevance.group)
    # The ideal ranking needs at most this many images of one group. Rank 0 is the query itself.
    places = NDCG_DEPTH + 1
    columns = np.repeat(np.arange(len(sizes)), np.minimum(sizes, places))
    gains, ideal = np.zeros(neighbours.shape), np.zeros((len(sizes), NDCG_DEPTH))
    relevant = np.zeros(len(sizes))
    step = max(1, BLOCK_CELLS // max(1, len(columns)))
    for start in range(0, len(sizes), step):
        groups = np.arange(start, min(start + step, len(sizes)))
        grades = relevance.grades(groups)
        best = np.sort(grades[:, columns], axis=1)[:, ::-1][:, 1:places]
        ideal[groups, : best.shape[1]] = best
        relevant[groups] = (grades > 0) @ sizes - 1
        queries = np.flatnonzero((group >= start) & (group < start + step))
        gains[queries] = grades[group[queries, None] - start, group[neighbours[queries]]]
    return gains * (neighbours >= 0), ideal[group], relevant[group]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0
