"""Learns concepts anew from their answers, and rewrites every row's tags. Whoever calls it holds the lock."""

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
from gpu_hcp.model.taught import with_lessons
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.teaching.classroom import Classroom
from gpu_hcp.teaching.gathering import KnownExamples, examples_for
from gpu_hcp.teaching.identifying import rows_of


class Origin(NamedTuple):
    """An index before a rescore, or one of those that are merged."""

    snapshot: Snapshot
    model: Model | None
    """None if it has been lost."""


def check_teachable(model: Model, advice: str) -> None:
    if model.embedding_space is None:
        record = model.record
        raise UsageError(
            f"a {record.method} model on {record.features} features has no embeddings, which taught concepts need. "
            + advice
        )


def taught_concepts(answers: Iterable[Answer]) -> list[str]:
    return list(dict.fromkeys(answer.concept for answer in answers if answer.taught and answer.yes is not None))


def relearned(
    snapshot: Snapshot,
    model: Model,
    answers: Sequence[Answer],
    known: Mapping[str, Sequence[KnownExamples]],
    progress: bool,
) -> Manifest:
    """Return what is to be committed once each concept of ``known`` is learned from its taught ``answers``.

    The rows hold the tags of ``model``, whose other lessons stay. A concept with no taught answer left is forgotten.
    """
    base, catalogue = model.untaught, Catalogue(snapshot, len(model.concepts))
    lessons, examples, scores = dict(model.taught), dict(model.examples), {}
    for concept in known:
        own = [answer for answer in answers if answer.concept == concept and answer.taught and answer.yes is not None]
        if not own:
            examples.pop(concept, None)
            lessons.pop(concept, None)
            continue
        rows = rows_of(own, catalogue)
        examples[concept] = examples_for(own, rows, known[concept], catalogue, base)
        if concept in base.concepts or examples[concept].yes.any():
            answered = [row for each in rows for row in each]
            classroom = Classroom(catalogue, base, progress)
            lessons[concept], scores[concept] = classroom.learn(concept, examples[concept], answered)
        else:  # No photos alone cannot say what it is. They are kept for when the model has the concept again.
            lessons.pop(concept, None)
    return _rewritten(catalogue.snapshot, snapshot.manifest, model, with_lessons(base, lessons, examples), scores)


def carried_over(
    snapshot: Snapshot, origins: Sequence[Origin], model: Model, relearn: bool, progress: bool
) -> Manifest:
    """Give rows that are written but not yet committed the answers of the indexes that they came from.

    The answers include the examples of ``model``. With ``relearn``, the rows hold the tags of ``model.untaught``, and
    every taught concept is learned anew.
    """
    pooled = []
    for old, old_model in origins:
        own = with_examples_of(old_model, old.answers) if old_model else old.answers
        unchanged = {entry.name for entry in old.manifest.segments}
        new = (segment for segment in snapshot.segments if segment.entry.name not in unchanged)
        pooled += AnswerTracker(own, old).followed(new, snapshot.manifest.generation + 1)
    answers, manifest = with_examples_of(model, latest_answers(pooled)), snapshot.manifest
    if relearn and model.embedding_space is not None and (concepts := taught_concepts(answers)):
        teachers = [model, *(origin.model for origin in origins if origin.model)]
        known = {
            concept: [
                KnownExamples(each.examples[concept], each.sees_as(model))
                for each in teachers
                if concept in each.examples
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
    """Write new files of tags, and the model. A concept with no new ``scores`` keeps those that it has."""
    if len(photos.lost()):
        raise StorageError(photos.problems()[0])
    future, earlier, entries = replace(manifest, model=StoredFile("", new.fingerprint)), list(old.taught), {}
    for segment, start in photos.of_kind(Kind.PHOTOS):
        rows = segment.read([*TAG_COLUMNS, *TAUGHT_COLUMNS], np.arange(segment.entry.rows))
        own = np.empty((len(rows), len(new.taught)), np.float32)
        for number, name in enumerate(new.taught):
            own[:, number] = (
                scores[name][start:][: len(rows)] if name in scores else rows.taught[:, earlier.index(name)]
            )
        tags = with_taught(untaught_tags(rows), own, new.columns, new.propagation)
        entries[segment.entry.name] = with_columns(photos.folder, segment.entry, tags, future)
    return replace(
        manifest,
        model=store_model(photos.folder, new.to_bytes()),
        segments=tuple(entries.get(entry.name, entry) for entry in manifest.segments),
        rescored=manifest.generation + 1,
    )
