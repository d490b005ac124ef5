"""Turns stored rows into the photos, with their tags and boxes, that an export gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.index.columns import NO_ROWS, Rows
from gpu_hcp.index.schema import RowFields, field_values
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import BEST_COLUMNS, KEPT_SCORES, TAG_COLUMNS, Verdict, all_tags, verdicts_in
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import Tag, TagChoice
from gpu_hcp.tagging.boxes import Box


@dataclass(frozen=True, kw_only=True)
class IndexedPhoto(RowFields):
    """A row's fields, with its ``tags``, best first, and their ``boxes`` if those were asked for."""

    tags: list[Tag]
    boxes: list[Box] | None = None
    change: str | None = None
    """``added``, ``updated`` or ``removed``, if changes were asked for."""

    @property
    def size(self) -> tuple[int, int] | None:
        """The upright width and height in pixels, or None if they are not known."""
        return None if self.width is None or self.height is None else (self.width, self.height)


def check_can_export(snapshot: Snapshot, model: Model, choice: TagChoice, boxes: bool) -> None:
    """Raise UsageError if the index does not keep what is needed for these tags, or for boxes."""
    if boxes:
        model.check_finds_boxes()
        if not snapshot.manifest.regions:
            raise UsageError(
                f"{snapshot.folder} keeps no regions, so it cannot give boxes. Run gpu-hcp rescore with --regions"
            )
    if min(choice.top, len(model.concepts)) > KEPT_SCORES and not choice.confident:
        raise UsageError(
            f"{snapshot.folder} keeps each photo's {KEPT_SCORES} best scores, so it cannot give {choice.top}. "
            "Ask for fewer, or use annotate"
        )


def tag_columns(choice: TagChoice) -> tuple[str, ...]:
    """Return the names of the columns that ``chosen_tags`` needs for this choice."""
    return TAG_COLUMNS if choice.confident else BEST_COLUMNS


def photos_in(rows: Rows, changes: Sequence[str | None], model: Model, choice: TagChoice) -> Iterator[IndexedPhoto]:
    """Yield a photo for each row. It has boxes if the rows have patch codes, and no tags if they have no scores."""
    concepts, scores, counts = chosen_tags(rows, choice) if "score" in rows else (NO_ROWS, NO_ROWS, 0 * rows.root)
    tags = map(Tag, map(model.concepts.__getitem__, concepts.tolist()), scores.tolist())
    ends, has_codes = counts.cumsum().tolist(), "code" in rows
    for row, (values, count) in enumerate(zip(field_values(rows), counts.tolist(), strict=True)):
        boxes = None
        if has_codes:
            photo_concepts, size = (
                concepts[ends[row] - count : ends[row]].tolist(),
                tuple(rows.dimensions[row].tolist()),
            )
            boxes = model.boxes(rows.code[row], photo_concepts, size)
        yield IndexedPhoto(*values, tags=list(islice(tags, count)), boxes=boxes, change=changes[row])


def chosen_tags(rows: Rows, choice: TagChoice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the chosen tags' concepts [tags] and scores [tags], row after row, and each row's count [rows]."""
    if choice.confident:
        owners, concepts, scores = all_tags(rows)
        kept = choice.kept(concepts, scores)
        return concepts[kept], scores[kept], np.bincount(owners[kept], minlength=len(rows))
    owners, concepts, verdicts = verdicts_in(rows)
    pinned, yes = np.zeros(rows.concept.shape, bool), verdicts == Verdict.YES
    np.logical_or.at(pinned, owners[yes], rows.concept[owners[yes]] == concepts[yes, None])
    kept = choice.kept(rows.concept, rows.score, pinned)
    return rows.concept[kept], rows.score[kept], kept.sum(1)
