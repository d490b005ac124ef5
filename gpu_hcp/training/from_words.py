"""Builds models from words alone, and adds words to a model. No photo is read, and torch is not needed."""

from dataclasses import replace

import numpy as np

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.stages import stages_of_a_model
from gpu_hcp.labels import Vocabulary
from gpu_hcp.model.model import Model
from gpu_hcp.model.record import FORMAT_VERSION, ByConcept, ModelRecord
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.redundancy import Redundancy, zero_shot_thresholds
from gpu_hcp.tagging.self_training import LEAST_PHOTOS, SelfTraining
from gpu_hcp.tagging.zero_shot import ZeroShot


def from_words(vocabulary: Vocabulary, features: str, spec: ModelSpec, device: str, progress: bool) -> Model:
    """Return a zero-shot model of the vocabulary, with no context."""
    backbone = _backbone_with_text_encoder(features, spec, device)
    scorer = ZeroShot.of(vocabulary, backbone, progress)
    record = ModelRecord(
        concepts=vocabulary.concepts,
        method="zero-shot",
        features=features,
        extractor=backbone.state(),
        scorer=scorer.state(),
        embedding_space=spec.space,
        thresholds=zero_shot_thresholds(scorer.lexicon),
        by_concept=ByConcept.untrained(len(vocabulary.concepts)),
        vocabulary=vocabulary,
        repeats=Redundancy.of(vocabulary.concepts, scorer.lexicon),
    )
    return Model(record, device, extractor=backbone)


def with_self_training(model: Model, embeddings: np.ndarray, codes: np.ndarray | None) -> Model:
    """Return a model from words with a correction learned from its own tags in a sample of a collection.

    ``embeddings`` is [n, d], and ``codes`` are the same photos' patch codes, if there are any.
    """
    if len(embeddings) < LEAST_PHOTOS:
        raise InputError(f"learning from an index's own tags takes {LEAST_PHOTOS} photos or more. Leave out --index")
    scores = model.score_embeddings(embeddings, codes=codes)["scores"]
    self_training = SelfTraining.fit(embeddings, scores, model.thresholds)
    record = replace(model.record, scorer=model.record.scorer | {"leaning": self_training._asdict()})
    return Model(record, model.device_name, extractor=model.pipeline.extractor)


def with_words(model: Model, added: Vocabulary, progress: bool) -> Model:
    """Return the model with more concepts. Trained concepts stay as they are, and the others are scored by name."""
    if model.examples:
        return with_words(model.untaught, added, progress).with_taught(model.taught, model.examples)
    record, spec = model.record, model.spec
    if spec is None:
        raise UsageError(
            f"words cannot be added to a {record.method} model on {record.features} features. "
            "Use a linear or zero-shot model on siglip2"
        )
    vocabulary = vocabulary_of(model).joined(added)
    extends = [*record.extends, model.fingerprint]
    if is_from_words(model):
        remade = from_words(vocabulary, record.features, spec, model.device_name, progress)
        scorer = remade.record.scorer
        if "leaning" in record.scorer:
            self_training = SelfTraining(**record.scorer["leaning"]).among(len(vocabulary.concepts))
            scorer = scorer | {"leaning": self_training._asdict()}
        remade.record = replace(remade.record, scorer=scorer, extends=extends)
        return remade
    backbone = _backbone_with_text_encoder(record.features, spec, model.device_name)
    general, trained_count = ZeroShot.of(vocabulary, backbone, progress), len(model.context.concepts)
    record = replace(
        record,
        concepts=vocabulary.concepts,
        general=general.state(),
        vocabulary=vocabulary,
        repeats=Redundancy.of(vocabulary.concepts, general.lexicon, protected=trained_count),
        thresholds=np.append(model.thresholds[:trained_count], zero_shot_thresholds(general.lexicon)[trained_count:]),
        by_concept=record.by_concept.with_untrained(trained_count, len(vocabulary.concepts)),
        extends=extends,
        format_version=FORMAT_VERSION,
    )
    extended = Model(record, model.device_name, extractor=backbone)
    extended.skipped = model.skipped
    return extended


def is_from_words(model: Model) -> bool:
    """Return whether the model has learned nothing from labels or tag lists, and so can be rebuilt from its words."""
    if model.record.context is None:
        return True
    context = model.context
    return model.record.method == "zero-shot" and not (context.frequency.any() or context.has_edges)


def vocabulary_of(model: Model) -> Vocabulary:
    """Return the model's vocabulary.

    A model of format 1 stores none. If it was made from the built-in words, it gets the current built-in vocabulary,
    which includes those.
    """
    if model.record.vocabulary is not None:
        return model.record.vocabulary
    scorer = model.record.scorer
    built_in = is_from_words(model) and np.array_equal(scorer["rows"], np.flatnonzero(scorer["background"]))
    return everyday() if built_in else Vocabulary(model.concepts)


def check_has_text_encoder(features: str, spec: ModelSpec) -> None:
    """Raise UsageError unless the backbone has a text encoder."""
    if not spec.reads_text:
        raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip2, not {features}")


def _backbone_with_text_encoder(features: str, spec: ModelSpec, device: str) -> Backbone:
    check_has_text_encoder(features, spec)
    return Backbone(spec, checked_device(device, stages_of_a_model(has_backbone=True, has_image_kernels=False)))
