"""Rows whose files the walk did not meet: which are missing, and which have turned up elsewhere."""

import os

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.index.known import UNKNOWN, KnownRows
from gpu_hcp.index.shard import ABSENT, Shard
from gpu_hcp.index.survey import Survey
from gpu_hcp.io.images import Finder, Source
from gpu_hcp.io.images.photo import HASH_BYTES
from gpu_hcp.io.images.shards import SEPARATOR

_RECORD = np.dtype([("hash", f"S{HASH_BYTES}"), ("number", "i8"), ("size", "i8"), ("expected", "?")])


class AbsentRows:
    """``missing`` counts the photos that this run should have met, and that nobody has claimed.

    ``stale_failures`` are the numbers of recorded failures whose cause is no longer there.
    """

    def __init__(self, known: KnownRows, survey: Survey, finder: Finder) -> None:
        self._known = known
        # A root that has vanished altogether was met as a file that does not exist.
        self._roots = {self._prefix(root): root for root in {*finder.roots, *finder.shards, *survey.vanished_roots}}
        self._unreadable = tuple(self._prefix(place) for place, _ in finder.unreadable)
        self.stale_failures: list[int] = []
        records, unseen = [np.empty(0, _RECORD)], ~survey.seen
        unseen[known.doubles] = False
        for shard, rows, start in known.select(unseen):
            numbers, size = start + rows, shard.columns["size"][rows]
            failed, readable = rows >= shard.entry.images, ~self._are_under(self._unreadable, shard, rows)
            expected = self._are_under(tuple(self._roots), shard, rows) | survey.named_but_absent[numbers]
            mistyped = failed & ~expected & (size == ABSENT.size)
            mistyped[mistyped] = [not os.path.lexists(image) for image in shard.images(rows[mistyped])]
            self.stale_failures += numbers[failed & expected & readable | mistyped].tolist()
            # Another root's file is looked for only if a new file has its size, and so may be it.
            gone = ~failed & readable & (expected | np.isin(size, survey.task_sizes))
            places = zip(shard.roots(rows[gone]), shard.images(rows[gone]), strict=True)
            gone[gone] = [root is not None and _is_gone(image) for root, image in places]
            hashes = shard.columns["content_hash"][rows[gone]].view(_RECORD["hash"])[:, 0]
            records.append(np.rec.fromarrays([hashes, numbers[gone], size[gone], expected[gone]], _RECORD))
        self._gone = np.sort(np.concatenate(records), order=["hash", "number"])
        self._hashes = np.ascontiguousarray(self._gone["hash"])
        self._claims = np.zeros(len(self._gone) + 1, np.int32)  # Counted at the first of equal hashes.
        self.sizes = set(self._gone["size"].tolist())

    @property
    def missing(self) -> int:
        return int(self._gone["expected"].sum())

    def claim(self, content_hash: bytes) -> int:
        """The number of a row with this content whose file has gone, or UNKNOWN. Each is given out once."""
        first, end = (np.searchsorted(self._hashes, content_hash, side) for side in ("left", "right"))
        position = first + self._claims[first]
        if first == end or position >= end:
            return UNKNOWN
        self._claims[first] += 1
        self._gone["expected"][position] = False
        return int(self._gone["number"][position])

    def prunable(self) -> list[int]:
        """The numbers of the missing rows, but for links to a drive that may only be unmounted.

        Refuses if they are from a root with no photo left, for the same reason.
        """
        wanted = np.zeros(self._known.size, bool)
        wanted[self._gone["number"][self._gone["expected"]]] = True
        numbers: list[int] = []
        homes: set[str] = set()
        for shard, rows, start in self._known.select(wanted):
            names = shard.images(rows, self._known.real_prefix)
            for row, name, root in zip(rows.tolist(), names, shard.roots(rows), strict=True):
                if not os.path.lexists(name):
                    numbers.append(start + row)
                    homes.update(
                        [home for prefix, home in self._roots.items() if name.startswith(prefix)] or [root or ""]
                    )
        for home in sorted(homes):
            if not os.path.exists(home) or not any(source.error is None for source in Finder(home)):
                raise InputError(
                    f"refusing to prune: {home} has no photo left, as if its drive were not mounted. Mount it, "
                    "or use --relocate. If the photos are really gone, name a folder above it that has some"
                )
        return numbers

    def _prefix(self, place: str) -> str:
        """What the real names of all rows in a folder, or in a tar shard, start with."""
        if not os.path.isfile(place):
            return self._known.real_prefix(place)
        folder, name = os.path.split(place)
        return self._known.real_prefix(folder) + name + SEPARATOR

    def _are_under(self, prefixes: tuple[str, ...], shard: Shard, rows: np.ndarray) -> np.ndarray:
        if not prefixes:
            return np.zeros(len(rows), bool)
        names = shard.images(rows, self._known.real_prefix)
        return np.array([f"{name}/".startswith(prefixes) for name in names], bool)


def _is_gone(path: str) -> bool:
    """A file in a folder that cannot be entered is not known to be gone."""
    try:
        Source.of_file(path).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
