"""The rows that an index already has, in about 40 bytes each, looked up by path a block at a time."""

import os
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from gpu_hcp.index.folder import DamagedFileError, problems_with
from gpu_hcp.index.manifest import ShardEntry
from gpu_hcp.index.shard import Shard, prefix_of
from gpu_hcp.index.writer import Address

UNKNOWN = -1


class KnownRows:
    """Rows are numbered through all sound shards in order, dead ones included.

    ``damaged`` lists the shards that are lost, each with the fault. Their photos are unknown, and so get
    indexed again. ``doubles`` are the numbers of rows whose path a later row has too, as after a relocation.
    """

    def __init__(self, folder: Path, entries: Sequence[ShardEntry]) -> None:
        self.damaged: list[tuple[ShardEntry, DamagedFileError]] = []
        self._entries: list[ShardEntry] = []
        self._shard = lru_cache(4)(lambda position: Shard(folder, self._entries[position]))
        # A folder is the same folder through whichever link it is named.
        self.real_prefix = cache(lambda root: prefix_of(root and os.path.realpath(root)))

        size = sum(entry.rows for entry in entries)
        number = np.min_scalar_type(-1 - size)
        record = np.dtype([("number", number), ("size", "i8"), ("mtime_ns", "i8"), ("failed", "?")])
        keys, starts, count = np.empty((size, 2), np.int64, order="F"), [0], 0
        self._records = np.zeros(size + 1, record)  # The last one stands for every unknown path.
        for shard in self._sound(folder, entries):
            rows, columns = shard.live, shard.columns
            span = slice(count, count := count + len(rows))
            keys[span] = _keys(shard.images(rows, self.real_prefix))
            facts = (
                starts[-1] + rows,
                columns["size"][rows],
                columns["mtime_ns"][rows],
                rows >= shard.entry.images,
            )
            self._records[span] = np.rec.fromarrays(facts, record)
            starts.append(starts[-1] + shard.entry.rows)
            self._entries.append(shard.entry)
        self._records["number"][-1] = UNKNOWN
        self._starts, self.size = np.array(starts), starts[-1]
        self._first, self._second = keys[:count].T
        self._order = np.argsort(self._first, kind="stable").astype(number)
        self._first.sort()  # In place, as a copy of the keys would set the run's peak memory.
        self._second[:] = self._second[self._order]
        repeated = (self._first[1:] == self._first[:-1]) & (self._second[1:] == self._second[:-1])
        self.doubles: list[int] = self._records["number"][self._order[:-1][repeated]].tolist()
        self.roots = {root for entry in self._entries for root in entry.roots if root is not None}

    def look_up(self, names: Sequence[str]) -> np.ndarray:
        """For each real path: its row's ``number`` or UNKNOWN, ``size``, ``mtime_ns`` and ``failed``."""
        keys = _keys(names)
        found, waiting = np.full(len(keys), -1), np.argsort(keys[:, 0])
        at = np.searchsorted(self._first, keys[waiting, 0], side="right") - 1
        while len(waiting):  # More than once only where two paths share their first hash.
            waiting, at = waiting[at >= 0], at[at >= 0]
            first, second = self._first[at] == keys[waiting, 0], self._second[at] == keys[waiting, 1]
            found[waiting[first & second]] = self._order[at[first & second]]
            waiting, at = waiting[first & ~second], at[first & ~second] - 1
        return self._records[found]

    def lost(self) -> list[Address]:
        """Every row of the ``damaged`` shards."""
        return [(entry.file.name, row) for entry, _ in self.damaged for row in range(entry.rows)]

    def address(self, number: int) -> Address:
        position, row = self._place(number)
        return self._entries[position].file.name, row

    def row(self, number: int) -> tuple[Shard, int]:
        position, row = self._place(number)
        return self._shard(position), row

    def select(self, wanted: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, int]]:
        """Each shard with live rows in the mask ``wanted`` [size], those rows, and its first number."""
        for position, (entry, start) in enumerate(zip(self._entries, self._starts.tolist(), strict=False)):
            rows = np.setdiff1d(np.flatnonzero(wanted[start : start + entry.rows]), entry.dead)
            if len(rows):
                yield self._shard(position), rows, start

    def _place(self, number: int) -> tuple[int, int]:
        position = int(np.searchsorted(self._starts, number, side="right")) - 1
        return position, number - int(self._starts[position])

    def _sound(self, folder: Path, entries: Sequence[ShardEntry]) -> Iterator[Shard]:
        lost = {}
        for problem in problems_with(folder, [file for entry in entries for file in entry.files[1:]]):
            if not isinstance(problem, DamagedFileError):
                raise problem
            lost[problem.file] = problem
        for entry in entries:
            try:
                for file in filter(lost.__contains__, entry.files):
                    raise lost[file]
                yield Shard(folder, entry)
            except DamagedFileError as error:
                self.damaged.append((entry, error))


def _keys(names: Sequence[str]) -> np.ndarray:
    """int64 [n, 2]. Python's own keyed hash is the fastest there is here, and keys never leave the process."""
    hashes = list(map(hash, names)), [hash(name + "\0") for name in names]
    return np.array(hashes, np.int64).T
