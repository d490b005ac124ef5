"""Fits a scorer and a context model to examples, and assembles the model's record."""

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
from gpu_hcp.model.factories import scorer_class_for
from gpu_hcp.model.record import ByConcept, ModelRecord
from gpu_hcp.papers.feng_bhanu.context import Context, learned
from gpu_hcp.papers.feng_bhanu.context.calibration import Calibration
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.redundancy import Redundancy, zero_shot_thresholds
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp.training import validation
from gpu_hcp.training.recipe import Recipe

FEW_EXAMPLES = 10
"""A concept with fewer examples than this is reported to the user."""
MAX_MAP_LOSS = 0.005
"""A refinement is chosen automatically only if it loses no more than this much mAP."""
ZERO_SHOT_ALPHA, WALKED_THRESHOLD = 0.4, 0.37
"""The random walk's strength and its threshold, for a zero-shot model with no labelled photos to tune them on.

The walk spreads a score over other concepts, so a lower value corresponds to the usual threshold. Both were chosen on
the training photos of two collections.
"""


class Corpora(NamedTuple):
    """Other evidence of which concepts occur together, besides the training photos' labels."""

    more_tags: Sequence[Sequence[str]] = ()
    """Tag lists that are counted together with those of the training photos."""
    tags: Iterable[Sequence[str]] | None = None
    """The tag corpus."""
    texts: Iterable[str] | None = None
    """The documents of the text corpus."""


NO_CORPORA = Corpora()


def fit_record(
    examples: Examples,
    recipe: Recipe,
    options: Options,
    corpora: Corpora = NO_CORPORA,
    unsure: Sequence[Sequence[str]] = (),
) -> ModelRecord:
    """Fit the scorer, then the context and thresholds on held-out scores, and return the model's record.

    ``unsure`` lists, for each example, the concepts that count as neither present nor absent.
    """
    unsure_mask = tag_matrix(unsure, examples.concepts) & ~on_host(examples.truth) if any(unsure) else None
    if unsure_mask is not None:
        examples = replace(examples, unsure=beside(unsure_mask, examples.truth))
    on_regions = METHODS[recipe.method].regional and isinstance(examples.extractor, Backbone)
    scorer_class = scorer_class_for(recipe.method, on_regions)
    if hasattr(scorer_class, "prepared"):
        examples = scorer_class.prepared(examples, options)
    scorer, held_out = validation.cross_validate(scorer_class, examples, options, options.progress)

    photo_tags = examples.truth.cpu().numpy()
    pairs = tag_pairs(corpora.more_tags, examples.concepts)
    more_tags = csr_array((np.ones(len(pairs[0]), bool), pairs), shape=(len(corpora.more_tags), photo_tags.shape[1]))
    tags = vstack([csr_array(photo_tags), more_tags], format="csr")
    truth = photo_tags[held_out.rows]
    tuning_count = min(len(held_out.rows), tags.shape[0] // 2)
    ignored = None if unsure_mask is None else unsure_mask[held_out.rows]
    context = Context.fit(
        examples.concepts,
        tags,
        held_out.scores if ignored is None else held_out.scores * ~ignored,
        truth,
        tuning_tags=tags[np.delete(np.arange(tags.shape[0]), held_out.rows[:tuning_count])],
        tuning_photos=tuning_count,
        tag_corpus=corpora.tags,
        text_corpus=corpora.texts,
        eta=recipe.eta,
        alpha=recipe.alpha,
        seed=options.seed,
    )
    refined = {refinement: context.refine(held_out.scores, refinement) for refinement in context.refinements}
    if len(truth) >= learned.MIN_PHOTOS and truth.any():
        fitted, refined["learned"] = learned.Learned.fit(held_out.scores, truth, context.hierarchy, ignored)
        context = replace(context, learned=fitted)
    calibrated = context.calibrated
    if isinstance(scorer, ZeroShot) and not calibrated and context.walks:
        if recipe.alpha is None:
            context = context.with_fixed_walk(ZERO_SHOT_ALPHA)
        threshold = scorer.calibrator.threshold if scorer.calibrator else 0.5
        offset = math.log(1 / WALKED_THRESHOLD - 1) - math.log(1 / threshold - 1)
        context = replace(context, calibrations={"walk": Calibration(1.0, offset)})

    metrics = validation.summary(refined, truth, context.frequency, ignored)
    refine = context.checked(recipe.refine) if recipe.refine else _best_refinement(context, metrics)
    final_scores = refined[refine] if ignored is None else refined[refine] * ~ignored
    thresholds = validation.thresholds(final_scores, truth)
    counts = tags.sum(0)
    extractor = examples.extractor
    redundancy = None
    if isinstance(scorer, ZeroShot):
        redundancy = Redundancy.of(examples.concepts, scorer)
        if not calibrated:
            thresholds = zero_shot_thresholds(scorer)
            calibrated = scorer.calibrator is not None and refine == "none"
    rare_concepts = [concept for concept, count in zip(examples.concepts, counts, strict=True) if count < FEW_EXAMPLES]
    return ModelRecord(
        concepts=examples.concepts,
        method=recipe.method,
        features=recipe.features,
        extractor={} if extractor is None else extractor.state(),
        scorer=scorer.state(),
        embedding_space=extractor.spec.space if isinstance(extractor, Backbone) else None,
        thresholds=thresholds,
        by_concept=ByConcept(counts, *validation.precision_recall(final_scores >= thresholds, truth)),
        refine=refine,
        ground="flat" if recipe.ground == "auto" else recipe.ground,
        context=(context.with_distances() if recipe.ground == "network" else context).state(),
        vocabulary=options.vocabulary or Vocabulary(examples.concepts),
        repeats=redundancy,
        calibrated=calibrated,
        training_images=len(examples),
        few_examples=[] if recipe.method == "zero-shot" else rare_concepts,
        validation=metrics,
    )


def _best_refinement(context: Context, metrics: dict[str, Any]) -> str:
    """Return the refinement with the best F0.5 among those that keep the mAP. A tie goes to the simplest."""
    if not metrics:
        # A walk based on a text corpus alone can lower accuracy, so it is used only if validated or requested.
        return "walk" if context.network.counts.nnz else "none"
    least_map = metrics["none"]["map"] - MAX_MAP_LOSS
    harmless = [refinement for refinement in context.refinements if metrics[refinement]["map"] >= least_map]
    return max(harmless, key=lambda refinement: metrics[refinement]["f05"])
