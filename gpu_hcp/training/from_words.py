"""Builds models from words alone, and changes a model's words. No photo is read, and torch is not needed."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.stages import stages_of_a_model
from gpu_hcp.labels import Vocabulary, Words, as_vocabulary
from gpu_hcp.model.model import Model
from gpu_hcp.model.record import FORMAT_VERSION, ByConcept, ModelRecord, to_bytes
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday.languages import with_language
from gpu_hcp.tagging.redundancy import Redundancy, zero_shot_thresholds
from gpu_hcp.tagging.self_training import LEAST_PHOTOS, SAMPLE_PHOTOS, SelfTraining
from gpu_hcp.tagging.word_choice import WordChoice
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp.training.stored_words import choice_of, is_from_words

if TYPE_CHECKING:
    from gpu_hcp.training.from_index import EmbeddingSource

_MAX_SAMPLE_SCORES = 20_000_000
"""The limit on photos times concepts in the sample for self-training."""


def users_words(words: Words | None, language: str | None) -> Vocabulary | None:
    """Read one of the user's lists, if it is given, and settle its language."""
    return None if words is None else with_language(as_vocabulary(words), language)


class WordChanges(NamedTuple):
    """The options ``--add``, ``--drop`` and ``--keep-general``. It is false if none is given."""

    added: Vocabulary | None = None
    dropped: Vocabulary | None = None
    adds_built_in: bool = False

    @classmethod
    def read(cls, add: Words | None, drop: Words | None, language: str | None) -> "WordChanges":
        return cls(users_words(add, language), users_words(drop, language))

    def __bool__(self) -> bool:
        return self != NO_CHANGES

    def applied_to(self, choice: WordChoice, spec: ModelSpec | None, device: str) -> WordChoice:
        """Return the changed choice. The backbone of ``spec``, if it reads text, recognises a dropped word's names."""
        choice = replace(choice.adding(self.added), built_in=choice.built_in or self.adds_built_in)
        if self.dropped is None:
            return choice
        backbone = _backbone("", spec, device) if spec and spec.reads_text else None
        return choice.dropping(self.dropped, backbone)


NO_CHANGES = WordChanges()


def from_words(choice: WordChoice, features: str, spec: ModelSpec, device: str, progress: bool) -> Model:
    """Return a zero-shot model of the chosen words, with no context."""
    backbone, vocabulary = _backbone(features, spec, device), choice.vocabulary()
    scorer = ZeroShot.of(vocabulary, backbone, progress)
    record = ModelRecord(
        concepts=vocabulary.concepts,
        method="zero-shot",
        features=features,
        extractor=backbone.state(),
        scorer=scorer.state(),
        embedding_space=spec.space,
        thresholds=zero_shot_thresholds(scorer),
        by_concept=ByConcept.untrained(len(vocabulary.concepts)),
        vocabulary=vocabulary,
        word_choice=choice,
        repeats=Redundancy.of(vocabulary.concepts, scorer),
        calibrated=scorer.calibrator is not None,
    )
    return Model(record, device, extractor=backbone)


def with_self_training(model: Model, index: "EmbeddingSource") -> Model:
    """Return a model from words with a correction learned from its own tags in a sample of an index's photos."""
    sample = index.sample(min(SAMPLE_PHOTOS, _MAX_SAMPLE_SCORES // len(model.concepts)))
    if len(embeddings := sample["embedding"]) < LEAST_PHOTOS:
        raise InputError(f"learning from an index's own tags takes {LEAST_PHOTOS} photos or more. Leave out --index")
    scores = model.score_embeddings(embeddings, codes=sample.get("code"))["scores"]
    return _with_correction(model, SelfTraining.fit(embeddings, scores, model.thresholds))


def with_words(model: Model, changes: WordChanges, progress: bool, language: str | None = None) -> Model:
    """Return the model with its words changed, or with none changed but scored as today.

    Trained concepts stay as they are, and the others are scored by name. ``language`` replaces that of its own words.
    """
    if model.examples:
        base = with_words(model.untaught, changes, progress, language)
        # A correction goes with the concept that it builds on. Its examples stay, in case that returns.
        taught = {
            name: each
            for name, each in model.taught.items()
            if not each.corrects or (each.alias_of or name) in base.concepts
        }
        return base.with_taught(taught, model.examples)
    record, spec, choice = model.record, model.spec, choice_of(model)
    if spec is None:
        raise UsageError(
            f"the words of a {record.method} model on {record.features} features cannot be changed. "
            "Use a linear or zero-shot model on siglip2"
        )
    if language is not None:
        choice = replace(choice, own=with_language(choice.own, language))
    choice = changes.applied_to(choice, spec, model.device_name)
    extends = [*record.extends, model.fingerprint]
    if not is_from_words(model):
        return _with_general_words(model, choice, extends, progress)
    remade = from_words(choice, record.features, spec, model.device_name, progress)
    remade.record = replace(remade.record, ground=record.ground, extends=extends)
    # A correction that was learned for uncalibrated scores does not fit calibrated ones.
    if "leaning" in record.scorer and record.calibrated == remade.record.calibrated:
        return _with_correction(remade, SelfTraining(**record.scorer["leaning"]).among(model.concepts, remade.concepts))
    return remade


def with_todays_tagging(model: Model, index: "EmbeddingSource", progress: bool) -> Model:
    """Return an index's untaught model, with all concepts that it scores by name alone scored as they are today."""
    if not (model.record.general or is_from_words(model)):
        return model
    remade = with_words(model, NO_CHANGES, progress)
    if _is_same_tagging(remade.record, model.record):
        return model
    lost_correction = "leaning" in model.record.scorer and "leaning" not in remade.record.scorer
    can_learn = lost_correction and index.regions and len(index.sample(LEAST_PHOTOS)["embedding"]) == LEAST_PHOTOS
    return with_self_training(remade, index) if can_learn else remade


def _is_same_tagging(new: ModelRecord, old: ModelRecord) -> bool:
    return to_bytes(replace(new, extends=old.extends).state()) == to_bytes(old.state())


def _with_general_words(model: Model, choice: WordChoice, extends: list[str], progress: bool) -> Model:
    """Return a trained model whose other concepts are the chosen ones, scored by name."""
    record, trained, chosen = model.record, model.context.concepts, choice.vocabulary()
    if lost := set(trained).intersection(choice_of(model).vocabulary().concepts).difference(chosen.concepts):
        raise UsageError(f"the model was trained on {min(lost)!r}, so it cannot be dropped. Train again with --drop")
    assert model.spec is not None
    vocabulary, backbone = Vocabulary(trained).joined(chosen), _backbone(record.features, model.spec, model.device_name)
    general = ZeroShot.of(vocabulary, backbone, progress)
    record = replace(
        record,
        concepts=vocabulary.concepts,
        general=general.state(),
        vocabulary=vocabulary,
        word_choice=choice,
        repeats=Redundancy.of(vocabulary.concepts, general, protected=len(trained)),
        thresholds=np.append(model.thresholds[: len(trained)], zero_shot_thresholds(general)[len(trained) :]),
        by_concept=record.by_concept.with_untrained(len(trained), len(vocabulary.concepts)),
        extends=extends,
        format_version=FORMAT_VERSION,
    )
    extended = Model(record, model.device_name, extractor=backbone)
    extended.skipped = model.skipped
    return extended


def _with_correction(model: Model, self_training: SelfTraining) -> Model:
    record = replace(model.record, scorer=model.record.scorer | {"leaning": self_training._asdict()})
    return Model(record, model.device_name, extractor=model.pipeline.extractor)


def check_has_text_encoder(features: str, spec: ModelSpec) -> None:
    """Raise UsageError unless the backbone has a text encoder."""
    if not spec.reads_text:
        raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip2, not {features}")


def _backbone(features: str, spec: ModelSpec, device: str) -> Backbone:
    check_has_text_encoder(features, spec)
    return Backbone(spec, checked_device(device, stages_of_a_model(has_backbone=True, has_image_kernels=False)))
