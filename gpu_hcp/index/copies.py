"""Lets files with equal bytes go through the model once.

A file whose content has been seen, in the index or earlier in the run, is set aside before the model. When all other
rows are committed, it gets a copy of the row that has its content. If there is no such row, it is scored after all,
in a second run of the executor.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpu_hcp.index.batches import rows_of
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import ReplacedError, Snapshot
from gpu_hcp.readers import Batch

_BYTES_PER_HASH = 8
"""The size of the Bloom filter. With four probes, about one new hash in 70,000 is taken for a known one."""


class SeenContent:
    """A Bloom filter of the content hashes of a snapshot's photos, with room for ``expected`` more."""

    def __init__(self, snapshot: Snapshot, expected: int) -> None:
        self._bits = np.zeros(_BYTES_PER_HASH * (snapshot.size + expected + 1024), np.uint8)
        for _, hashes in _content_hashes(snapshot):
            np.bitwise_or.at(self._bits, *self._probes(hashes))

    def add(self, hashes: np.ndarray) -> np.ndarray:
        """Add hashes, uint8 [n, 16], and return bool [n]: those that were probably there, or repeat an earlier one."""
        places, masks = self._probes(hashes)
        is_first = np.zeros(len(hashes), bool)
        is_first[np.unique(_prefixes(hashes), return_index=True)[1]] = True
        was_there = (self._bits[places] & masks).all(1)
        np.bitwise_or.at(self._bits, places, masks)
        return was_there | ~is_first

    def _probes(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bytes [n, 4] and the bit masks of each hash. Its own four parts are random already."""
        parts = np.ascontiguousarray(hashes).view("<u4")
        return parts % np.int64(len(self._bits)), (1 << (parts >> 29)).astype(np.uint8)


class Originals:
    """Finds the rows of an index's latest commit by their content."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._is_current = folder, False

    def rows_for(self, copies: Batch) -> tuple[list[Rows], np.ndarray]:
        """Return new rows for the files whose content an intact row has, and bool [n]: which files those are."""
        while True:
            try:
                if not self._is_current:
                    self._load()
                return self._rows_for(copies)
            except ReplacedError:  # This run's own commits have moved the rows.
                self._is_current = False

    def _load(self) -> None:
        self._snapshot = Snapshot.latest(self._folder)
        parts = [(numbers, _prefixes(hashes).copy()) for numbers, hashes in _content_hashes(self._snapshot)]
        numbers, prefixes = map(np.concatenate, zip((np.empty(0, int), np.empty(0, np.uint64)), *parts, strict=True))
        order = prefixes.argsort()
        self._numbers, self._prefixes = numbers[order], prefixes[order]
        self._is_current = True

    def _rows_for(self, copies: Batch) -> tuple[list[Rows], np.ndarray]:
        wanted, own, found, new = _prefixes(copies.content_hash), rows_of(copies), np.zeros(len(copies), bool), []
        first, end = (self._prefixes.searchsorted(wanted, side) for side in ("left", "right"))
        candidates = np.flatnonzero(first < end)
        for segment, rows, places in self._snapshot.by_segment(self._numbers[first[candidates]]):
            if not (intact := np.isin(rows, segment.intact_rows(None, rows))).any():
                continue
            stored, files = segment.read(None, rows[intact]), candidates[places[intact]]
            if (same := (stored.content_hash == copies.content_hash[files]).all(1)).any():
                new.append(stored[same].copy() | own[files[same]].copy())
                found[files[same]] = True
        return new, found


def _content_hashes(snapshot: Snapshot) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the numbers and the content hashes of the live photos that are not known to be damaged.

    Rows without a sketch are left out. They are from the first format, or were not made from a photo.
    """
    for segment, start in snapshot.of_kind(Kind.PHOTOS):
        live = np.flatnonzero(segment.entry.alive() & ~segment.lost)
        if segment.has(["sketch"]) and len(rows := segment.intact_rows(["content_hash"], live)):
            yield start + rows, segment.read(["content_hash"], rows).content_hash


def _prefixes(hashes: np.ndarray) -> np.ndarray:
    """Return the first eight bytes of each hash, as uint64 [n]."""
    return np.ascontiguousarray(hashes).view("<u8")[:, 0]
