"""Tells an edit of a photo's metadata from an edit of its picture, so that rating a photo runs no backbone."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from gpu_hcp.index.columns import Rows
from gpu_hcp.index.facts import facts_of
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tasks import Tasks
from gpu_hcp.io.images import Batch, read_batches
from gpu_hcp.methods.sketches import SAME_PICTURE, SAME_PIXELS, sketch_differences, sketches_of
from gpu_hcp.model.record import ModelRecord
from gpu_hcp_kernels.threads import thread_count

_BATCH_SIZE = 64


class Compared(NamedTuple):
    rows: list[Rows]
    """New rows for the files with the same picture: the old tags and embeddings, with the new hashes and dates."""
    replaced: np.ndarray
    """The numbers of those files' old rows."""
    changed: Tasks
    """The other files, which have to be tagged again."""


def compare_pictures(tasks: Tasks, snapshot: Snapshot, record: ModelRecord, workers: int | None) -> Iterator[Compared]:
    """Decode edited files as the model would, and compare each with its row, a batch at a time."""
    side, resample = record.input_format
    batches = read_batches(
        tasks.sources.runs, side, _BATCH_SIZE, workers or thread_count(), True, None, resample, record.managed
    )
    start = 0
    with closing(batches):
        for batch in batches:
            yield _compared(tasks.cut(start, start + len(batch.photos)), batch, snapshot)
            start += len(batch.photos)


def _compared(tasks: Tasks, batch: Batch, snapshot: Snapshot) -> Compared:
    kept, is_same, decoded = [], np.zeros(len(tasks), bool), np.flatnonzero(batch.photos.good)
    if len(decoded):
        read = tasks.where(batch.photos.good).places() | facts_of(batch.photos.facts[decoded])
        sketches = sketches_of(batch.pixels)
        for segment, rows, places in snapshot.by_segment(tasks.old[decoded]):
            old, new = segment.read(None, rows), read[places]
            same = _have_same_picture(old, new, sketches[places])
            is_same[decoded[places]] = same
            if same.any():
                kept.append((old | new)[same].copy())
    return Compared(kept, tasks.old[is_same], tasks.where(~is_same))


def _have_same_picture(old: Rows, new: Rows, sketches: np.ndarray) -> np.ndarray:
    """Even equal image data must look the same, as metadata can turn a picture or give it other colours."""
    if "sketch" not in old:
        return np.zeros(len(old), bool)
    same_data = np.zeros(len(old), bool)
    if "picture_hash" in old:
        same_data = (old.picture_hash == new.picture_hash).all(1) & new.picture_hash.any(1)
    # With equal data there is room for a row that a GPU decoded, whose pixels differ a little from a CPU's.
    alike = sketch_differences(old.sketch, sketches) <= np.where(same_data, SAME_PICTURE, SAME_PIXELS)
    return alike & (old.dimensions == new.dimensions).all(1)
