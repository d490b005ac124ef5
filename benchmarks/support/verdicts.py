"""Model-labelled verdicts on which built-in words are true of a photo. docs/tagging.md says how they were made.

``benchmarks/verdicts`` holds the project's own, and the data folder has more for some of the photos of ``everyday/``.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.support.harness import data_folder

FOLDER = Path(__file__).parents[1] / "verdicts"
UNJUDGED, UNSURE, NO, YES = -2, -1, 0, 1


class Verdicts(NamedTuple):
    """The verdicts on some photos, which are named as for ``embedded.file_of``."""

    photos: list[str]
    values: np.ndarray
    """int8 [photos, words]: ``YES``, ``NO``, ``UNSURE`` or ``UNJUDGED``."""
    named: np.ndarray
    """bool [photos, words]: the prominent things that the judge named without being asked."""

    @classmethod
    def of(cls, records: Sequence[dict], words: Sequence[str]) -> "Verdicts":
        """Merge records. Words that are not among ``words`` are left out."""
        rows = {photo: row for row, photo in enumerate(sorted({record["image"] for record in records}))}
        columns = {word: column for column, word in enumerate(words)}
        values, named = np.full((len(rows), len(words)), UNJUDGED, np.int8), np.zeros((len(rows), len(words)), bool)
        for record in records:
            for key, target, value in (
                ("no", values, NO),
                ("unsure", values, UNSURE),
                ("yes", values, YES),
                ("also", named, True),
            ):
                target[rows[record["image"]], [columns[word] for word in record[key] if word in columns]] = value
        return cls(list(rows), values, named)

    @property
    def sets(self) -> np.ndarray:
        """Each photo's data set. PASCAL VOC's few photos count as ``everyday/``, which they resemble."""
        return np.array([photo.split("/")[0].replace("formats", "everyday") for photo in self.photos])


def own_records(name: str) -> list[dict]:
    """Return the records of the project's ``train``, ``test`` or ``second-look`` file."""
    return list(_read(FOLDER / f"{name}.jsonl"))


def given_records(split: str) -> list[dict]:
    """Return the records that come with the data folder."""
    records = _read(data_folder() / f"everyday/judged-{split}.jsonl")
    return [record | {"image": f"everyday/{record['image']}"} for record in records]


def verdicts(splits: Sequence[str], words: Sequence[str]) -> Verdicts:
    """Return all verdicts of the ``splits``, which are ``train`` or ``test``."""
    return Verdicts.of([record for split in splits for record in own_records(split) + given_records(split)], words)


def _read(path: Path) -> Iterator[dict]:
    return map(json.loads, path.read_text("utf-8").splitlines())
