"""Fits a scorer and a context to examples, and composes the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from gpu_hcp.core.arrays import beside, on_host
from gpu_hcp.features.names import METHODS
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.labels import Vocabulary
from gpu_hcp.labels.records import tag_matrix, tag_pairs
from gpu_hcp.model.factories import scorer_kind
from gpu_hcp.model.record import ByConcept, ModelRecord
from gpu_hcp.papers.feng_bhanu.context import Context, learned
from gpu_hcp.papers.feng_bhanu.context.calibration import Calibration
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.redundancy import Redundancy, zero_shot_thresholds
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp.training import validation
from gpu_hcp.training.recipe import Recipe

FEW_EXAMPLES = 10
MAX_MAP_LOSS = 0.005
ZERO_SHOT_ALPHA, WALKED_THRESHOLD = 0.4, 0.37
"""The walk spreads a zero-shot score out, so a lower one stands for 0.5. Chosen on two collections' training photos."""


class Corpora(NamedTuple):
    """What else says which concepts occur together."""

    more_tags: Sequence[Sequence[str]] = ()
    """Tag lists that count as the training photos' do."""
    tags: Iterable[Sequence[str]] | None = None
    texts: Iterable[str] | None = None


NO_CORPORA = Corpora()


def fit_record(
    examples: Examples,
    recipe: Recipe,
    options: Options,
    corpora: Corpora = NO_CORPORA,
    unsure: Sequence[Sequence[str]] = (),
) -> ModelRecord:
    """``unsure`` gives each example's concepts that count neither way."""
    doubts = tag_matrix(unsure, examples.concepts) & ~on_host(examples.truth) if any(unsure) else None
    if doubts is not None:
        examples = replace(examples, unsure=beside(doubts, examples.truth))
    kind = scorer_kind(recipe.method, METHODS[recipe.method].regional and isinstance(examples.extractor, Backbone))
    if hasattr(kind, "prepared"):
        examples = kind.prepared(examples, options)
    scorer, held = validation.cross_validate(kind, examples, options, options.progress)
    own, pairs = examples.truth.cpu().numpy(), tag_pairs(corpora.more_tags, examples.concepts)
    more = csr_array((np.ones(len(pairs[0]), bool), pairs), shape=(len(corpora.more_tags), own.shape[1]))
    tags = vstack([csr_array(own), more], format="csr")
    truth, tuning = own[held.rows], min(len(held.rows), tags.shape[0] // 2)
    ignored = None if doubts is None else doubts[held.rows]
    context = Context.fit(
        examples.concepts,
        tags,
        held.scores if ignored is None else held.scores * ~ignored,
        truth,
        tuning_tags=tags[np.delete(np.arange(tags.shape[0]), held.rows[:tuning])],
        tuning_photos=tuning,
        tag_corpus=corpora.tags,
        text_corpus=corpora.texts,
        eta=recipe.eta,
        alpha=recipe.alpha,
        seed=options.seed,
    )
    refined = {how: context.refine(held.scores, how) for how in context.refinements}
    if len(truth) >= learned.MIN_PHOTOS and truth.any():
        fitted, refined["learned"] = learned.Learned.fit(held.scores, truth, context.hierarchy, ignored)
        context = replace(context, learned=fitted)
    calibrated = context.calibrated
    if isinstance(scorer, ZeroShot) and not calibrated and context.walks:
        context = context.with_fixed_walk(ZERO_SHOT_ALPHA) if recipe.alpha is None else context
        context = replace(context, calibrations={"walk": Calibration(1.0, math.log(1 / WALKED_THRESHOLD - 1))})
    measured = validation.summary(refined, truth, context.frequency, ignored)
    refine = context.checked(recipe.refine) if recipe.refine else _best_refinement(context, measured)
    judged = refined[refine] if ignored is None else refined[refine] * ~ignored
    thresholds = validation.thresholds(judged, truth)
    counts = tags.sum(0)
    extractor = examples.extractor
    repeats = None
    if isinstance(scorer, ZeroShot):
        repeats = Redundancy.of(examples.concepts, scorer.lexicon)
        thresholds = thresholds if calibrated else zero_shot_thresholds(scorer.lexicon)
    few = [concept for concept, count in zip(examples.concepts, counts, strict=True) if count < FEW_EXAMPLES]
    return ModelRecord(
        concepts=examples.concepts,
        method=recipe.method,
        features=recipe.features,
        extractor={} if extractor is None else extractor.state(),
        scorer=scorer.state(),
        embedding_space=extractor.spec.space if isinstance(extractor, Backbone) else None,
        thresholds=thresholds,
        by_concept=ByConcept(counts, *validation.precision_recall(judged >= thresholds, truth)),
        refine=refine,
        ground="flat" if recipe.ground == "auto" else recipe.ground,
        context=(context.with_distances() if recipe.ground == "network" else context).state(),
        vocabulary=options.vocabulary or Vocabulary(examples.concepts),
        repeats=repeats,
        calibrated=calibrated,
        training_images=len(examples),
        few_examples=[] if recipe.method == "zero-shot" else few,
        validation=measured,
    )


def _best_refinement(context: Context, measured: dict[str, Any]) -> str:
    """The best F0.5 among those that keep the mAP; of equals, the simplest."""
    if not measured:
        # A walk on an outside text alone has done harm, so it needs validation or asking for.
        return "walk" if context.network.counts.nnz else "none"
    harmless = [how for how in context.refinements if measured[how]["map"] >= measured["none"]["map"] - MAX_MAP_LOSS]
    return max(harmless, key=lambda how: measured[how]["f05"])
