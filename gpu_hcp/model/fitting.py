"""Fits a scorer and a context to examples, and composes the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_hcp.io.labels import Vocabulary
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.lexicon import angles
from gpu_hcp.methods.embedding.repeats import Repeats, zero_shot_thresholds
from gpu_hcp.methods.embedding.zero_shot import ZeroShot
from gpu_hcp.methods.feng_bhanu.context import Context, learned
from gpu_hcp.methods.feng_bhanu.context.calibration import Calibration
from gpu_hcp.methods.feng_bhanu.context.distance import scaled_pairs
from gpu_hcp.methods.method_names import scorer_class
from gpu_hcp.methods.scorer import Examples, Options
from gpu_hcp.model import validation

FEW_EXAMPLES = 10
MAX_MAP_LOSS = 0.005
ZERO_SHOT_ALPHA, WALKED_THRESHOLD = 0.4, 0.37
"""The walk spreads a zero-shot score out, so a lower one stands for 0.5. Chosen on two collections' training photos."""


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
    kind = scorer_class(method)
    if hasattr(kind, "prepared"):
        examples = kind.prepared(examples, options)
    scorer, held = validation.cross_validate(kind, examples, options, progress)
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
        context = replace(context, distances=scaled_pairs(angles(names.texts)))
    calibrated = context.calibrated
    if scorer is names and not calibrated and context.matrix is not None:
        context = context.with_fixed_walk(ZERO_SHOT_ALPHA)
        context = replace(context, calibrations={"walk": Calibration(1.0, math.log(1 / WALKED_THRESHOLD - 1))})
    measured = validation.summary(refined, truth, context.frequency)
    refine = context.checked(refine) if refine else _best_refinement(context, measured)
    thresholds = validation.thresholds(refined[refine], truth)
    counts = tags.sum(0)
    extractor = examples.extractor
    of_words: Tree = {"vocabulary": (options.vocabulary or Vocabulary(examples.concepts)).state()}
    if isinstance(scorer, ZeroShot):
        of_words["repeats"] = Repeats.of(examples.concepts, scorer.lexicon).state()
        thresholds = thresholds if calibrated else zero_shot_thresholds(scorer.lexicon)
    return of_words | {
        "concepts": examples.concepts,
        "method": method,
        "features": features,
        "refine": refine,
        "extractor": {} if extractor is None else extractor.state(),
        "scorer": scorer.state(),
        "context": context.state(),
        "embedding_space": extractor.spec.space if isinstance(extractor, Backbone) else None,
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
