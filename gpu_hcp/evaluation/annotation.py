"""Measures the accuracy of tags, overall and by concept, and finds the photos with the worst mistakes."""

from typing import Any

import numpy as np

from gpu_hcp.core import metrics
from gpu_hcp.evaluation.predictions import Predictions

WORST_MISTAKES = 48
Record = dict[str, Any]


def measure_tags(
    predictions: Predictions, top: int, trained: np.ndarray | None
) -> tuple[Record, list[Record], list[Record]]:
    """Return the overall metrics, a record for each concept, and a record for each of the worst photos.

    ``trained`` is bool [predicted concepts], and selects those that the per-word metrics average over. With None, they
    cover all concepts.
    """
    concepts, scores, truth = predictions.aligned()
    words = None if trained is None else np.pad(trained, (0, len(concepts) - len(trained)))
    unsure = predictions.unsure_of(concepts)
    overall = {"images": len(truth), "top": top} | metrics.annotation_metrics(scores, truth, top, words, unsure)
    scores = metrics.without(scores, unsure)
    predicted = metrics.top_tags(scores, top)
    columns = (
        truth.sum(0),
        predicted.sum(0),
        *metrics.concept_precision_recall(scores, truth, top),
        metrics.average_precision(scores, truth),
    )
    names = ("concept", "images", "predicted", "precision", "recall", "average_precision")
    rows = zip(concepts, *(column.tolist() for column in columns), strict=True)
    by_concept = [dict(zip(names, row, strict=True)) for row in rows if row[1] or row[2]]

    # A photo's error is the sum of the scores of its wrong tags, plus one minus the score of each missed tag.
    probabilities = scores.clip(0, 1)
    errors = (probabilities * (predicted & ~truth) + (1 - probabilities) * (truth & ~predicted)).sum(1)
    mistakes = [
        {
            "image": predictions.images[row],
            "tags": [
                {"concept": concepts[column], "score": float(scores[row, column])}
                for column in np.argsort(-scores[row], kind="stable")[: predicted[row].sum()]
            ],
            "truth": list(predictions.tags[row]),
        }
        for row in np.argsort(-errors, kind="stable")[: min(WORST_MISTAKES, np.count_nonzero(errors))]
    ]
    by_concept.sort(key=lambda row: (-row["images"], row["concept"]))
    return overall | {"unknown_concepts": len(concepts) - len(predictions.concepts)}, by_concept, mistakes


def measure_confident(predictions: Predictions, thresholds: np.ndarray) -> Record:
    """Return the precision, recall and F1 of the tags that reach ``thresholds`` [predicted concepts].

    They are micro-averaged over all pairs of a photo and a concept. A true concept that the model lacks is a miss.
    """
    concepts, scores, truth = predictions.aligned()
    scores = metrics.without(scores, predictions.unsure_of(concepts))
    confident = scores[:, : len(thresholds)] >= thresholds
    hits = int((confident & truth[:, : len(thresholds)]).sum())
    precision, recall = hits / max(int(confident.sum()), 1), hits / max(int(truth.sum()), 1)
    f1 = float(metrics.f_measure(precision, recall, beta=1))
    return {"confident_precision": precision, "confident_recall": recall, "confident_f1": f1}
