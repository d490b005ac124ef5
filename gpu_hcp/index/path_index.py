"""A lookup from real paths to an index's rows, which takes about 50 bytes for each row."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from xxhash import xxh3_128_digest

from gpu_hcp.core.store import Store
from gpu_hcp.index.columns import PLACE, Rows, prefix_of
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.readers.describing import UNREAD

UNKNOWN = -1
"""The row number of a path that has no row."""
KNOWN_COLUMNS = *PLACE, "stamp", "sidecar_stamp"


class PathIndex:
    """Finds live photos and failures by the 128-bit hashes of their real paths, many at a time.

    Arrays are indexed by the snapshot's row numbers. ``present`` (bool [size]) marks the live rows whose paths are
    intact. ``stamps`` (int64 [size + 1, 2]), ``sidecar_stamps`` and ``failed`` have an extra last entry for UNKNOWN.
    ``doubles`` lists the rows whose path a later row has too, as after a relocation.

    ``moved`` maps stored rows to their new paths, which lets a dry run preview a relocation.
    """

    def __init__(self, snapshot: Snapshot, store: Store, moved: Callable[[Rows], Rows] = lambda rows: rows) -> None:
        self.snapshot, self.size, self._moved = snapshot, snapshot.size, moved
        self.real_prefix = cache(lambda root: prefix_of(store.real(root) if root else root))
        self.present, self.failed = np.zeros(self.size, bool), np.zeros(self.size + 1, bool)
        self.stamps = np.zeros((self.size + 1, 2), np.int64)
        self.sidecar_stamps = np.full(self.size + 1, UNREAD)
        self.roots: set[str] = set()
        keys, count = np.empty((self.size, 2), np.int64, order="F"), 0
        for numbers, stored in snapshot.scan(KNOWN_COLUMNS, Kind.PHOTOS, Kind.FAILURES):
            rows = moved(stored)
            self.present[numbers], self.stamps[numbers] = True, rows.stamp
            if "sidecar_stamp" in rows:
                self.sidecar_stamps[numbers] = rows.sidecar_stamp
            keys[count : count + len(rows)] = _keys(self._real_names(rows))
            count += len(rows)
            self.roots.update(filter(None, rows.roots))
        for segment, start in snapshot.of_kind(Kind.FAILURES):
            self.failed[start : start + segment.entry.rows] = True
        self._first, self._second = keys[:count].T
        order = np.argsort(self._first)
        if (np.diff(self._first[order]) == 0).any():
            order = np.lexsort((self._second, self._first))
        self._first[:], self._second[:] = self._first[order], self._second[order]
        self._numbers = np.flatnonzero(self.present).astype(np.min_scalar_type(-1 - self.size))[order]
        repeated = (self._first[1:] == self._first[:-1]) & (self._second[1:] == self._second[:-1])
        self.doubles = self._numbers[:-1][repeated].astype(np.int64)

    def look_up(self, names: Sequence[bytes]) -> np.ndarray:
        """Return the row number for each real path, or UNKNOWN."""
        keys = _keys(names)
        numbers, pending = np.full(len(keys), UNKNOWN), np.argsort(keys[:, 0])
        slots = np.searchsorted(self._first, keys[pending, 0], side="right") - 1
        while len(pending):  # More than once only where two paths share half their hash.
            pending, slots = pending[slots >= 0], slots[slots >= 0]
            first, second = self._first[slots] == keys[pending, 0], self._second[slots] == keys[pending, 1]
            numbers[pending[first & second]] = self._numbers[slots[first & second]]
            pending, slots = pending[first & ~second], slots[first & ~second] - 1
        return numbers

    def look_up_rows(self, rows: Rows) -> np.ndarray:
        """Return the number of the row that has the same real path as each of ``rows``, or UNKNOWN."""
        return self.look_up(self._real_names(rows))

    def read(self, names: Iterable[str], numbers: np.ndarray) -> Iterator[tuple[np.ndarray, Rows]]:
        """Yield the numbers, paths and named columns of some ``present`` rows, a segment at a time."""
        for segment, rows, places in self.snapshot.by_segment(numbers):
            yield numbers[places], self._moved(segment.read((*PLACE, *names), rows))

    def _real_names(self, rows: Rows) -> list[bytes]:
        if len(rows.roots) > 1:
            return prefixed_paths("", rows.images(self.real_prefix))
        return _prefixed(self.real_prefix(rows.roots[0]), rows.path.values.tobytes())


def prefixed_paths(prefix: str, names: Sequence[str]) -> list[bytes]:
    """Return ``prefix + name`` for each name, as the file system's bytes, without a Python loop."""
    return _prefixed(prefix, os.fsencode("\0".join([*names, ""])))


def _prefixed(prefix: str, names: bytes) -> list[bytes]:
    """Split zero-terminated names, and put the prefix before each."""
    start = os.fsencode(prefix)
    return (start + names.replace(b"\0", b"\0" + start)).split(b"\0")[:-1]


def _keys(names: Sequence[bytes]) -> np.ndarray:
    """Return int64 [n, 2]: the two halves of each path's XXH3-128."""
    return np.frombuffer(b"".join(map(xxh3_128_digest, names)), np.int64).reshape(-1, 2)
