"""Records the answers given to ``tag`` and ``teach``, and takes them back. The caller must hold the index's lock."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.index.answers import Answer, latest_answers, next_time, with_examples_of
from gpu_hcp.index.manifest import Manifest
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import with_answers
from gpu_hcp.labels import concept_name
from gpu_hcp.labels.words import check_concept_count
from gpu_hcp.model.model import Images, Model
from gpu_hcp.readers import Source
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.teaching.examples import KnownExamples, read_examples
from gpu_hcp.teaching.identifying import Identified, identify, sources_in
from gpu_hcp.teaching.relearning import relearned

MAX_TAUGHT, MAX_EXAMPLES, MAX_NAME = 256, 2000, 200
"""The limits on an index's taught concepts, on one concept's examples, and on the characters of its name."""
MAX_ANSWERS = 100_000
"""The limit on an index's answers. Every search reads them all."""
_NAMED_PHOTOS = 10


def checked_name(concept: str) -> str:
    """Return a concept's normalised name. Raise UsageError if it is empty or too long."""
    if not (isinstance(concept, str) and 0 < len(name := concept_name(concept)) <= MAX_NAME):
        raise UsageError(f"a concept needs a name of 1 to {MAX_NAME} characters, not {str(concept)[:MAX_NAME]!r}")
    return name


@dataclass(frozen=True)
class NewAnswers:
    """What one call of ``tag`` or ``teach`` says about a concept."""

    concept: str
    yes: list[Source]
    no: list[Source]
    undo: list[Source]
    teaches: bool

    @classmethod
    def of(cls, concept: str, yes: Images, no: Images, undo: Images, teaches: bool, snapshot: Snapshot) -> Self:
        """List the photos of each argument, and check the name and the limits."""
        limit = MAX_EXAMPLES if teaches else MAX_ANSWERS
        name, lists = checked_name(concept), ((yes, limit), (no, limit), (undo, MAX_ANSWERS))
        yes_photos, no_photos, undone = (sources_in(images, most, snapshot) for images, most in lists)
        given = cls(name, yes_photos, no_photos, undone, teaches)
        _check_counts(examples=len(given.yes + given.no) if teaches else 0, answers=len(given.yes + given.no))
        _check_counts(examples=0, answers=len(given.undo))
        return given

    def __bool__(self) -> bool:
        return bool(self.yes or self.no or self.undo)


def answered(snapshot: Snapshot, model: Model, given: NewAnswers, progress: bool) -> Manifest:
    """Apply new answers, and return the manifest to commit. Rows are rewritten only if the concept is learned again."""
    concept, catalogue = given.concept, Catalogue(snapshot, len(model.concepts))
    earlier = with_examples_of(model, snapshot.answers)
    photos = identify([*given.yes, *given.no], catalogue, model.record.decode_options.apply_icc)
    outside = [photo for photo in photos if photo.row is None or (given.teaches and not catalogue.embedded[photo.row])]
    known = [KnownExamples(model.examples[concept], same_space=True)] if concept in model.examples else []
    if not given.teaches:
        _check_indexed([photo for photo in photos if photo.row is None or not photo.hashes], snapshot)
    elif photos:
        _check_can_teach(concept, catalogue, model)
        if outside:
            known.append(read_examples(outside, catalogue, model.untaught))

    undone = _taken_back(
        identify(given.undo, catalogue, model.record.decode_options.apply_icc), concept, earlier, catalogue
    )
    new = _checked_answers(photos, given, earlier, undone) + undone
    stamp = {"time_ns": next_time(earlier), "generation": snapshot.manifest.generation + 1}
    answers = latest_answers([*earlier, *(answer._replace(**stamp) for answer in new)])  # type: ignore[arg-type]
    _check_result(answers, given, model, snapshot)

    examples = set(model.examples[concept].hashes.tolist()) if concept in model.examples else set()
    manifest = snapshot.manifest
    if (given.teaches and photos) or any(examples.intersection(answer.hashes) for answer in undone):
        manifest = relearned(snapshot, model, answers, {concept: known}, progress)
    return with_answers(snapshot.folder, manifest, answers)


def forgotten(snapshot: Snapshot, model: Model, concept: str) -> Manifest:
    """Drop a concept's answers by ``teach``, and return the manifest to commit. Answers by ``tag`` stay."""
    earlier = with_examples_of(model, snapshot.answers)
    taught = [answer for answer in earlier if answer.concept == concept and answer.taught and answer.yes is not None]
    if not taught and concept not in model.examples:
        known = f"It was taught {', '.join(map(repr, model.examples))}" if model.examples else "Nothing was"
        raise InputError(f"{snapshot.folder} was never taught {concept!r}. {known}")
    now, generation = next_time(earlier), snapshot.manifest.generation + 1
    undone = (answer._replace(yes=None, time_ns=now, generation=generation) for answer in taught)
    answers = latest_answers([*earlier, *undone])
    return with_answers(snapshot.folder, relearned(snapshot, model, answers, {concept: []}, progress=False), answers)


def _checked_answers(
    photos: Sequence[Identified], given: NewAnswers, earlier: Sequence[Answer], undone: Sequence[Answer]
) -> list[Answer]:
    """Make the yes and no answers, and refuse contradictions.

    A ``tag`` that repeats an example leaves it an example.
    """
    examples = (answer for answer in earlier if answer.concept == given.concept and answer.taught)
    taught = {(photo_hash, answer.yes) for answer in examples for photo_hash in answer.hashes}
    verdicts: dict[bytes, bool | None] = {photo_hash: None for answer in undone for photo_hash in answer.hashes}
    answers = []
    for position, (source, hashes, _) in enumerate(photos):
        yes = position < len(given.yes)
        if other := {verdicts.setdefault(photo_hash, yes) for photo_hash in hashes} - {yes}:
            both = "both answered and undone" if None in other else "both a yes and a no photo"
            raise InputError(f"{source.name} is {both}, or a copy of one. Give it once")
        teaches = given.teaches or any((photo_hash, yes) in taught for photo_hash in hashes)
        answers.append(Answer(given.concept, yes, source.location, hashes, teaches))
    return answers


def _taken_back(
    photos: Sequence[Identified], concept: str, earlier: Sequence[Answer], catalogue: Catalogue
) -> list[Answer]:
    """Return the photos' answers with ``yes`` set to None. A deleted or replaced photo is matched by its path."""
    standing = [answer for answer in earlier if answer.concept == concept and answer.yes is not None]
    by_hash, by_path = dict[bytes, list[Answer]](), dict[str, list[Answer]]()
    for answer in standing:
        by_path.setdefault(answer.image, []).append(answer)
        for photo_hash in answer.hashes:
            by_hash.setdefault(photo_hash, []).append(answer)
    undone: dict[Answer, None] = {}
    for source, hashes, _ in photos:
        matching = [answer for photo_hash in hashes for answer in by_hash.get(photo_hash, ())]
        if not matching:
            paths = (source.location, os.path.realpath(source.location))
            matching = [answer for path in paths for answer in by_path.get(path, ())]
        undone |= dict.fromkeys(matching)
    if photos and not undone:
        raise InputError(
            f"{catalogue.snapshot.folder} has no answer about {concept!r} for {_named(photos)}. "
            "Nothing has changed. --list shows those that it has"
        )
    return [answer._replace(yes=None) for answer in undone]


def _check_indexed(unknown: Sequence[Identified], snapshot: Snapshot) -> None:
    if unknown:
        raise InputError(
            f"{snapshot.folder} does not hold {_named(unknown)}. Nothing has changed. "
            "Check the spelling, or run gpu-hcp index if a photo is new or has been edited"
        )


def _check_can_teach(concept: str, catalogue: Catalogue, model: Model) -> None:
    if concept not in model.examples and len(model.examples) >= MAX_TAUGHT:
        raise InputError(f"an index can be taught {MAX_TAUGHT} concepts, and no more. Forget one, or use gpu-hcp train")
    if not (catalogue.embedded & catalogue.usable).any():
        folder = catalogue.snapshot.folder
        raise InputError(f"{folder} holds no photo to tell {concept!r} from. Run gpu-hcp index first")


def _check_result(answers: Sequence[Answer], given: NewAnswers, model: Model, snapshot: Snapshot) -> None:
    """Check the limits and the need for a positive example.

    Undoing is always allowed, even after a merge passed a limit.
    """
    if not (given.yes or given.no):
        return
    standing = [answer for answer in answers if answer.yes is not None]
    examples = [answer for answer in standing if answer.concept == given.concept and answer.taught]
    _check_counts(len(examples) if given.teaches else 0, len(standing))
    check_concept_count(len({*model.concepts, *(answer.concept for answer in standing if answer.yes)}), snapshot.folder)
    if given.teaches and given.concept not in model.untaught.concepts and not any(answer.yes for answer in examples):
        raise UsageError(
            f"{given.concept!r} is not one of the model's own concepts, so it needs at least one yes photo"
        )


def _check_counts(examples: int, answers: int) -> None:
    if examples > MAX_EXAMPLES:
        raise InputError(f"a concept can have {MAX_EXAMPLES:,} examples, and no more. With so many, use gpu-hcp train")
    if answers > MAX_ANSWERS:
        raise InputError(f"an index can hold {MAX_ANSWERS:,} answers, and no more. With so many, use gpu-hcp train")


def _named(photos: Sequence[Identified]) -> str:
    """Join the first few photos' names for a message."""
    names = ", ".join(photo.source.name for photo in photos[:_NAMED_PHOTOS])
    return names if len(photos) <= _NAMED_PHOTOS else f"{names} and {len(photos) - _NAMED_PHOTOS} more"
