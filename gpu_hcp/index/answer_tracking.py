"""Keeps answers with their pictures when the files change.

An answer already follows a move by the content hash, and an edit of a JPEG's or PNG's metadata by the picture hash.
Other formats have no picture hash, nor have the rows of earlier releases, and saving a photo again changes it. In those
cases the sketches show that a new row has the old picture, and the answer gains the new row's hashes.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.urls import is_url
from gpu_hcp.index.answer_matching import HASH_COLUMNS, AnswerMatcher, hashes_in
from gpu_hcp.index.answers import Answer
from gpu_hcp.index.columns import PLACE, Rows, prefix_of
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.io.images import Source
from gpu_hcp.io.store import ABSENT, Store
from gpu_hcp.methods.sketches import SAME_PICTURE, rows_with_same_pixels, sketch_differences

_COLUMNS = *PLACE, *HASH_COLUMNS, "sketch"


class _AnsweredRow(NamedTuple):
    answers: tuple[int, ...]
    sketch: np.ndarray | None
    """uint8 [1, bytes]. Rows of format 1 have none."""
    has_picture_hash: bool


class AnswerTracker:
    """Follows ``answers`` from the rows of ``before`` to the rows that take their place.

    ``left_behind`` collects the photos, with their concepts, whose files now hold another picture than was answered.
    """

    def __init__(self, answers: Sequence[Answer], before: Snapshot) -> None:
        self.answers, self._before = list(answers), before
        self.left_behind: dict[str, list[str]] = {}
        self._matcher, store = AnswerMatcher(answers), Store()
        self._real_prefix = cache(lambda root: prefix_of(root and store.real(root)))

    def followed(self, segments: Iterable[Segment], generation: int) -> list[Answer]:
        """Return the answers with the hashes of their pictures' new rows. ``self.answers`` is left as it is."""
        answers = list(self.answers)
        for segment in segments if answers else ():
            if segment.entry.kind is not Kind.PHOTOS:
                continue
            for number, hashes in self._new_hashes(segment):
                if added := tuple(each for each in hashes if each not in answers[number].hashes):
                    hashes = answers[number].hashes + added
                    answers[number] = answers[number]._replace(hashes=hashes, generation=generation)
        return answers

    def _new_hashes(self, segment: Segment) -> Iterator[tuple[int, tuple[bytes, ...]]]:
        live, matches = segment.live(), self._matcher.in_segment(segment)
        rows = segment.read(_COLUMNS, live)
        for row, numbers in matches.items():
            picture_hash = hashes_in(rows, int(np.searchsorted(live, row)))[1:]
            yield from ((number, picture_hash) for number in numbers)
        if "sketch" not in rows:
            return
        for place, image in enumerate(rows.images(self._real_prefix)):
            if old := self._answered_rows.get(image):
                unmatched = set(old.answers).difference(matches.get(int(live[place]), ()))
                yield from self._at_the_same_path(image, old, sorted(unmatched), rows[place : place + 1])
        for old in self._moved_rows:
            assert old.sketch is not None
            for place in rows_with_same_pixels(old.sketch, rows.sketch).tolist():
                yield from ((number, hashes_in(rows, place)) for number in old.answers)

    def _at_the_same_path(
        self, image: str, old: _AnsweredRow, unmatched: list[int], new: Rows
    ) -> Iterator[tuple[int, tuple[bytes, ...]]]:
        if not unmatched:
            return
        if old.sketch is not None and sketch_differences(old.sketch, new.sketch, any_orientation=True) <= SAME_PICTURE:
            yield from ((number, hashes_in(new, 0)) for number in unmatched)
        elif concepts := [self.answers[each].concept for each in unmatched if self.answers[each].yes is not None]:
            self.left_behind[image] = concepts

    @cached_property
    def _answered_rows(self) -> dict[str, _AnsweredRow]:
        """The old rows that have answers, by their real paths."""
        found = {}
        for segment, _ in self._before.of_kind(Kind.PHOTOS):
            matches = self._matcher.in_segment(segment)
            if matches and len(sound := segment.sound(_COLUMNS, np.array(list(matches)))):
                rows = segment.read(_COLUMNS, sound)
                for place, (row, image) in enumerate(zip(sound.tolist(), rows.images(self._real_prefix), strict=True)):
                    sketch = rows.sketch[place : place + 1].copy() if "sketch" in rows else None
                    found[image] = _AnsweredRow(matches[row], sketch, len(hashes_in(rows, place)) > 1)
        return found

    @cached_property
    def _moved_rows(self) -> list[_AnsweredRow]:
        """Those whose files have gone, and that only their sketch could find again if they were edited too."""
        return [
            row
            for image, row in self._answered_rows.items()
            if row.sketch is not None and not row.has_picture_hash and not is_url(image)
            if Source.of_file(image).stamp() == ABSENT
        ]
