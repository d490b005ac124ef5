"""Reads the HDF5 files of format 1 as if they held today's columns. Each has one checksum, so it is one block."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from gpu_hcp.index.column_file import UnreadableDirectoryError, as_slice, mapped
from gpu_hcp.index.columns import EMBEDDINGS, TAGS, UNCOMMITTED, Column, Ragged
from gpu_hcp.index.folder import as_found
from gpu_hcp.index.manifest import Kind, SegmentEntry
from gpu_hcp.index.tags import KEPT_SCORES, TAG_COLUMNS

_OF_EVERY_ROW = ["root", "path", "stamp", "generation"]


class ShardFile:
    """A ``ColumnFile`` for one group of a segment. Its datasets are contiguous, so they too can be mapped."""

    def __init__(self, folder: Path, entry: SegmentEntry, group: str) -> None:
        self.path, self._entry, self._group = folder / entry.files[group].name, entry, group

    @property
    def names(self) -> list[str]:
        own = "reason" if self._entry.kind is Kind.FAILURES else "content_hash"
        return {TAGS: list(TAG_COLUMNS), EMBEDDINGS: ["embedding"]}.get(self._group, [*_OF_EVERY_ROW, own])

    def damage(self, names: list[str], rows: np.ndarray) -> Iterator[tuple[str, range]]:
        if self._contents is None:
            raise UnreadableDirectoryError
        yield from ()

    def read(self, names: list[str], rows: np.ndarray) -> dict[str, Column]:
        assert self._contents is not None
        data, (places, reasons) = mapped(self.path), self._contents
        stored = {name: np.ndarray(shape, kind, data, offset) for name, (shape, kind, offset) in places.items()}
        if self._group == EMBEDDINGS:
            return {"embedding": stored["embedding"][as_slice(rows)]}
        if self._group == TAGS:
            return _tags(stored, names, rows)
        # A shard's failures follow its photos.
        at = rows + len(stored["score_count"]) if self._entry.kind is Kind.FAILURES else rows
        makers = {
            "root": lambda: stored["root"][at],
            "path": lambda: Ragged.of_terminated(stored["path"])[at],
            "stamp": lambda: np.stack([stored["size"][at], stored["mtime_ns"][at]], 1),
            "generation": lambda: np.full(len(rows), UNCOMMITTED, np.uint32),
            "content_hash": lambda: stored["content_hash"][rows],
            "reason": lambda: Ragged.of_texts([reasons[row].replace("\0", " ") for row in rows.tolist()]),
        }
        return {name: makers[name]() for name in names}

    @cached_property
    def _contents(self) -> tuple[dict[str, tuple[tuple[int, ...], np.dtype, int]], list[str]] | None:
        """Each dataset's shape, type and offset, and the failures' reasons. HDF5 itself notices almost no damage."""
        import h5py

        if as_found(self.path).checksum != self._entry.files[self._group].checksum:
            return None
        with open(self.path, "rb") as stream, h5py.File(stream) as file:
            places = {name: (each.shape, each.dtype, each.id.get_offset() or 0) for name, each in file.items()}
            return places, json.loads(file.attrs.get("reasons", "[]"))


def _tags(stored: dict[str, np.ndarray], names: list[str], rows: np.ndarray) -> dict[str, Column]:
    """There, a row's best scores and its further ones are one list. With under 16 concepts all rows have all."""
    counts = stored["score_count"]
    width = min(KEPT_SCORES, int(counts.min()))
    starts, more = (counts.cumsum(dtype=np.int64) - counts)[rows], counts[rows] - np.uint32(width)
    best = starts[:, None] + np.arange(width)
    rest = np.repeat(starts + width - (more.cumsum(dtype=np.int64) - more), more) + np.arange(more.sum(), dtype=int)
    return {
        name: Ragged(more, stored[name.removeprefix("more_")][rest]) if name.startswith("more_") else stored[name][best]
        for name in names
    }
