"""Models from words alone, and more words for a model. No photo is read, and torch is not needed."""

from dataclasses import replace

import numpy as np

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.stages import stages_of_a_model
from gpu_hcp.io.labels import Vocabulary
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.everyday import everyday
from gpu_hcp.methods.embedding.leaning import LEAST_PHOTOS, Leaning
from gpu_hcp.methods.embedding.repeats import Repeats, zero_shot_thresholds
from gpu_hcp.methods.embedding.zero_shot import ZeroShot
from gpu_hcp.model.file import FORMAT_VERSION
from gpu_hcp.model.model import Model
from gpu_hcp.model.record import ByConcept, ModelRecord
from gpu_hcp.model.taught import with_lessons
from gpu_hcp.runtimes.spec import ModelSpec


def from_words(vocabulary: Vocabulary, features: str, spec: ModelSpec, device: str, progress: bool) -> Model:
    """A zero-shot model with no context."""
    backbone = _reading_backbone(features, spec, device)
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
        repeats=Repeats.of(vocabulary.concepts, scorer.lexicon),
    )
    return Model(record, device, extractor=backbone)


def with_leaning(model: Model, embeddings: np.ndarray, codes: np.ndarray | None) -> Model:
    """For a model from words, with the context that its own tags give in a sample of a collection."""
    if len(embeddings) < LEAST_PHOTOS:
        raise InputError(f"learning from an index's own tags takes {LEAST_PHOTOS} photos or more. Leave out --index")
    leaning = Leaning.fit(embeddings, model.score_embeddings(embeddings, codes=codes).scores, model.thresholds)
    record = replace(model.record, scorer=model.record.scorer | {"leaning": leaning._asdict()})
    return Model(record, model.device_name, extractor=model.pipeline.extractor)


def with_words(model: Model, added: Vocabulary, progress: bool) -> Model:
    """Concepts that the model was trained on stay as they are, and the others are scored by their names."""
    if model.examples:
        return with_lessons(with_words(model.untaught, added, progress), model.taught, model.examples)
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
            scorer = scorer | {"leaning": Leaning(**record.scorer["leaning"]).among(len(vocabulary.concepts))._asdict()}
        remade.record = replace(remade.record, scorer=scorer, extends=extends)
        return remade
    backbone = _reading_backbone(record.features, spec, model.device_name)
    general, trained = ZeroShot.of(vocabulary, backbone, progress), len(model.context.concepts)
    record = replace(
        record,
        concepts=vocabulary.concepts,
        general=general.state(),
        vocabulary=vocabulary,
        repeats=Repeats.of(vocabulary.concepts, general.lexicon, protected=trained),
        thresholds=np.append(model.thresholds[:trained], zero_shot_thresholds(general.lexicon)[trained:]),
        by_concept=record.by_concept.with_untrained(trained, len(vocabulary.concepts)),
        extends=extends,
        format_version=FORMAT_VERSION,
    )
    extended = Model(record, model.device_name, extractor=backbone)
    extended.skipped = model.skipped
    return extended


def is_from_words(model: Model) -> bool:
    """Whether no label or tag list has taught it what a model made anew from its words would lack."""
    if model.record.context is None:
        return True
    context = model.context
    return model.record.method == "zero-shot" and not (context.frequency.any() or context.has_edges)


def vocabulary_of(model: Model) -> Vocabulary:
    """For a format 1 model of the built-in words, today's built-in words, which include those."""
    if model.record.vocabulary is not None:
        return model.record.vocabulary
    scorer = model.record.scorer
    built_in = is_from_words(model) and np.array_equal(scorer["rows"], np.flatnonzero(scorer["background"]))
    return everyday() if built_in else Vocabulary(model.concepts)


def check_reads_text(features: str, spec: ModelSpec) -> None:
    if not spec.reads_text:
        raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip2, not {features}")


def _reading_backbone(features: str, spec: ModelSpec, device: str) -> Backbone:
    check_reads_text(features, spec)
    return Backbone(spec, checked_device(device, stages_of_a_model(has_backbone=True, has_image_kernels=False)))
