"""Gives files whose content is in the index already the rows that they had, with their new paths and descriptions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpu_hcp.index.batches import rows_of
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.path_index import UNKNOWN
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Change
from gpu_hcp.readers import Batch


class Kept(NamedTuple):
    """The change that rewrites some kept rows, and their counts, which are named as in an ``Update``."""

    change: Change
    unchanged: int
    moved: int
    metadata_only: int
    """The photos at their old paths that now have another date, position or keywords."""


def kept_rows(batch: Batch, snapshot: Snapshot) -> Iterator[Kept]:
    """Yield the new rows of a batch whose column ``origin`` has the row of each file's content, a segment at a time."""
    new = rows_of(batch)
    for segment, rows, places in snapshot.by_segment(batch.origin):
        stored, now = segment.read(None, rows).copy(), new[places].copy()
        old, origins = batch.old_row[places], batch.origin[places]
        in_place, is_corrected = old == origins, _is_described_otherwise(stored, now)
        # A row that is reached through another spelling of its root counts as new, since exports show the root.
        same_name = np.equal(now.images(), stored.images()) & np.equal(now.path.lengths, stored.path.lengths)
        stayed = in_place & same_name & ~is_corrected
        now.generation[stayed] = stored.generation[stayed]
        gone = np.concatenate([old[~stayed & (old != UNKNOWN)], origins[~stayed]])
        # Rows with no keywords lack other columns too, and are counted as backfilled when they are decoded for those.
        corrected = int((in_place & is_corrected).sum()) if "keywords" in stored else 0
        counts = int(in_place.sum()) - corrected, int((~in_place).sum()), corrected
        yield Kept(Change([stored | now], gone, origins[stayed]), *counts)


def _is_described_otherwise(old: Rows, new: Rows) -> np.ndarray:
    """Return bool [rows]: where the date, its source, the position or the keywords differ.

    Rows of earlier formats lack some of those columns. Their dates came from the photos, and they had no keywords.
    """
    differs = (
        np.array(list(map(list.__ne__, old.keywords.lists(), new.keywords.lists())))
        if "keywords" in old
        else new.keywords.lengths > 0
    )
    if "taken" in old:
        same_place = (old.position == new.position) | (np.isnan(old.position) & np.isnan(new.position))
        differs |= (old.taken != new.taken) | ~same_place.all(1)
    if "taken_source" in old:
        differs |= old.taken_source != new.taken_source
    return differs
