"""The user's answers about which photos do or do not show a concept, and how they are matched to rows by hash.

Answers are kept apart from the rows and are applied whenever tags are read, so no rewrite of the rows can lose one.
docs/index-format.md describes their file.
"""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpu_hcp.index.columns import Rows
from gpu_hcp.index.segment import Segment
from gpu_hcp.labels.words import spelled

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model

HASH_COLUMNS = "content_hash", "picture_hash"

Matches = dict[int, tuple[int, ...]]
"""Maps a row to the positions of its answers, oldest first."""


class Answer(NamedTuple):
    """The user's yes or no about one photo and one concept."""

    concept: str
    yes: bool | None
    """None if the answer was withdrawn. It then stays on record for ``export --since`` and for ``merge``."""
    image: str
    """Where the photo was when the answer was given."""
    hashes: tuple[bytes, ...]
    """The answer applies to every row that has one of these as its content hash or its picture hash."""
    taught: bool
    """Whether the concept is learned from this answer. That is true for ``teach``, and false for ``tag``."""
    time_ns: int = 0
    generation: int = 0
    """The commit that last changed it."""


def latest_answers(answers: Iterable[Answer]) -> list[Answer]:
    """Keep only the latest answer about each photo and concept, oldest first. It inherits the others' hashes."""
    kept: dict[int, Answer] = {}
    latest_by_key: dict[tuple[str, bytes], int] = {}
    for number, answer in enumerate(sorted(answers, key=lambda each: each.time_ns)):
        replaced = sorted({latest_by_key.get((answer.concept, each), number) for each in answer.hashes} - {number})
        inherited = [each for earlier in replaced for each in kept.pop(earlier).hashes]
        kept[number] = answer._replace(hashes=tuple(dict.fromkeys([*answer.hashes, *inherited])))
        latest_by_key.update({(answer.concept, each): number for each in kept[number].hashes})
    return list(kept.values())


def with_examples_of(model: "Model", answers: Sequence[Answer]) -> list[Answer]:
    """Return ``answers``, preceded by those of the model's teaching examples that are not among them.

    There are such examples in a new index that was made with a taught model, and in an index of format 2.
    """
    if not model.examples:
        return list(answers)
    answered = {(answer.concept, digest) for answer in answers for digest in answer.hashes}
    added = [
        Answer(concept, yes, "", (content_hash,), taught=True)
        for concept, examples in model.examples.items()
        for content_hash, yes in zip(examples.hashes.tolist(), examples.yes.tolist(), strict=True)
        if (concept, content_hash) not in answered
    ]
    return [*added, *answers]


def next_time(answers: Sequence[Answer]) -> int:
    """Return the time for a new answer: now, unless the clock has been set back since the last one."""
    return max(time.time_ns(), answers[-1].time_ns + 1 if answers else 0)


def serialise_answers(answers: Sequence[Answer]) -> bytes:
    """Return the file of answers: JSON with one answer on each line, so that a person can read it too."""
    lines = (
        json.dumps(
            answer._asdict()
            | {
                "spelling": getattr(answer.concept, "spelling", answer.concept),
                "hashes": [digest.hex() for digest in answer.hashes],
            }
        )
        for answer in answers
    )
    listed = ",\n".join(lines)
    return f'{{"written_ns": {time.time_ns()}, "answers": [\n{listed}\n]}}\n'.encode()


def parse_answers(content: bytes) -> list[Answer]:
    """Return the answers in a file that ``serialise_answers`` made."""
    return [
        Answer(
            spelled(fields["concept"], fields["spelling"]),
            fields["yes"],
            fields["image"],
            tuple(map(bytes.fromhex, fields["hashes"])),
            fields["taught"],
            fields["time_ns"],
            fields["generation"],
        )
        for fields in json.loads(content)["answers"]
    ]


def written_at(path: Path) -> int:
    """Return when a file of answers says that it was written, in nanoseconds, or -1 if it cannot be read."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads(path.read_bytes())["written_ns"])
    return -1


class AnswerMatcher:
    """Finds the rows that answers apply to, by their hashes."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._answers_by_hash: dict[bytes, list[int]] = {}
        for number, answer in enumerate(answers):
            for digest in answer.hashes:
                self._answers_by_hash.setdefault(digest, []).append(number)
        self._prefixes = np.sort(np.frombuffer(b"".join(digest[:8] for digest in self._answers_by_hash), np.uint64))

    def in_segment(self, segment: Segment) -> Matches:
        """Match a segment's live rows. Rows whose hashes are damaged are skipped, and are marked as lost."""
        if not self._answers_by_hash or not len(intact := segment.intact_rows(HASH_COLUMNS)):
            return {}
        matches = self._in_rows(segment.read(HASH_COLUMNS, intact))
        return {int(intact[position]): tuple(sorted(matches[position])) for position in sorted(matches)}

    def _in_rows(self, rows: Rows) -> dict[int, set[int]]:
        """Return the positions of the answers for each row that has any. ``rows`` holds only columns of hashes."""
        matches: dict[int, set[int]] = {}
        for column in rows.columns.values():
            hashes = np.ascontiguousarray(column)
            # NumPy compares the first eight bytes, so that Python sees only the few rows that are likely to match.
            prefixes = hashes.view(np.uint64)[:, 0]
            nearest = self._prefixes.take(np.searchsorted(self._prefixes, prefixes), mode="clip")
            for position in np.flatnonzero(nearest == prefixes).tolist():
                if answers := self._answers_by_hash.get(hashes[position].tobytes()):
                    matches.setdefault(position, set()).update(answers)
        return matches


def hashes_in(rows: Rows, place: int) -> tuple[bytes, ...]:
    """Return the hashes of the row at ``place``, the content hash first. Absent or all-zero hashes are left out."""
    hashes = (np.asarray(rows.columns[name])[place] for name in HASH_COLUMNS if name in rows)
    return tuple(digest.tobytes() for digest in hashes if digest.any())
