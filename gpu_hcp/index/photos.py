"""Streams an index's photos with their tags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.index.columns import NO_ROWS, Rows
from gpu_hcp.index.facts import facts_in
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import BEST_COLUMNS, KEPT_SCORES, TAG_COLUMNS, Verdict, all_tags, verdicts_in
from gpu_hcp.methods.embedding.boxes import Box
from gpu_hcp.model.annotation import Tag
from gpu_hcp.model.choice import TagChoice
from gpu_hcp.model.model import Model


@dataclass(frozen=True)
class IndexedPhoto:
    """``image`` is absolute: ``path`` joined to ``root``. Tags are best first."""

    image: str
    tags: list[Tag]
    root: str | None
    path: str
    content_hash: str | None
    width: int | None = None
    height: int | None = None
    taken: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    boxes: list[Box] | None = None
    change: str | None = None
    """``added``, ``updated`` or ``removed``, if changes were asked for."""

    @property
    def size(self) -> tuple[int, int] | None:
        return None if self.width is None or self.height is None else (self.width, self.height)


def check_keeps(snapshot: Snapshot, model: Model, choice: TagChoice, boxes: bool) -> None:
    """Refuses what the index cannot give."""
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
    return TAG_COLUMNS if choice.confident else BEST_COLUMNS


def photos_in(rows: Rows, changes: Sequence[str | None], model: Model, choice: TagChoice) -> Iterator[IndexedPhoto]:
    """They get boxes if the rows have their codes. Rows with no scores get no tags."""
    concepts, scores, counts = chosen_tags(rows, choice) if "score" in rows else (NO_ROWS, NO_ROWS, 0 * rows.root)
    tags = map(Tag, map(model.concepts.__getitem__, concepts.tolist()), scores.tolist())
    ends, boxed = counts.cumsum().tolist(), "code" in rows
    for row, ((image, *facts), count) in enumerate(zip(facts_in(rows), counts.tolist(), strict=True)):
        found = None
        if boxed:
            own, size = concepts[ends[row] - count : ends[row]].tolist(), tuple(rows.dimensions[row].tolist())
            found = model.boxes(rows.code[row], own, size)
        yield IndexedPhoto(image, list(islice(tags, count)), *facts, found, changes[row])  # type: ignore[arg-type, call-arg]


def chosen_tags(rows: Rows, choice: TagChoice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tags' concepts and scores, row after row, and each row's number of them."""
    if choice.confident:
        owners, concepts, scores = all_tags(rows)
        kept = choice.kept(concepts, scores)
        return concepts[kept], scores[kept], np.bincount(owners[kept], minlength=len(rows))
    owners, concepts, verdicts = verdicts_in(rows)
    pinned, yes = np.zeros(rows.concept.shape, bool), verdicts == Verdict.YES
    np.logical_or.at(pinned, owners[yes], rows.concept[owners[yes]] == concepts[yes, None])
    kept = choice.kept(rows.concept, rows.score, pinned)
    return rows.concept[kept], rows.score[kept], kept.sum(1)
