"""Adds rows that have no file, from scores that were computed elsewhere."""

import os
from collections.abc import Sequence

import numpy as np

from gpu_hcp.core.errors import InputError, StorageError
from gpu_hcp.core.store import NO_FILE, Store
from gpu_hcp.index import compaction
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.path_index import UNKNOWN, PathIndex
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import KEPT_SCORES, tags_of, with_taught
from gpu_hcp.index.writer import Change, Writer
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import ranked

_SCORES_AT_ONCE = 1 << 22


def check_row_name(name: object) -> bytes:
    """Return the stored form of a name for a row that has no file. Raise InputError if it cannot be one."""
    try:
        path = os.fsencode(name) if isinstance(name, str) else b""
    except UnicodeEncodeError:
        path = b""
    if not path or b"\0" in path:
        raise InputError(f"{name!r} cannot name a row. Give text that is not empty and has no NUL")
    return path


def check_external_scores(names: Sequence[str], scores: np.ndarray) -> None:
    """Raise InputError unless each row of ``scores`` [n, concepts] has a valid, unique name and is not all zero."""
    if len(names) != len(scores):
        raise InputError(f"there are {len(names)} names for {len(scores)} rows of scores. Give one for each")
    paths: set[bytes] = set()
    for name in names:
        path = check_row_name(name)
        if path in paths:
            raise InputError(f"the name {name!r} is given twice. Give each row a name of its own")
        paths.add(path)
    if len(empty := np.flatnonzero(~scores.any(axis=1))):
        raise InputError(f"the scores of {names[empty[0]]!r} are all 0, which is no signature. Leave it out")


def add_external_scores(snapshot: Snapshot, names: Sequence[str], scores: np.ndarray, model: Model) -> None:
    """Commit a row for each name, from ``scores`` [n, concepts]. The caller holds the lock.

    An earlier row of the same name is replaced.
    """
    path_index, writer, thresholds = PathIndex(snapshot, Store()), Writer(snapshot), model.untaught.thresholds
    if len(snapshot.lost()):
        raise StorageError(snapshot.problems()[-1])
    # A power of two, so that blocks fill segments.
    step = min(compaction.SEGMENT_ROWS, 1 << (max(1, _SCORES_AT_ONCE // scores.shape[1]).bit_length() - 1))
    with writer.committing():
        for start in range(0, len(scores), step):
            block = scores[start : start + step]
            rows = Rows.at([None] * len(block), names[start : start + step], stamp=np.tile(NO_FILE, (len(block), 1)))
            old = path_index.look_up_rows(rows)
            untaught = tags_of(ranked(block[:, : len(thresholds)], KEPT_SCORES, thresholds), thresholds)
            tags = with_taught(untaught, block[:, model.columns], model.columns, model.propagation)
            writer.change(Change([rows | tags], old[old != UNKNOWN]))
    writer.compact()
