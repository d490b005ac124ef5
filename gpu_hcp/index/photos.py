"""Streams an index's photos with their tags."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.facts import FACT_COLUMNS, facts_in
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import BEST_COLUMNS, KEPT_SCORES, TAG_COLUMNS, all_tags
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

    @property
    def size(self) -> tuple[int, int] | None:
        return None if self.width is None or self.height is None else (self.width, self.height)


def photos_in(snapshot: Snapshot, model: Model, choice: TagChoice, boxes: bool) -> Iterator[IndexedPhoto]:
    """What the index cannot give is refused at once."""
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
    return _photos(snapshot, model, choice, boxes)


def _photos(snapshot: Snapshot, model: Model, choice: TagChoice, boxes: bool) -> Iterator[IndexedPhoto]:
    names = np.array(model.concepts, object)
    columns = [*FACT_COLUMNS, *(TAG_COLUMNS if choice.confident else BEST_COLUMNS), *["code"] * boxes]
    for _, rows in snapshot.scan(columns, Kind.PHOTOS):
        concepts, scores, counts = _chosen(rows, choice)
        tags, ends, boxed = map(Tag, names[concepts], scores.tolist()), counts.cumsum().tolist(), "code" in rows
        for row, ((image, *facts), count) in enumerate(zip(facts_in(rows), counts.tolist(), strict=True)):
            found = None
            if boxed:
                own, size = concepts[ends[row] - count : ends[row]].tolist(), tuple(rows.dimensions[row].tolist())
                found = model.pipeline.boxes(rows.code[row], own, size)
            yield IndexedPhoto(image, list(islice(tags, count)), *facts, found)  # type: ignore[arg-type, call-arg]


def _chosen(rows: Rows, choice: TagChoice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tags' concepts and scores, row after row, and each row's number of them."""
    if choice.confident:
        owners, concepts, scores = all_tags(rows)
        kept = choice.kept(concepts, scores)
        return concepts[kept], scores[kept], np.bincount(owners[kept], minlength=len(rows))
    kept = choice.kept(rows.concept, rows.score)
    return rows.concept[kept], rows.score[kept], kept.sum(1)
