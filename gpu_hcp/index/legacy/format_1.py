"""Reads the HDF5 files of format 1 as if they held the current columns.

Such a file has only one checksum, so all its rows are one block.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from gpu_hcp.index.column_file import UnreadableDirectoryError, as_slice, mapped
from gpu_hcp.index.columns import EMBEDDINGS, TAGS, UNCOMMITTED, Column, Ragged
from gpu_hcp.index.folder import describe_file
from gpu_hcp.index.manifest import Kind, SegmentEntry
from gpu_hcp.index.tags import KEPT_SCORES, TAG_COLUMNS

_COMMON_COLUMNS = ["root", "path", "stamp", "generation"]


class ShardFile:
    """A stand-in for ``ColumnFile`` that reads one group from a shard, whose contiguous datasets can be mapped."""

    def __init__(self, folder: Path, entry: SegmentEntry, group: str) -> None:
        self.path, self._entry, self._group = folder / entry.files[group].name, entry, group

    @property
    def names(self) -> list[str]:
        extra = "reason" if self._entry.kind is Kind.FAILURES else "content_hash"
        return {TAGS: list(TAG_COLUMNS), EMBEDDINGS: ["embedding"]}.get(self._group, [*_COMMON_COLUMNS, extra])

    def damage(self, names: list[str], rows: np.ndarray) -> Iterator[tuple[str, range]]:
        """Raise UnreadableDirectoryError if the file is damaged anywhere. It never yields a single block."""
        if self._contents is None:
            raise UnreadableDirectoryError
        yield from ()

    def read(self, names: list[str], rows: np.ndarray) -> dict[str, Column]:
        """Return those columns for ``rows``. Raise UnreadableDirectoryError if the file is damaged anywhere."""
        if self._contents is None:
            raise UnreadableDirectoryError
        data, (layouts, reasons) = mapped(self.path), self._contents
        stored = {name: np.ndarray(shape, dtype, data, offset) for name, (shape, dtype, offset) in layouts.items()}
        if self._group == EMBEDDINGS:
            return {"embedding": stored["embedding"][as_slice(rows)]}
        if self._group == TAGS:
            return _tags(stored, names, rows)
        # A shard's failures follow its photos.
        shard_rows = rows + len(stored["score_count"]) if self._entry.kind is Kind.FAILURES else rows
        makers = {
            "root": lambda: stored["root"][shard_rows],
            "path": lambda: Ragged.of_terminated(stored["path"])[shard_rows],
            "stamp": lambda: np.stack([stored["size"][shard_rows], stored["mtime_ns"][shard_rows]], 1),
            "generation": lambda: np.full(len(rows), UNCOMMITTED, np.uint32),
            "content_hash": lambda: stored["content_hash"][rows],
            "reason": lambda: Ragged.of_texts([reasons[row].replace("\0", " ") for row in rows.tolist()]),
        }
        return {name: makers[name]() for name in names}

    @cached_property
    def _contents(self) -> tuple[dict[str, tuple[tuple[int, ...], np.dtype, int]], list[str]] | None:
        """Each dataset's shape, dtype and offset, and the failures' reasons; or None if the file is damaged.

        The checksum is verified first, because HDF5 itself notices almost no damage.
        """
        import h5py

        if describe_file(self.path).checksum != self._entry.files[self._group].checksum:
            return None
        with open(self.path, "rb") as stream, h5py.File(stream) as file:
            layouts = {
                name: (dataset.shape, dataset.dtype, dataset.id.get_offset() or 0) for name, dataset in file.items()
            }
            return layouts, json.loads(file.attrs.get("reasons", "[]"))


def _tags(stored: dict[str, np.ndarray], names: list[str], rows: np.ndarray) -> dict[str, Column]:
    """Split format 1's single list of scores for each row into the best ones and the rest.

    If the model has fewer than 16 concepts, every row has all of them.
    """
    counts = stored["score_count"]
    width = min(KEPT_SCORES, int(counts.min()))
    starts, more = (counts.cumsum(dtype=np.int64) - counts)[rows], counts[rows] - np.uint32(width)
    best = starts[:, None] + np.arange(width)
    rest = np.repeat(starts + width - (more.cumsum(dtype=np.int64) - more), more) + np.arange(more.sum(), dtype=int)
    return {
        name: Ragged(more, stored[name.removeprefix("more_")][rest]) if name.startswith("more_") else stored[name][best]
        for name in names
    }
