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
    """The result of ``teach``: a concept's numbers of examples so far, and of the photos that reach its threshold."""

    concept: str
    yes: int
    no: int
    matches: int


@dataclass(frozen=True)
class Tagging:
    """The result of ``tag``: how many yes and no answers the index now holds about a concept."""

    concept: str
    yes: int
    no: int


@dataclass(frozen=True)
class StoredAnswer:
    """A user's answer, ``yes`` or ``no``.

    ``image`` is the photo's current path or, if it has no row, its last known one.
    """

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
    """List the answers that have not been taken back, about one concept or all, oldest first."""
    standing = [answer for answer in answers if answer.yes is not None and concept in (None, answer.concept)]
    rows = rows_of(standing, catalogue)
    photos = iter(catalogue.describe(np.array([row for matches in rows for row in matches], int))[0])
    return [
        StoredAnswer(
            _present_path(answer, [next(photos).image for _ in matches]),
            str(answer.concept),
            "yes" if answer.yes else "no",
        )
        for answer, matches in zip(standing, rows, strict=True)
    ]


def _present_path(answer: Answer, images: list[str]) -> str | None:
    """Choose the path to show. Among copies, prefer one whose file exists, and then the one that the answer named."""
    if len(images) > 1:
        return min(images, key=lambda image: (not os.path.exists(image), image != answer.image, image))
    return images[0] if images else answer.image or None
