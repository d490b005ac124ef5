"""Rows whose files the walk did not meet: which are missing, and which have turned up elsewhere."""

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from gpu_hcp.core.urls import is_url
from gpu_hcp.index.known import UNKNOWN, KnownRows
from gpu_hcp.index.survey import Survey
from gpu_hcp.io.images import Finder, Source
from gpu_hcp.io.images.hashes import HASH_BYTES
from gpu_hcp.io.images.shards import SEPARATOR, split_member_path
from gpu_hcp.io.store import ABSENT, Entry, Store

_RECORD = np.dtype([("hash", f"S{HASH_BYTES}"), ("number", "i8"), ("size", "i8"), ("expected", "?")])


class AbsentRows:
    """``stale_failures`` are the numbers of recorded failures whose cause is no longer there.

    ``roots`` are the folders and shards that this run named, by what the real names of their rows start with.
    """

    def __init__(self, known: KnownRows, survey: Survey, finder: Finder) -> None:
        self._known, self._finder, self._members_of = known, finder, lru_cache(4)(self._find_members)
        # A root that has vanished altogether was met as a file that does not exist.
        self.roots = {self._prefix(root): root for root in {*finder.roots, *finder.shards, *survey.vanished_roots}}
        self._unreadable = tuple(self._prefix(place) for place, _ in finder.unreadable)
        self._named_and_excluded = {
            known.real_prefix(folder) + name for folder, name in map(os.path.split, finder.excluded)
        }
        unseen = known.present & ~survey.seen
        unseen[known.doubles] = unseen[known.snapshot.lost()] = False
        records, stale = [np.empty(0, _RECORD)], [np.empty(0, np.int64)]
        excluded, self._claimed = [np.empty(0, np.int64)], list[int]()
        for numbers, rows in known.read(["content_hash"], np.flatnonzero(unseen)):
            names, size = rows.images(known.real_prefix), known.stamps[numbers, 0]
            readable = ~_are_under(self._unreadable, names)
            passed_over = self._are_excluded(names)
            expected = _are_under(tuple(self.roots), names) & ~passed_over | survey.named_but_absent[numbers]
            excluded.append(numbers[passed_over])
            if "content_hash" not in rows:
                mistyped = ~expected & (size == ABSENT.size)
                mistyped[mistyped] = [Store.entry(names[row]) is Entry.NOTHING for row in np.flatnonzero(mistyped)]
                stale.append(numbers[known.failed[numbers] & (expected & readable | mistyped)])
                continue
            # Another root's file is looked for only if a new file has its size, and so may be it.
            gone, roots = readable & (expected | np.isin(size, survey.task_sizes)), rows.row_roots()
            gone[gone] = [roots[row] is not None and self.is_gone(names[row]) for row in np.flatnonzero(gone)]
            hashes = rows.content_hash[gone].view(_RECORD["hash"])[:, 0]
            records.append(np.rec.fromarrays([hashes, numbers[gone], size[gone], expected[gone]], _RECORD))
        self.stale_failures, self._excluded = np.concatenate(stale), np.concatenate(excluded)
        self._gone = np.sort(np.concatenate(records), order=["hash", "number"])
        self._hashes = np.ascontiguousarray(self._gone["hash"])
        self._claims = np.zeros(len(self._gone) + 1, np.int32)  # Counted at the first of equal hashes.
        self.sizes = np.unique(self._gone["size"])

    def missing(self, but_for_sizes: np.ndarray | None = None) -> np.ndarray:
        """The numbers of the photos that this run should have met, and that nobody has claimed."""
        kept = self._gone["expected"] & ~np.isin(self._gone["size"], () if but_for_sizes is None else but_for_sizes)
        return np.sort(self._gone["number"][kept])

    def excluded(self, failures: bool = False) -> np.ndarray:
        """The numbers of the photos, or else of the recorded failures, that this run's ``--exclude`` matches."""
        numbers = np.setdiff1d(self._excluded, self._claimed)
        return numbers[self._known.failed[numbers] == failures]

    def claim(self, content_hash: bytes) -> int:
        """The number of a row with this content whose file has gone, or UNKNOWN. Each is given out once."""
        first, end = (np.searchsorted(self._hashes, content_hash, side) for side in ("left", "right"))
        position = first + self._claims[first]
        if first == end or position >= end:
            return UNKNOWN
        self._claims[first] += 1
        self._gone["expected"][position] = False
        number = int(self._gone["number"][position])
        if len(self._excluded):
            self._claimed.append(number)
        return number

    def is_gone(self, name: str) -> bool:
        """A file in a folder that cannot be entered is not known to be gone. One that is now spelled otherwise is."""
        if is_url(name) and self._finder.has_listed(name):
            return True
        if is_url(name) and (parts := split_member_path(name)):
            return self._is_gone_from(*parts)
        source = Source.of_file(name)
        file = source.member.shard if source.member else name
        return source.stamp() == ABSENT or self._finder.store.spelled(file) != file

    def _is_gone_from(self, shard: str, member: str) -> bool:
        """A request for each member would take too long."""
        names = self._members_of(shard)
        return names is not None and member not in names

    def _find_members(self, shard: str) -> set[str] | None:
        if (stamp := Store.stamp(shard)) == ABSENT:
            return set()
        contents = self._finder.listings.contents_of({shard: stamp}, shard)
        return None if contents.error else {*contents.names, *chain.from_iterable(contents.ignored.values())}

    def _are_excluded(self, names: list[str]) -> np.ndarray:
        """A row below several of the run's roots is excluded if any of them passes it over."""
        excluded = np.zeros(len(names), bool)
        for row, name in enumerate(names) if self._finder.globs else ():
            homes = ((home, name[len(start) :]) for start, home in self.roots.items() if name.startswith(start))
            excluded[row] = any(self._finder.globs.reason(*each) for each in homes) or (
                bool(self._named_and_excluded) and not self._named_and_excluded.isdisjoint(_itself_and_holders(name))
            )
        return excluded

    def _prefix(self, place: str) -> str:
        """What the real names of all rows in a folder, or in a tar shard, start with."""
        if not (place in self._finder.shards if is_url(place) else Store.entry(place) is Entry.FILE):
            return self._known.real_prefix(place)
        folder, name = os.path.split(place)
        return self._known.real_prefix(folder) + name + SEPARATOR


def _itself_and_holders(name: str) -> Iterator[str]:
    """Yield a row's real name, its shard's if it has one, and those of all folders above it."""
    yield name
    place = (split_member_path(name) or [name])[0]
    while place:
        yield place
        place = place.rpartition("/")[0]


def _are_under(prefixes: tuple[str, ...], names: list[str]) -> np.ndarray:
    return (
        np.array([f"{name}/".startswith(prefixes) for name in names], bool) if prefixes else np.zeros(len(names), bool)
    )
