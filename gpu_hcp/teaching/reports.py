"""What ``tag`` and ``teach`` report, and the list of an index's answers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpu_hcp.index.answers import Answer
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Query
from gpu_hcp.teaching.identifying import rows_of


@dataclass(frozen=True)
class Teaching:
    """A concept's examples so far, and the photos that reach its threshold."""

    concept: str
    yes: int
    no: int
    matches: int


@dataclass(frozen=True)
class Tagging:
    """How many yes and no answers an index now holds about a concept."""

    concept: str
    yes: int
    no: int


@dataclass(frozen=True)
class StoredAnswer:
    """``answer`` is ``yes`` or ``no``. ``image`` is where the photo is now or, if it has no row, where it was."""

    image: str | None
    concept: str
    answer: str


def teaching_of(concept: str, catalogue: Catalogue, model: Model) -> Teaching:
    yes = model.examples[concept].yes if concept in model.examples else np.empty(0, bool)
    matches = select(Query((concept,)), catalogue, model).allowed.sum() if concept in model.concepts else 0
    return Teaching(concept, int(yes.sum()), int((~yes).sum()), int(matches))


def tagging_of(concept: str, answers: Sequence[Answer]) -> Tagging:
    verdicts = [answer.yes for answer in answers if answer.concept == concept]
    return Tagging(concept, verdicts.count(True), verdicts.count(False))


def stored_answers(answers: Sequence[Answer], concept: str | None, catalogue: Catalogue) -> list[StoredAnswer]:
    """List the answers that stand, about one concept or all, oldest first."""
    own = [answer for answer in answers if answer.yes is not None and concept in (None, answer.concept)]
    rows = rows_of(own, catalogue)
    facts = iter(catalogue.describe(np.array([row for each in rows for row in each], int))[0])
    return [
        StoredAnswer(
            _present_path(answer, [next(facts).image for _ in each]), str(answer.concept), "yes" if answer.yes else "no"
        )
        for answer, each in zip(own, rows, strict=True)
    ]


def _present_path(answer: Answer, images: list[str]) -> str | None:
    """Of several copies, prefer one whose file is there, and then the one that the answer was given for."""
    if len(images) > 1:
        return min(images, key=lambda image: (not os.path.exists(image), image != answer.image, image))
    return images[0] if images else answer.image or None
