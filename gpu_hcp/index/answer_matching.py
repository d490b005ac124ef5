"""Finds the rows that answers apply to, by their hashes."""

from collections.abc import Sequence

import numpy as np

from gpu_hcp.index.answers import Answer
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.segment import Segment

HASH_COLUMNS = "content_hash", "picture_hash"

Matches = dict[int, tuple[int, ...]]
"""From a row to the positions of its answers, oldest first."""


class AnswerMatcher:
    def __init__(self, answers: Sequence[Answer]) -> None:
        self._holders: dict[bytes, list[int]] = {}
        for number, answer in enumerate(answers):
            for each in answer.hashes:
                self._holders.setdefault(each, []).append(number)
        self._prefixes = np.sort(np.frombuffer(b"".join(each[:8] for each in self._holders), np.uint64))

    def in_segment(self, segment: Segment) -> Matches:
        """Match a segment's live rows. Those whose hashes are damaged are noted as lost."""
        if not self._holders or not len(sound := segment.sound(HASH_COLUMNS)):
            return {}
        found = self._in_rows(segment.read(HASH_COLUMNS, sound))
        return {int(sound[place]): tuple(sorted(found[place])) for place in sorted(found)}

    def _in_rows(self, rows: Rows) -> dict[int, set[int]]:
        found: dict[int, set[int]] = {}
        for column in rows.columns.values():
            hashes = np.ascontiguousarray(column)
            # NumPy compares the first eight bytes, so that Python sees only the few rows that are likely to match.
            prefixes = hashes.view(np.uint64)[:, 0]
            nearest = self._prefixes.take(np.searchsorted(self._prefixes, prefixes), mode="clip")
            for place in np.flatnonzero(nearest == prefixes).tolist():
                if holders := self._holders.get(hashes[place].tobytes()):
                    found.setdefault(place, set()).update(holders)
        return found


def hashes_in(rows: Rows, place: int) -> tuple[bytes, ...]:
    """Return the hashes that one row has, the content's first."""
    found = (np.asarray(rows.columns[name])[place] for name in HASH_COLUMNS if name in rows)
    return tuple(each.tobytes() for each in found if each.any())
