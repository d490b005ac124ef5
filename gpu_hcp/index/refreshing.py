"""Updates rows without running the backbone: after an edit of a photo's metadata, and for a new or changed analyzer."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from gpu_hcp.analyzers import ANALYZERS, analyzed
from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.analyzers.metadata import METADATA
from gpu_hcp.analyzers.sketch import SAME_PICTURE, SAME_PIXELS, sketch_differences, sketches_of
from gpu_hcp.index.batches import batch_for_rows, rows_of
from gpu_hcp.index.columns import PLACE, UNCOMMITTED, Rows
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Change
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.readers import Batch, DecodeOptions, read_batches
from gpu_hcp_kernels.threads import thread_count

_BATCH_SIZE = 64
_ROWS_AT_ONCE = 4096


class Compared(NamedTuple):
    """The result of comparing a batch of edited files with their rows."""

    same_pictures: Change
    """New rows for the files that show the same picture: the old tags and embeddings, with new hashes and dates."""
    changed: Batch
    """The other files, which have to be tagged again."""


def compare_pictures(edited: Batch, snapshot: Snapshot, record: ModelRecord, workers: int | None) -> Iterator[Compared]:
    """Decode edited files as the model would, and compare each with its row, a batch at a time."""
    for batch in _decoded([edited], record, workers):
        kept, is_same = [], np.zeros(len(batch), bool)
        if len(batch):
            batch = batch.with_columns({"sketch": sketches_of(batch.pixels)})
        for segment, rows, places in snapshot.by_segment(batch.old_row):
            old, read = segment.read(None, rows), rows_of(batch)[places]
            is_same[places] = same = _have_same_picture(old, read)
            if same.any():
                kept.append(_refreshed(old[same], ANALYZERS, record, read[same], batch.pixels[places[same]]))
        others = [batch[~is_same], *([batch.failed] if batch.failed else [])]
        changed = Batch.joined(
            [Batch(part.sources, {name: part.columns[name] for name in edited.columns}) for part in others]
        )
        yield Compared(Change(kept, batch.old_row[is_same]), changed)


def outdated_rows(snapshot: Snapshot) -> np.ndarray:
    """Return the numbers of the rows that have a file, and lack some analyzer's current columns."""
    outdated = [np.empty(0, np.int64)]
    for segment, start in snapshot.of_kind(Kind.PHOTOS):
        names, rows = segment.column_names(), segment.live()
        if "content_hash" not in names or segment.is_damaged:
            continue
        rows = rows[np.any([_lack_columns(segment, names, rows, analyzer) for analyzer in ANALYZERS], 0)]
        if len(rows) and len(rows := segment.intact_rows(None, rows)):
            outdated.append(start + rows[[root is not None for root in segment.read(PLACE, rows).row_roots()]])
    return np.concatenate(outdated)


def backfill(numbers: np.ndarray, snapshot: Snapshot, record: ModelRecord, workers: int | None) -> Iterator[Change]:
    """Yield changes that replace those rows with ones that have every analyzer's current columns.

    Each change can be committed by itself, so an interrupted run can be resumed. A photo that cannot be read now, or
    whose content no longer matches its row, is left for the next run.
    """
    for segment, all_rows, all_places in snapshot.by_segment(numbers):
        names = segment.column_names()
        analyzers = [each for each in ANALYZERS if _lack_columns(segment, names, all_rows, each).any()]
        for start in range(0, len(all_rows), _ROWS_AT_ONCE):
            rows, old_numbers = (
                all_rows[start : start + _ROWS_AT_ONCE],
                numbers[all_places[start : start + _ROWS_AT_ONCE]],
            )
            if not any("pixels" in analyzer.inputs for analyzer in analyzers):
                yield Change([_refreshed(segment.read(None, rows), analyzers, record)], old_numbers)
                continue
            files = batch_for_rows(segment.read(PLACE, rows), snapshot.listings, old_numbers).with_columns(
                {"row_in_segment": rows}
            )
            for batch in _decoded([files[files.stamp[:, 0] > 0]], record, workers):
                if len(batch):
                    old = segment.read(None, batch.row_in_segment)
                    if (same := (old.content_hash == batch.content_hash).all(1)).any():
                        new = _refreshed(old[same], analyzers, record, rows_of(batch)[same], batch.pixels[same])
                        yield Change([new], batch.old_row[same])


def _lack_columns(segment: Segment, names: set[str], rows: np.ndarray, analyzer: Analyzer) -> np.ndarray:
    """Return bool [rows]: the rows in which the analyzer's columns are missing or of an earlier version.

    ``names`` are the segment's columns. No row counts if the analyzer needs an input that the model does not give, such
    as an embedding.
    """
    available = {"pixels", *METADATA.outputs, *names}
    for earlier in ANALYZERS:
        if available.issuperset(earlier.inputs):
            available.update(earlier.outputs)
    if not available.issuperset(analyzer.inputs):
        return np.zeros(len(rows), bool)
    if not set(analyzer.stored_columns) <= names:
        return np.ones(len(rows), bool)
    if analyzer.version == 1:
        return np.zeros(len(rows), bool)
    return np.asarray(segment.read([analyzer.version_column], rows).columns[analyzer.version_column]) < analyzer.version


def _decoded(batches: Iterable[Batch], record: ModelRecord, workers: int | None) -> Iterator[Batch]:
    """Decode the files as the model would, and read their metadata too."""
    options: DecodeOptions = record.decode_options._replace(read_metadata=True)
    with closing(read_batches(batches, options, _BATCH_SIZE, workers or thread_count())) as decoded:
        yield from decoded


def _refreshed(
    old: Rows,
    analyzers: Sequence[Analyzer],
    record: ModelRecord,
    read: Rows | None = None,
    pixels: np.ndarray | None = None,
) -> Rows:
    """Return new rows in place of the ``old`` ones, with the analyzers' columns computed again.

    If the photos were decoded for this, ``read`` has what their files say now, and ``pixels`` their pictures.
    """
    stale = {name for analyzer in analyzers for name in analyzer.outputs}
    rows, inputs = old, {name: column for name, column in old.columns.items() if name not in stale}
    if read is not None and pixels is not None:
        rows, inputs = old | read, {**inputs, **read.columns, "pixels": pixels}
    generation = np.full(len(rows), UNCOMMITTED, np.uint32)
    return (rows | Rows(analyzed(inputs, analyzers, record.embedding_space) | {"generation": generation})).copy()


def _have_same_picture(old: Rows, new: Rows) -> np.ndarray:
    """Return bool [rows]: whether each new row shows the same picture as the old one.

    The sketches must agree even if the image data is equal, because metadata can rotate a picture or change its
    colours.
    """
    if "sketch" not in old:
        return np.zeros(len(old), bool)
    same_data = np.zeros(len(old), bool)
    if "picture_hash" in old:
        same_data = (old.picture_hash == new.picture_hash).all(1) & new.picture_hash.any(1)
    # Equal data gets the looser limit, since another decoder may have given the old row slightly different pixels.
    alike = sketch_differences(old.sketch, new.sketch) <= np.where(same_data, SAME_PICTURE, SAME_PIXELS)
    return alike & (old.dimensions == new.dimensions).all(1)
