"""Adds, corrects and forgets an index's concepts, all rows at once or none. Whoever calls it holds the lock."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from gpu_hcp.core.errors import InputError, StorageError, UsageError
from gpu_hcp.index.folder import store_model
from gpu_hcp.index.manifest import Kind, Manifest, StoredFile
from gpu_hcp.index.segment import with_columns
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import TAG_COLUMNS, TAUGHT_COLUMNS, untaught_tags, with_taught
from gpu_hcp.io.images import Finder, Source
from gpu_hcp.io.images.source import Picture
from gpu_hcp.io.labels import concept_name
from gpu_hcp.io.labels.words import check_concept_count
from gpu_hcp.model.answers import Answers
from gpu_hcp.model.model import Images, Model
from gpu_hcp.model.taught import Taught, with_lessons
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Query, listed
from gpu_hcp.teaching.classroom import Classroom
from gpu_hcp.teaching.gathering import answers_about, as_seen_now

MAX_TAUGHT, MAX_EXAMPLES, MAX_NAME = 256, 2000, 200
"""Concepts of an index, examples of a concept, and characters of its name."""


@dataclass(frozen=True)
class Teaching:
    """A concept's examples so far, and the photos that reach its threshold."""

    concept: str
    yes: int
    no: int
    matches: int


def checked_name(concept: str) -> str:
    if not (isinstance(concept, str) and 0 < len(name := concept_name(concept)) <= MAX_NAME):
        raise UsageError(f"a concept needs a name of 1 to {MAX_NAME} characters, not {str(concept)[:MAX_NAME]!r}")
    return name


def check_teachable(model: Model, advice: str) -> None:
    if model.embedding_space is None:
        record = model.record
        raise UsageError(
            f"a {record.method} model on {record.features} features has no embeddings, which taught concepts need. "
            + advice
        )


def examples_in(images: Images) -> list[Source]:
    """Files that are not there stay, as the index may hold them."""
    given = images if isinstance(images, str | os.PathLike | Picture) else list(images)
    sources = list(islice(Finder(given, all_may_be_missing=True), MAX_EXAMPLES + 1))
    _check_examples(len(sources))
    if not sources and not (isinstance(given, list) and not given):
        raise InputError(f"there are no photos in {', '.join(map(str, listed(given)))}. Give the examples' files")
    return sources


def teaching_of(concept: str, catalogue: Catalogue, model: Model) -> Teaching:
    yes = model.taught[concept].answers.yes if concept in model.taught else np.empty(0, bool)
    matches = select(Query((concept,)), catalogue, model).allowed.sum() if concept in model.concepts else 0
    return Teaching(concept, int(yes.sum()), int((~yes).sum()), int(matches))


def _check_examples(count: int) -> None:
    if count > MAX_EXAMPLES:
        raise InputError(f"a concept can have {MAX_EXAMPLES:,} examples, and no more. With so many, use gpu-hcp train")


def taught(
    snapshot: Snapshot, model: Model, concept: str, yes: Sequence[Source], no: Sequence[Source], progress: bool
) -> Manifest:
    """What is to be committed, with those examples added."""
    base, catalogue = model.untaught, _catalogue_of(snapshot, model)
    if concept not in model.taught and len(model.taught) >= MAX_TAUGHT:
        raise InputError(f"an index can be taught {MAX_TAUGHT} concepts, and no more. Forget one, or use gpu-hcp train")
    check_concept_count(len({*model.concepts, concept}), snapshot.folder)
    if not (catalogue.embedded & catalogue.usable).any():
        raise InputError(f"{snapshot.folder} holds no photo to tell {concept!r} from. Run gpu-hcp index first")
    earlier = [as_seen_now(model.taught[concept].answers, True, catalogue, base)] if concept in model.taught else []
    given = answers_about([*yes, *no], np.arange(len(yes) + len(no)) < len(yes), catalogue, base)
    _check_examples(len(answers := Answers.joined([*earlier, given])))
    if concept not in base.concepts and not answers.yes.any():
        raise UsageError(f"{concept!r} is not one of the model's own concepts, so it needs at least one yes photo")
    lesson, scores = Classroom(catalogue, base, progress).learn(concept, answers)
    return _rewritten(catalogue, snapshot.manifest, model, model.taught | {concept: lesson}, {concept: scores})


def forgotten(snapshot: Snapshot, model: Model, concept: str) -> Manifest:
    if concept not in model.taught:
        names = list(model.taught)
        known = f"It was taught {', '.join(map(repr, names))}" if names else "Nothing was"
        raise InputError(f"{snapshot.folder} was never taught {concept!r}. {known}")
    rest = {name: lesson for name, lesson in model.taught.items() if name != concept}
    return _rewritten(_catalogue_of(snapshot, model), snapshot.manifest, model, rest, {})


def retaught(snapshot: Snapshot, base: Model, teachers: Sequence[Model], progress: bool) -> Manifest:
    """For rows that hold the tags of ``base``: with all that the ``teachers`` were taught, learned anew."""
    catalogue, lessons, scores = _catalogue_of(snapshot, base), {}, {}
    for concept in dict.fromkeys(concept for each in teachers for concept in each.taught):
        parts = [
            as_seen_now(each.taught[concept].answers, each.sees_as(base), catalogue, base)
            for each in teachers
            if concept in each.taught
        ]
        lessons[concept], scores[concept] = Classroom(catalogue, base, progress).learn(concept, Answers.joined(parts))
    return _rewritten(catalogue, snapshot.manifest, base, lessons, scores)


def _catalogue_of(snapshot: Snapshot, model: Model) -> Catalogue:
    return Catalogue(snapshot, len(model.concepts))


def _rewritten(
    catalogue: Catalogue, manifest: Manifest, old: Model, lessons: dict[str, Taught], scores: Mapping[str, np.ndarray]
) -> Manifest:
    """With new files of tags. A concept with no new ``scores`` keeps those that it has."""
    snapshot, model, entries = catalogue.snapshot, with_lessons(old.untaught, lessons), {}
    if len(snapshot.lost()):
        raise StorageError(snapshot.problems()[-1])
    future, earlier = replace(manifest, model=StoredFile("", model.fingerprint)), list(old.taught)
    for segment, start in snapshot.of_kind(Kind.PHOTOS):
        rows = segment.read([*TAG_COLUMNS, *TAUGHT_COLUMNS], np.arange(segment.entry.rows))
        own = np.empty((len(rows), len(lessons)), np.float32)
        for number, name in enumerate(lessons):
            own[:, number] = (
                scores[name][start:][: len(rows)] if name in scores else rows.taught[:, earlier.index(name)]
            )
        tags = with_taught(untaught_tags(rows), own, model.columns, model.thresholds)
        entries[segment.entry.name] = with_columns(snapshot.folder, segment.entry, tags, future)
    return replace(
        manifest,
        model=store_model(snapshot.folder, model.to_bytes()),
        segments=tuple(entries.get(entry.name, entry) for entry in manifest.segments),
        rescored=manifest.generation + 1,
    )
