"""Learns concepts again from their answers, and rewrites every row's tags. The caller must hold the index's lock."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.index.answer_tracking import AnswerTracker
from gpu_hcp.index.answers import Answer, latest_answers, with_examples_of
from gpu_hcp.index.folder import store_model
from gpu_hcp.index.manifest import Kind, Manifest, StoredFile
from gpu_hcp.index.segment import with_columns
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import TAG_COLUMNS, TAUGHT_COLUMNS, untaught_tags, with_taught
from gpu_hcp.index.writer import with_answers
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.teaching.concept_trainer import ConceptTrainer
from gpu_hcp.teaching.examples import KnownExamples, examples_for
from gpu_hcp.teaching.identifying import rows_of


class Origin(NamedTuple):
    """An index before a rescore, or one of those that are merged."""

    snapshot: Snapshot
    model: Model | None
    """None if its model file has been lost."""


def check_teachable(model: Model, advice: str) -> None:
    """Raise UsageError, ending in ``advice``, if the model has no embeddings to learn from."""
    if model.embedding_space is None:
        record = model.record
        raise UsageError(
            f"a {record.method} model on {record.features} features has no embeddings, which taught concepts need. "
            + advice
        )


def taught_concepts(answers: Iterable[Answer]) -> list[str]:
    """List the concepts that have at least one standing answer by ``teach``."""
    return list(dict.fromkeys(answer.concept for answer in answers if answer.taught and answer.yes is not None))


def relearned(
    snapshot: Snapshot,
    model: Model,
    answers: Sequence[Answer],
    known: Mapping[str, Sequence[KnownExamples]],
    progress: bool,
) -> Manifest:
    """Learn each concept in ``known`` from its ``answers`` by ``teach``, and return the manifest to commit.

    The rows must hold the tags of ``model``, whose other taught concepts stay. A concept with no such answer left is
    forgotten.
    """
    base, catalogue = model.untaught, Catalogue(snapshot, len(model.concepts))
    taught, examples, scores = dict(model.taught), dict(model.examples), {}
    for concept in known:
        concept_answers = [
            answer for answer in answers if answer.concept == concept and answer.taught and answer.yes is not None
        ]
        if not concept_answers:
            examples.pop(concept, None)
            taught.pop(concept, None)
            continue
        rows = rows_of(concept_answers, catalogue)
        examples[concept] = examples_for(concept_answers, rows, known[concept], catalogue, base)
        if concept in base.concepts or examples[concept].yes.any():
            by_answer = list(zip(concept_answers, rows, strict=True))
            yes_rows = [row for answer, held in by_answer if answer.yes for row in held]
            no_rows = [row for answer, held in by_answer if not answer.yes for row in held]
            trainer = ConceptTrainer(catalogue, base, progress)
            taught[concept], scores[concept] = trainer.learn(concept, examples[concept], yes_rows, no_rows)
        else:  # Negative examples alone cannot define a concept. They are kept in case a later model has it.
            taught.pop(concept, None)
    return _rewritten(catalogue.snapshot, snapshot.manifest, model, base.with_taught(taught, examples), scores)


def carried_over(
    snapshot: Snapshot, origins: Sequence[Origin], model: Model, relearn: bool, progress: bool
) -> Manifest:
    """Carry the answers of the ``origins`` over to rows that are written but not committed, and return the manifest.

    The answers include the examples of ``model``. With ``relearn``, the rows must hold the tags of ``model.untaught``,
    and every taught concept is learned again.
    """
    pooled = []
    for old, old_model in origins:
        old_answers = with_examples_of(old_model, old.answers) if old_model else old.answers
        unchanged = {entry.name for entry in old.manifest.segments}
        new = (segment for segment in snapshot.segments if segment.entry.name not in unchanged)
        pooled += AnswerTracker(old_answers, old).followed(new, snapshot.manifest.generation + 1)
    answers, manifest = with_examples_of(model, latest_answers(pooled)), snapshot.manifest
    if relearn and model.embedding_space is not None and (concepts := taught_concepts(answers)):
        teachers = [model, *(origin.model for origin in origins if origin.model)]
        known = {
            concept: [
                KnownExamples(teacher.examples[concept], teacher.shares_embedding_space(model))
                for teacher in teachers
                if concept in teacher.examples
            ]
            for concept in concepts
        }
        manifest = relearned(snapshot, model.untaught, answers, known, progress)
    elif relearn and any(origin.model and origin.model.examples for origin in origins):
        manifest = relearned(snapshot, model.untaught, answers, {}, progress)
    return with_answers(snapshot.folder, manifest, answers) if answers else manifest


def _rewritten(
    photos: Snapshot, manifest: Manifest, old: Model, new: Model, scores: Mapping[str, np.ndarray]
) -> Manifest:
    """Write the ``new`` model and new tag files. A taught concept that is not in ``scores`` keeps its stored scores."""
    if len(photos.lost()):
        raise StorageError(photos.problems()[0])
    future, earlier, entries = replace(manifest, model=StoredFile("", new.fingerprint)), list(old.taught), {}
    for segment, start in photos.of_kind(Kind.PHOTOS):
        rows = segment.read([*TAG_COLUMNS, *TAUGHT_COLUMNS], np.arange(segment.entry.rows))
        taught_scores = np.empty((len(rows), len(new.taught)), np.float32)
        for number, name in enumerate(new.taught):
            taught_scores[:, number] = (
                scores[name][start:][: len(rows)] if name in scores else rows.taught[:, earlier.index(name)]
            )
        tags = with_taught(untaught_tags(rows), taught_scores, new.columns, new.propagation)
        entries[segment.entry.name] = with_columns(photos.folder, segment.entry, tags, future)
    return replace(
        manifest,
        model=store_model(photos.folder, new.to_bytes()),
        segments=tuple(entries.get(entry.name, entry) for entry in manifest.segments),
        rescored=manifest.generation + 1,
    )
