"""The columns that an update gives a batch of files before they are read, and the rows that the batch becomes.

| Column | Meaning |
| --- | --- |
| ``stamp`` | int64 [n, 2]: each file's size and version when it was listed |
| ``old_row`` | The number of the row that the index has for its path, or ``UNKNOWN`` |
| ``previous`` | What that row is, as a ``Previous`` |
"""

import pickle
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import IO
from zlib import crc32

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.store import UNREADABLE, Stamp
from gpu_hcp.index.columns import GROUP_OF, Ragged, Rows, prefix_of
from gpu_hcp.index.path_index import UNKNOWN
from gpu_hcp.readers import Batch, Source, Sources
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.readers.containers import is_shard
from gpu_hcp.readers.describing import SidecarLookup

TASK_COLUMNS = "stamp", "old_row", "previous"


class Previous(IntEnum):
    """What the index has for a file's path."""

    NOTHING = 0
    """There is no row, or only the failure of another version of the file."""
    PHOTO = 1
    SAME_FAILURE = 2
    """This very version of the file has failed before."""
    TRANSIENT_FAILURE = 3


class BatchSpool:
    """Batches that wait in a temporary ``file``, so that memory does not grow with their number."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def add(self, batch: Batch) -> None:
        pickle.dump(batch, self._file)
        self._count += 1


def stamp_of(source: Source) -> Stamp:
    """Return the source's stamp. Raise InputError for one that an index cannot hold."""
    if source.root is None:
        raise InputError('an image in memory needs a key to be indexed under. Give a dict, such as {"key-1": image}')
    if "\0" in source.name:
        raise InputError(f"{source.name!r} is not a path: it holds a NUL character")
    if source.error is None:
        return source.stamp()
    # A container can fail for another reason after a change of options or content, which must be reported as new.
    return UNREADABLE._replace(version=crc32(ascii(source.error).encode())) if is_shard(source.name) else UNREADABLE


def batch_for_rows(
    rows: Rows, listings: Listings, numbers: np.ndarray | int = UNKNOWN, previous: np.ndarray | int = 0
) -> Batch:
    """Make a batch that reads the files of stored rows again. All rows must have a file.

    ``numbers`` and ``previous`` become the columns ``old_row`` and ``previous``.
    """
    sources, sidecars = [], SidecarLookup()
    for root, path in zip(rows.row_roots(), rows.path.texts(), strict=True):
        sources.append(source := sidecars.attach(Source.of_file(prefix_of(root) + path, listings)))
        source.root, source.path = root, path
    columns = {
        "stamp": np.array(list(map(stamp_of, sources)), np.int64).reshape(-1, 2),
        "old_row": np.full(len(sources), numbers, np.int64),
        "previous": np.full(len(sources), previous, np.int64),
    }
    return Batch(Sources(sources), columns)


def rows_of(batch: Batch) -> Rows:
    """Make new rows from a batch's keys, and from those of its columns that an index stores."""
    numbers: dict[str | None, int] = {}
    roots = [numbers.setdefault(run.root, len(numbers)) for run in batch.sources.runs]
    root = np.repeat(np.array(roots, np.uint32), np.diff(batch.sources.starts))
    stored = {name: column for name, column in batch.columns.items() if name in GROUP_OF}
    if "keywords" in stored:
        stored["keywords"] = Ragged.of_lists(stored["keywords"])
        if (spans := batch.sources.spans()) is not None:
            stored["span"] = spans
    return Rows.below(tuple(numbers), root, batch.sources.paths()) | Rows(stored)


def keeps_old_row(failed: Batch) -> np.ndarray:
    """Return bool [n]: the transient failures of photos that have a row already. Such a row stays as it is."""
    return _are_transient(failed) & (failed.previous == Previous.PHOTO)


def failure_rows(batch: Batch) -> Sequence[Rows]:
    """Return the rows that record the batch's failures, as a list of one or none."""
    if not batch.failed or not (failed := batch.failed[~keeps_old_row(batch.failed)]):
        return []
    # No file has the stamp UNREADABLE, so the next run tries again.
    stamps = np.where((_are_transient(failed) & (failed.stamp[:, 0] >= 0))[:, None], UNREADABLE, failed.stamp)
    reasons = Ragged.of_texts([problem.reason.replace("\0", " ") for problem in failed.problem])
    return [rows_of(Batch(failed.sources, {"stamp": stamps, "reason": reasons}))]


def replaced_rows(batch: Batch) -> np.ndarray:
    """Return the numbers of the old rows that the batch's new rows and failures take the place of."""
    old = batch.old_row
    if batch.failed:
        old = np.append(old, batch.failed.old_row[~keeps_old_row(batch.failed)])
    return old[old != UNKNOWN]


def _are_transient(failed: Batch) -> np.ndarray:
    return np.array([problem.transient for problem in failed.problem], bool)
