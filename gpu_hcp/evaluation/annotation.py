"""How good the tags are: overall, by concept, and at their worst."""

from typing import Any

import numpy as np

from gpu_hcp.core import metrics
from gpu_hcp.evaluation.predictions import Predictions

WORST_MISTAKES = 48
Record = dict[str, Any]


def judge_tags(
    predictions: Predictions, top: int, trained: np.ndarray | None
) -> tuple[Record, list[Record], list[Record]]:
    """The metrics, a record for each concept, and the worst photos.

    The word metrics cover the predicted concepts where bool ``trained`` holds or, without it, all concepts.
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

    # Confidence in wrong tags, and the lack of it in missed ones.
    chances = scores.clip(0, 1)
    blame = (chances * (predicted & ~truth) + (1 - chances) * (truth & ~predicted)).sum(1)
    mistakes = [
        {
            "image": predictions.images[row],
            "tags": [
                {"concept": concepts[column], "score": float(scores[row, column])}
                for column in np.argsort(-scores[row], kind="stable")[: predicted[row].sum()]
            ],
            "truth": list(predictions.tags[row]),
        }
        for row in np.argsort(-blame, kind="stable")[: min(WORST_MISTAKES, np.count_nonzero(blame))]
    ]
    by_concept.sort(key=lambda row: (-row["images"], row["concept"]))
    return overall | {"unknown_concepts": len(concepts) - len(predictions.concepts)}, by_concept, mistakes


def judge_confident(predictions: Predictions, thresholds: np.ndarray) -> Record:
    """Over all pairs of a photo and a concept. A true concept that the model lacks is a miss."""
    concepts, scores, truth = predictions.aligned()
    scores = metrics.without(scores, predictions.unsure_of(concepts))
    sure = scores[:, : len(thresholds)] >= thresholds
    hits = int((sure & truth[:, : len(thresholds)]).sum())
    precision, recall = hits / max(int(sure.sum()), 1), hits / max(int(truth.sum()), 1)
    f1 = float(metrics.f_measure(precision, recall, beta=1))
    return {"confident_precision": precision, "confident_recall": recall, "confident_f1": f1}
