"""The user's answers: which photos do or do not show a concept. docs/index-format.md describes their file.

Answers are kept apart from the rows, and are applied whenever tags are read. So no rewrite of the rows can lose one.
"""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpu_hcp.io.labels.words import spelled

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model


class Answer(NamedTuple):
    concept: str
    yes: bool | None
    """None once it has been taken back. It stays on record for ``export --since`` and for ``merge``."""
    image: str
    """Where the photo was when the answer was given."""
    hashes: tuple[bytes, ...]
    """It applies to every row that has one of these as its content hash or its picture hash."""
    taught: bool
    """Whether the concept is learned from it, as for ``teach``. An answer by ``tag`` teaches nothing."""
    time_ns: int = 0
    generation: int = 0
    """The commit that last changed it."""


def latest_answers(answers: Iterable[Answer]) -> list[Answer]:
    """Keep only the latest answer about each photo and concept, oldest first. It inherits the others' hashes."""
    kept: dict[int, Answer] = {}
    holders: dict[tuple[str, bytes], int] = {}
    for number, answer in enumerate(sorted(answers, key=lambda each: each.time_ns)):
        replaced = sorted({holders.get((answer.concept, each), number) for each in answer.hashes} - {number})
        inherited = [each for earlier in replaced for each in kept.pop(earlier).hashes]
        kept[number] = answer._replace(hashes=tuple(dict.fromkeys([*answer.hashes, *inherited])))
        holders.update({(answer.concept, each): number for each in kept[number].hashes})
    return list(kept.values())


def with_examples_of(model: "Model", answers: Sequence[Answer]) -> list[Answer]:
    """Add the model's teaching examples that are not among ``answers``, as the oldest ones.

    A taught model that a new index is made with brings such examples, and so does an index of format 2.
    """
    if not model.examples:
        return list(answers)
    known = {(answer.concept, each) for answer in answers for each in answer.hashes}
    added = [
        Answer(concept, yes, "", (content_hash,), taught=True)
        for concept, examples in model.examples.items()
        for content_hash, yes in zip(examples.hashes.tolist(), examples.yes.tolist(), strict=True)
        if (concept, content_hash) not in known
    ]
    return [*added, *answers]


def next_time(answers: Sequence[Answer]) -> int:
    """Return the time for a new answer: now, unless the clock has been set back since the last one."""
    return max(time.time_ns(), answers[-1].time_ns + 1 if answers else 0)


def serialise_answers(answers: Sequence[Answer]) -> bytes:
    """Write JSON with one answer a line, so that a person can read it too."""
    lines = (
        json.dumps(
            answer._asdict()
            | {
                "spelling": getattr(answer.concept, "spelling", answer.concept),
                "hashes": [each.hex() for each in answer.hashes],
            }
        )
        for answer in answers
    )
    listed = ",\n".join(lines)
    return f'{{"written_ns": {time.time_ns()}, "answers": [\n{listed}\n]}}\n'.encode()


def parse_answers(content: bytes) -> list[Answer]:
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
