"""Cross-validation, and the metrics and thresholds that training derives from the held-out scores."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gpu_hcp.core.metrics import annotation_metrics, f_measure
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.features.scorer import Examples, Options, Scorer

FOLDS = 5
MIN_PHOTOS = 10
"""With fewer photos than this, none is held out."""
ENOUGH_PHOTOS = 5000
"""No further fold is held out once this many photos have been scored."""
SCORED_AT_ONCE = 256

UNCALIBRATED_THRESHOLD = 0.5
MIN_THRESHOLD = 0.05
OWN_THRESHOLD_EXAMPLES = 10
"""With this many held-out examples, a concept's own best threshold has the same weight as the shared one."""


class HeldOut(NamedTuple):
    """Training photos' ``rows`` [m], in random order, and their ``scores`` [m, V] from scorers fitted without them."""

    rows: np.ndarray
    scores: np.ndarray


def cross_validate(
    scorer_class: type[Scorer], examples: Examples, options: Options, progress: bool = False
) -> tuple[Scorer, HeldOut]:
    """Return the scorer fitted to all the examples, and held-out scores from up to ``FOLDS`` folds."""
    order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(options.seed))
    folds = order.tensor_split(FOLDS) if len(examples) >= MIN_PHOTOS else ()
    fold_count = min(len(folds), -(-FOLDS * ENOUGH_PHOTOS // max(1, len(examples))))
    scores = [np.empty((0, len(examples.concepts)), np.float32)]
    with progress_bar("fitting", fold_count + 1, progress and fold_count > 0, unit="fit") as bar:
        for fold in range(fold_count):
            scorer = scorer_class.fit(examples[torch.cat(folds[:fold] + folds[fold + 1 :])], options)
            for part in folds[fold].split(SCORED_AT_ONCE):
                scores.append(scorer.score(examples.features[part]).cpu().numpy())
            bar.update()
        scorer = scorer_class.fit(examples, options)
        bar.update()
    joined = np.concatenate(scores)
    return scorer, HeldOut(order[: len(joined)].numpy(), joined)


def summary(
    refined: dict[str, np.ndarray], truth: np.ndarray, frequency: np.ndarray, unsure: np.ndarray | None = None
) -> dict[str, Any]:
    """Return the metrics of the frequency prior and of each refinement's scores [m, V], or {} if no label is true."""
    if not truth.any():
        return {}
    rows = {"prior": np.broadcast_to(frequency, truth.shape), **refined}
    return {"images": len(truth)} | {
        name: annotation_metrics(scores, truth, unsure=unsure) for name, scores in rows.items()
    }


def thresholds(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each concept's threshold of best F1, shrunk towards the best threshold shared by all, float32 [V]."""
    if not truth.any():
        return np.full(truth.shape[1], UNCALIBRATED_THRESHOLD, np.float32)
    shared = _best_threshold(scores.ravel(), truth.ravel())
    per_concept = np.array([_best_threshold(*column) for column in zip(scores.T, truth.T, strict=True)])
    weight = truth.sum(0) / (truth.sum(0) + OWN_THRESHOLD_EXAMPLES)
    return np.maximum(weight * per_concept + (1 - weight) * shared, MIN_THRESHOLD).astype(np.float32)


def precision_recall(confident: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each concept's precision and recall [V]. They are NaN if it was never predicted, or never true."""
    with np.errstate(invalid="ignore"):
        hits = (confident & truth).sum(0)
        return hits / confident.sum(0), hits / truth.sum(0)


def _best_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return the threshold of best F1, halfway between the last score that it accepts and the first it rejects."""
    ranked, positives = np.sort(scores), np.sort(scores[truth])
    # F1 rises only at a true pair's score. Trying just those needs far less memory than trying every score.
    lowest = np.unique(np.append(positives[positives > 0], ranked[-1]))[::-1]
    rejected, hits = ranked.searchsorted(lowest), len(positives) - positives.searchsorted(lowest)
    best = f_measure(hits / (len(ranked) - rejected), hits / max(len(positives), 1), beta=1).argmax()
    return (float(lowest[best]) + (float(ranked[rejected[best] - 1]) if rejected[best] else 0)) / 2
