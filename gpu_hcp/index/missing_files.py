"""The rows whose files a scan did not find: which are missing, and which have moved elsewhere."""

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from gpu_hcp.core.store import ABSENT, NO_FILE, Entry, Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.path_index import UNKNOWN, PathIndex
from gpu_hcp.index.scan import Scan
from gpu_hcp.readers import Finder, Source
from gpu_hcp.readers.containers import SEPARATOR, is_shard, split_member_path
from gpu_hcp.readers.hashes import HASH_BYTES
from gpu_hcp.readers.parquet import is_table

_RECORD = np.dtype([("hash", f"S{HASH_BYTES}"), ("number", "i8"), ("size", "i8"), ("expected", "?")])
"""A row whose file is gone. It is ``expected`` if this run should have found the file and no moved file claims it."""


class MissingFiles:
    """The rows whose files are gone or excluded, and a lookup by content hash for the files that have moved.

    ``roots`` holds the folders and containers that this run named, keyed by the prefix of their rows' real paths.
    ``stale_failures`` holds the numbers of the recorded failures whose files are no longer there. ``sizes`` holds the
    sizes of the files that are gone: only a new file of such a size can be a moved one.
    """

    def __init__(self, path_index: PathIndex, scan: Scan, finder: Finder) -> None:
        self._path_index, self._finder, self._members_of = path_index, finder, lru_cache(4)(self._find_members)
        self.listings = finder.listings
        # The scan sees a root that has vanished altogether as a file that does not exist.
        self.roots = {self._prefix(root): root for root in {*finder.roots, *finder.shards, *scan.vanished_roots}}
        self._unreadable = tuple(self._prefix(place) for place, _ in finder.unreadable)
        self._named_and_excluded = {
            path_index.real_prefix(folder) + name for folder, name in map(os.path.split, finder.excluded)
        }
        unseen = path_index.present & ~scan.seen
        unseen[path_index.doubles] = unseen[path_index.snapshot.lost()] = False
        records, stale = [np.empty(0, _RECORD)], [np.empty(0, np.int64)]
        excluded, self._claimed = [np.empty(0, np.int64)], list[int]()
        for numbers, rows in path_index.read(["content_hash"], np.flatnonzero(unseen)):
            names, size = rows.images(path_index.real_prefix), path_index.stamps[numbers, 0]
            readable = ~_are_under(self._unreadable, names)
            is_excluded = self._are_excluded(names) & (size != NO_FILE.size)
            expected = _are_under(tuple(self.roots), names) & ~is_excluded | scan.named_but_absent[numbers]
            excluded.append(numbers[is_excluded])
            if "content_hash" not in rows:
                mistyped = ~expected & (size == ABSENT.size)
                mistyped[mistyped] = [Store.entry(names[row]) is Entry.NOTHING for row in np.flatnonzero(mistyped)]
                stale.append(numbers[path_index.failed[numbers] & (expected & readable | mistyped)])
                continue
            # A file under another root is checked only if a new file has its size, and so may be that file, moved.
            gone, roots = readable & (expected | np.isin(size, scan.task_sizes)), rows.row_roots()
            gone[gone] = [roots[row] is not None and self.is_gone(names[row]) for row in np.flatnonzero(gone)]
            hashes = rows.content_hash[gone].view(_RECORD["hash"])[:, 0]
            records.append(np.rec.fromarrays([hashes, numbers[gone], size[gone], expected[gone]], _RECORD))
        self.stale_failures, self._excluded = np.concatenate(stale), np.concatenate(excluded)
        self._gone = np.sort(np.concatenate(records), order=["hash", "number"])
        self._hashes = np.ascontiguousarray(self._gone["hash"])
        self._claims = np.zeros(len(self._gone) + 1, np.int32)  # Counted at the first of equal hashes.
        self.sizes = np.unique(self._gone["size"])

    def missing(self, except_sizes: np.ndarray | None = None) -> np.ndarray:
        """Return the numbers of the photos that this run should have found, and that no moved file has claimed.

        Files whose size is in ``except_sizes`` are left out.
        """
        kept = self._gone["expected"] & ~np.isin(self._gone["size"], () if except_sizes is None else except_sizes)
        return np.sort(self._gone["number"][kept])

    def excluded(self, failures: bool = False) -> np.ndarray:
        """Return the numbers of the photos, or else of the recorded failures, that this run's ``--exclude`` matches."""
        numbers = np.setdiff1d(self._excluded, self._claimed)
        return numbers[self._path_index.failed[numbers] == failures]

    def claim(self, content_hash: bytes) -> int:
        """Return the number of a row with this content whose file is gone, or UNKNOWN. No row is returned twice."""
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
        """Return whether the file at this real path is known to be gone.

        A file in a folder that cannot be entered is not. A file whose name is now spelled differently is.
        """
        if is_url(name) and self._finder.has_listed(name):
            return True
        if is_url(name) and (parts := split_member_path(name)):
            return self._is_gone_from(*parts)
        source = Source.of_file(name, self._finder.listings)
        if (part := self._finder.part) and source.member and is_table(source.member.shard) and not part.select(source):
            return True  # The table was rewritten, and the row is now in another part's row group.
        file = source.member.shard if source.member else name
        return source.stamp() == ABSENT or self._finder.store.spelled(file) != file

    def _is_gone_from(self, shard: str, member: str) -> bool:
        """Look for a member in a remote container's listing, as a request for each member would take too long."""
        names = self._members_of(shard)
        return names is not None and member not in names

    def _find_members(self, shard: str) -> set[str] | None:
        """Return the names in a container: none if it is gone, or None if it cannot be listed."""
        if (stamp := Store.stamp(shard)) == ABSENT:
            return set()
        contents = self._finder.listings.contents_of(shard, stamp)
        return None if contents.error else {*contents.names, *chain.from_iterable(contents.ignored.values())}

    def _are_excluded(self, names: list[str]) -> np.ndarray:
        """Return bool [names]. A row below several of the run's roots is excluded if any of them excludes it."""
        excluded = np.zeros(len(names), bool)
        for row, name in enumerate(names) if self._finder.globs else ():
            locations = ((root, name[len(prefix) :]) for prefix, root in self.roots.items() if name.startswith(prefix))
            excluded[row] = any(self._finder.globs.reason(*location) for location in locations) or (
                bool(self._named_and_excluded) and not self._named_and_excluded.isdisjoint(_path_and_parents(name))
            )
        return excluded

    def _prefix(self, place: str) -> str:
        """Return the prefix of the real paths of all rows in a folder or a container."""
        entry = None if is_url(place) else Store.entry(place)
        is_unreachable = entry in (Entry.DANGLING, Entry.OTHER) and is_shard(place)
        if not (entry is Entry.FILE or is_unreachable or (entry is None and place in self._finder.shards)):
            return self._path_index.real_prefix(place)
        folder, name = os.path.split(place)
        return self._path_index.real_prefix(folder) + name + SEPARATOR


def _path_and_parents(name: str) -> Iterator[str]:
    """Yield a row's real path, its container's if it has one, and those of all folders above it."""
    yield name
    place = (split_member_path(name) or [name])[0]
    while place:
        yield place
        place = place.rpartition("/")[0]


def _are_under(prefixes: tuple[str, ...], names: list[str]) -> np.ndarray:
    """Return bool [names]: which paths lie in, or are, one of the folders or containers that have those prefixes."""
    if not prefixes:
        return np.zeros(len(names), bool)
    containers = {prefix.removesuffix(SEPARATOR) for prefix in prefixes if prefix.endswith(SEPARATOR)}
    return np.array([f"{name}/".startswith(prefixes) or name in containers for name in names], bool)
