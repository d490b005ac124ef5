"""Keeps answers attached to their pictures when the files change.

The content hash already follows a moved file, and the picture hash follows an edit of a JPEG's or PNG's metadata. But
other formats and the rows of earlier releases have no picture hash, and saving a photo again changes it. In those cases
the sketches show that a new row has the old picture, and the answer gains the new row's hashes.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gpu_hcp.analyzers.sketch import SAME_PICTURE, rows_with_same_pixels, sketch_differences
from gpu_hcp.core.store import ABSENT, Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.answers import HASH_COLUMNS, Answer, AnswerMatcher, hashes_in
from gpu_hcp.index.columns import PLACE, Rows, prefix_of
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.readers import Source

_COLUMNS = *PLACE, *HASH_COLUMNS, "sketch"


class _AnsweredRow(NamedTuple):
    """An old row that has answers, with what is needed to recognise its picture."""

    answers: tuple[int, ...]
    """Positions in the tracker's list of answers."""
    sketch: np.ndarray | None
    """uint8 [1, bytes]. Rows of format 1 have none."""
    has_picture_hash: bool


class AnswerTracker:
    """Carries ``answers`` over from the rows of ``before`` to the rows that replace them.

    ``left_behind`` collects the paths whose files now hold a different picture from the one that was answered, each
    with the concepts of its answers.
    """

    def __init__(self, answers: Sequence[Answer], before: Snapshot) -> None:
        self.answers, self._before = list(answers), before
        self.left_behind: dict[str, list[str]] = {}
        self._matcher, store = AnswerMatcher(answers), Store()
        self._real_prefix = cache(lambda root: prefix_of(store.real(root) if root else root))

    def followed(self, segments: Iterable[Segment], generation: int) -> list[Answer]:
        """Return the answers with the hashes of their pictures' new rows. ``self.answers`` is left as it is."""
        answers = list(self.answers)
        for segment in segments if answers else ():
            if segment.entry.kind is not Kind.PHOTOS:
                continue
            for number, hashes in self._new_hashes(segment):
                if added := tuple(digest for digest in hashes if digest not in answers[number].hashes):
                    hashes = answers[number].hashes + added
                    answers[number] = answers[number]._replace(hashes=hashes, generation=generation)
        return answers

    def warnings(self) -> list[str]:
        """Return a message for each path in ``left_behind``."""
        return [
            f"{image} is now another picture, so your answers about {', '.join(map(repr, concepts))} do not apply to it"
            for image, concepts in self.left_behind.items()
        ]

    def _new_hashes(self, segment: Segment) -> Iterator[tuple[int, tuple[bytes, ...]]]:
        """Yield an answer's position and a row's hashes, for each row of a new segment with the answer's picture."""
        live, matches = segment.live(), self._matcher.in_segment(segment)
        rows = segment.read(_COLUMNS, live)
        for row, numbers in matches.items():
            picture_hash = hashes_in(rows, int(np.searchsorted(live, row)))[1:]
            yield from ((number, picture_hash) for number in numbers)
        if "sketch" not in rows:
            return
        for position, image in enumerate(rows.images(self._real_prefix)):
            if old := self._answered_rows.get(image):
                unmatched = set(old.answers).difference(matches.get(int(live[position]), ()))
                yield from self._at_the_same_path(image, old, sorted(unmatched), rows[position : position + 1])
        for old in self._moved_rows:
            assert old.sketch is not None
            for position in rows_with_same_pixels(old.sketch, rows.sketch).tolist():
                yield from ((number, hashes_in(rows, position)) for number in old.answers)

    def _at_the_same_path(
        self, image: str, old: _AnsweredRow, unmatched: list[int], new: Rows
    ) -> Iterator[tuple[int, tuple[bytes, ...]]]:
        """Compare a new row with the old one at its path, for the answers that no hash has matched.

        If the picture is the same, yield each answer's position with the new hashes. Otherwise note them as left
        behind.
        """
        if not unmatched:
            return
        if old.sketch is not None and sketch_differences(old.sketch, new.sketch, any_orientation=True) <= SAME_PICTURE:
            yield from ((number, hashes_in(new, 0)) for number in unmatched)
        elif concepts := [
            self.answers[position].concept for position in unmatched if self.answers[position].yes is not None
        ]:
            self.left_behind[image] = concepts

    @cached_property
    def _answered_rows(self) -> dict[str, _AnsweredRow]:
        """The old rows that have answers, by their real paths."""
        answered = {}
        for segment, _ in self._before.of_kind(Kind.PHOTOS):
            matches = self._matcher.in_segment(segment)
            if matches and len(intact := segment.intact_rows(_COLUMNS, np.array(list(matches)))):
                rows = segment.read(_COLUMNS, intact)
                for position, (row, image) in enumerate(
                    zip(intact.tolist(), rows.images(self._real_prefix), strict=True)
                ):
                    sketch = rows.sketch[position : position + 1].copy() if "sketch" in rows else None
                    answered[image] = _AnsweredRow(matches[row], sketch, len(hashes_in(rows, position)) > 1)
        return answered

    @cached_property
    def _moved_rows(self) -> list[_AnsweredRow]:
        """The answered rows whose files are gone and that have no picture hash.

        If such a file was both moved and edited, only its sketch can find it again.
        """
        return [
            row
            for image, row in self._answered_rows.items()
            if row.sketch is not None and not row.has_picture_hash and not is_url(image)
            if Source.of_file(image, self._before.listings).stamp() == ABSENT
        ]
