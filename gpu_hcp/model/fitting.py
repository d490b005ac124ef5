"""Fits a scorer and a context to examples, and composes the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.zero_shot import CONFIDENT_SHARE, ZeroShot
from gpu_hcp.methods.extractor import Embedder
from gpu_hcp.methods.feng_bhanu.context import Context, learned
from gpu_hcp.methods.feng_bhanu.context.calibration import Calibration
from gpu_hcp.methods.feng_bhanu.context.distance import scaled_pairs
from gpu_hcp.methods.method_names import METHODS, scorer_class
from gpu_hcp.methods.scorer import Examples, Options
from gpu_hcp.model import validation

FEW_EXAMPLES = 10
MAX_MAP_LOSS = 0.005


def fit_tree(
    examples: Examples,
    method: str,
    features: str,
    refine: str | None,
    options: Options,
    *,
    more_tags: np.ndarray | None = None,
    tag_corpus: Iterable[Sequence[str]] | None = None,
    text_corpus: Iterable[str] | None = None,
    progress: bool = False,
) -> Tree:
    """The stored form of a model. ``more_tags`` (bool [k, V]) are tag lists with no photo, for the context."""
    scorer, held = validation.cross_validate(scorer_class(method), examples, options, progress)
    tags = examples.truth.cpu().numpy()
    tags = tags if more_tags is None else np.concatenate([tags, more_tags])
    truth, tuning = tags[held.rows], min(len(held.rows), len(tags) // 2)
    context = Context.fit(
        examples.concepts,
        tags,
        held.scores,
        truth,
        tuning_tags=np.delete(tags, held.rows[:tuning], 0),
        tuning_photos=tuning,
        tag_corpus=tag_corpus,
        text_corpus=text_corpus,
        seed=options.seed,
    )
    refined = {how: context.refine(held.scores, how) for how in context.refinements}
    if len(truth) >= learned.MIN_PHOTOS and truth.any():
        fitted, refined["learned"] = learned.Learned.fit(held.scores, truth, context.hierarchy)
        context = replace(context, learned=fitted)
    names = scorer if isinstance(scorer, ZeroShot) else getattr(scorer, "names", None)
    if names is not None and not context.network.similarity.nnz:
        context = replace(context, distances=scaled_pairs(names.angles()))
    calibrated = context.calibrated
    if scorer is names and not calibrated:
        # Shares of a thousand words are all small. This map puts a confident one at the usual threshold.
        rough = Calibration(1.0, math.log(1 / CONFIDENT_SHARE))
        context = replace(context, calibrations=dict.fromkeys(context.refinements, rough))
    measured = validation.summary(refined, truth, context.frequency)
    refine = context.checked(refine) if refine else _best_refinement(context, measured)
    thresholds = validation.thresholds(refined[refine], truth)
    counts = tags.sum(0)
    extractor = examples.extractor
    embedder = extractor if isinstance(extractor, Embedder) and not METHODS[method].regional else None
    return {
        "concepts": examples.concepts,
        "method": method,
        "features": features,
        "refine": refine,
        "extractor": {} if extractor is None else extractor.state(),
        "scorer": scorer.state(),
        "context": context.state(),
        "embedding_space": embedder and embedder.space,
        "calibrated": calibrated,
        "thresholds": thresholds,
        "training_images": len(examples),
        "few_examples": [
            concept
            for concept, count in zip(examples.concepts, counts, strict=True)
            if count < FEW_EXAMPLES and method != "zero-shot"
        ],
        "validation": measured,
        "by_concept": {"examples": counts} | validation.precision_recall(refined[refine] >= thresholds, truth),
    }


def _best_refinement(context: Context, measured: dict[str, Any]) -> str:
    """The best F0.5 among those that keep the mAP; of equals, the simplest."""
    if not measured:
        # A walk on an outside text alone has done harm, so it needs validation or asking for.
        return "walk" if context.network.counts.nnz else "none"
    harmless = [how for how in context.refinements if measured[how]["map"] >= measured["none"]["map"] - MAX_MAP_LOSS]
    return max(harmless, key=lambda how: measured[how]["f05"])
