"""The rows that an index already has, in about 40 bytes each, looked up by path a block at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from xxhash import xxh3_128_digest

from gpu_hcp.core.store import Store
from gpu_hcp.index.columns import PLACE, Rows, prefix_of
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot

UNKNOWN = -1
KNOWN_COLUMNS = *PLACE, "stamp"


class PathIndex:
    """The live photos and failures whose places can be read: ``present`` [size], by the snapshot's numbers.

    ``stamps`` and ``failed`` have a last entry more, for UNKNOWN. ``doubles`` are the rows whose path a later row has
    too, as after a relocation. With ``moved``, rows are seen where it puts them.
    """

    def __init__(self, snapshot: Snapshot, store: Store, moved: Callable[[Rows], Rows] = lambda rows: rows) -> None:
        self.snapshot, self.size, self._moved = snapshot, snapshot.size, moved
        self.real_prefix = cache(lambda root: prefix_of(root and store.real(root)))
        self.present, self.failed = np.zeros(self.size, bool), np.zeros(self.size + 1, bool)
        self.stamps = np.zeros((self.size + 1, 2), np.int64)
        self.roots: set[str] = set()
        keys, count = np.empty((self.size, 2), np.int64, order="F"), 0
        for numbers, stored in snapshot.scan(KNOWN_COLUMNS, Kind.PHOTOS, Kind.FAILURES):
            rows = moved(stored)
            self.present[numbers], self.stamps[numbers] = True, rows.stamp
            keys[count : (count := count + len(rows))] = _keys(self._real_names(rows))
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
        """For each real path: its row's number, or UNKNOWN."""
        keys = _keys(names)
        found, waiting = np.full(len(keys), UNKNOWN), np.argsort(keys[:, 0])
        at = np.searchsorted(self._first, keys[waiting, 0], side="right") - 1
        while len(waiting):  # More than once only where two paths share half their hash.
            waiting, at = waiting[at >= 0], at[at >= 0]
            first, second = self._first[at] == keys[waiting, 0], self._second[at] == keys[waiting, 1]
            found[waiting[first & second]] = self._numbers[at[first & second]]
            waiting, at = waiting[first & ~second], at[first & ~second] - 1
        return found

    def look_up_rows(self, rows: Rows) -> np.ndarray:
        return self.look_up(self._real_names(rows))

    def read(self, names: Iterable[str], numbers: np.ndarray) -> Iterator[tuple[np.ndarray, Rows]]:
        """Places and further columns of rows that are present, a segment at a time, with their numbers."""
        for segment, rows, places in self.snapshot.by_segment(numbers):
            yield numbers[places], self._moved(segment.read((*PLACE, *names), rows))

    def _real_names(self, rows: Rows) -> list[bytes]:
        if len(rows.roots) > 1:
            return joined_to("", rows.images(self.real_prefix))
        return _prefixed(self.real_prefix(rows.roots[0]), rows.path.values.tobytes())


def joined_to(prefix: str, names: Sequence[str]) -> list[bytes]:
    """Each name after the prefix, as the file system's bytes, with no Python step for each."""
    return _prefixed(prefix, os.fsencode("\0".join([*names, ""])))


def _prefixed(prefix: str, names: bytes) -> list[bytes]:
    start = os.fsencode(prefix)
    return (start + names.replace(b"\0", b"\0" + start)).split(b"\0")[:-1]


def _keys(names: Sequence[bytes]) -> np.ndarray:
    """int64 [n, 2]."""
    return np.frombuffer(b"".join(map(xxh3_128_digest, names)), np.int64).reshape(-1, 2)
