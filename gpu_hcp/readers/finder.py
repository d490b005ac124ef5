"""Turns files, folders, shards, patterns, lists and images in memory into a stream of sources, each file once."""

import os
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.store import Entry, Stamp, Store
from gpu_hcp.core.urls import absolute, checked_file_url, is_http, is_url
from gpu_hcp.readers import in_memory
from gpu_hcp.readers.container_listings import NO_CACHE, Contents, Listings
from gpu_hcp.readers.containers import SEPARATOR, is_shard
from gpu_hcp.readers.exclusion import (
    NO_PHOTO,
    OWN_FOLDER,
    PICKED_EXTENSIONS,
    VIDEO,
    Globs,
)
from gpu_hcp.readers.listing_prefetch import ListingPrefetcher
from gpu_hcp.readers.lists import can_reread, check_line, failed_line, is_list, listed_paths, location_of
from gpu_hcp.readers.local_walk import LocalWalk
from gpu_hcp.readers.member_lookup import forget_lookups
from gpu_hcp.readers.parquet import is_table
from gpu_hcp.readers.partitions import Part
from gpu_hcp.readers.patterns import Match, Patterns, Unmatched, is_pattern
from gpu_hcp.readers.remote_walk import RemoteWalk, is_file_name
from gpu_hcp.readers.sources import Files, ImageInput, Run, Source, size_of, sources_in
from gpu_hcp.readers.video import is_video
from gpu_hcp.workers.prefetch import Prefetcher

_MAX_DEFERRED_MISSING = 10_000

_Item = str | Unmatched | Source | None
"""A name, a glob that matched nothing, an image or an input that fails, or None for a match that is ignored."""


class Finder:
    """Yields sources lazily, in input order, with each folder's content sorted by name.

    It expands lists and patterns, and hands each path to a ``LocalWalk`` and each URL to a ``RemoteWalk``. The
    attributes describe the latest pass over the inputs.
    """

    def __init__(
        self,
        inputs: ImageInput | Iterable[ImageInput],
        own_folder: StrPath | None = None,
        exclude: Sequence[str] = (),
        on_ignored: Callable[[str, str], object] | None = None,
        all_may_be_missing: bool = False,
        listings: Listings = NO_CACHE,
        with_sidecars: bool = False,
    ) -> None:
        """Set up a search of ``inputs``. Nothing is listed until it is iterated.

        Args:
            inputs: One input, or an iterable of them.
            own_folder: The index's own folder, which is skipped.
            exclude: Globs of the files and folders to skip.
            on_ignored: Called with the path and the reason for each file or folder that is skipped.
            all_may_be_missing: If false, it is an error when none of the inputs exists.
            listings: How containers are listed, and where their listings are cached.
            with_sidecars: Whether to give local photos and videos the names of their sidecars.
        """
        self._inputs = in_memory.as_inputs(inputs)
        self.store, self.globs, self._on_ignored = Store(), Globs(exclude), on_ignored
        self.own_folder = self.store.real(os.fspath(own_folder)) if own_folder else None
        self._all_may_be_missing, self.listings = all_may_be_missing, listings
        self.with_sidecars = with_sidecars
        self.part: Part | None = None
        """If set, only the photos of this part are yielded."""
        self._reset()

    def _reset(self) -> None:
        self.ignored = 0  # The number of skipped files and folders. A folder counts as one.
        self.videos_ignored = 0  # How many of those were videos, which are read only if the options say so.
        self.found_any = False  # Whether anything was found, even if it belongs to another part.
        self.unreadable: list[tuple[str, str]] = []  # (absolute folder or shard, reason)
        # The absolute names of the inputs. An index clears its recorded failures below these, unless they recur.
        self.roots: list[str] = []  # Folders and globs.
        self.shards: list[str] = []  # Shards and lists.
        self.excluded: list[str] = []  # Absolute paths that were named or matched by a pattern, but are excluded.
        self.tables_read: list[str] = []  # Those that gave rows.
        self._patterns = Patterns()

    def count(self) -> int | None:
        """Count the sources in a separate pass. Return None if that cannot be done twice, or would be slow."""
        if not isinstance(self._inputs, Collection) or self.listings.options.videos:
            return None
        if any(
            is_url(item) or in_memory.is_open_file(item) or (is_list(item) and not can_reread(item))
            for item in self._inputs
        ):
            return None
        return sum(map(size_of, copy(self).runs()))

    def __iter__(self) -> Iterator[Source]:
        with closing(self.runs()) as runs:
            for run in runs:
                yield from sources_in(run)

    def runs(self) -> Generator[Run, None, None]:
        """Yield the photos as runs, which avoids making an object for each."""
        self._reset()
        forget_lookups()
        with (
            closing(Prefetcher()) as prefetcher,
            closing(ListingPrefetcher(self.listings, prefetcher)) as self._listing_prefetcher,
        ):
            named = self._inputs if isinstance(self._inputs, list | tuple) else ()
            names = [os.fsdecode(item) for item in named if isinstance(item, str | os.PathLike) and not is_list(item)]
            # Patterns are expanded first, so that a bad one fails early and their shards can be prefetched.
            self._expanded = {name: self._expand(name) for name in filter(is_pattern, names)}
            if self._expanded:
                names = [match.name for name in names for match in self._expanded.get(name) or [Match(name)]]
            shards = list(map(absolute, filter(is_shard, names)))
            self._local = LocalWalk(self, filterfalse(is_url, shards), prefetcher)
            self._remote = RemoteWalk(self, filter(is_url, shards))
            for run in self._all_runs():
                self.found_any = True
                if selected := self.part.select(run) if self.part else run:
                    yield selected

    def list_ahead(
        self, shards: Iterable[str], is_named: bool, stamps: dict[str, Stamp] | None = None
    ) -> Callable[[str], Contents]:
        """Start listing those of ``shards`` that will be read, and return a function that gives their contents."""
        wanted = (shard for shard in shards if not is_video(shard) or self._reads_video(shard))
        return self._listing_prefetcher.ahead(wanted, is_named, stamps)

    def passes_over_video(self, name: str) -> bool:
        """Return whether ``name`` is a video that this pass does not read, and count it if so."""
        if not is_video(name) or self._reads_video(name):
            return False
        if self.listings.options.videos:
            self.found_any = True  # It belongs to another part.
        else:
            self.videos_ignored += 1
            self.ignore(name, VIDEO)
        return True

    def _reads_video(self, video: str) -> bool:
        return self.listings.options.videos and (self.part is None or self.part.holds_video(video))

    def warnings(self) -> list[str]:
        """Return what the user should know about the latest pass."""
        return [f"videos passed over: {self.videos_ignored}. --videos reads them"] if self.videos_ignored else []

    def has_listed(self, name: str) -> bool:
        """Return whether the latest pass would have found this remote object if it existed."""
        if is_http(name):  # A web server's page need not link to every file.
            return False
        paths = (path for path in self._remote.paths_listed(name) if SEPARATOR not in path)
        return any(not self.part or self.part.holds(path) for path in paths)

    def _all_runs(self) -> Iterator[Run]:
        # Missing files are deferred until some input exists. If none does, that is reported as one error.
        missing: list[Run] = []
        first_missing, any_exists, position = "", self._all_may_be_missing, 0
        for position, item in enumerate(self._items(), 1):
            is_unmatched = isinstance(item, Unmatched)
            item = item.name if isinstance(item, Unmatched) else item
            if isinstance(item, str) and not any_exists and (is_unmatched or not _exists(item, self.listings)):
                first_missing = first_missing or item
                missing.extend(self._runs_of_name(item))
                if len(missing) == _MAX_DEFERRED_MISSING:
                    yield from missing
                    missing.clear()
                continue
            any_exists = True
            yield from missing
            missing.clear()
            if isinstance(item, str):
                yield from self._runs_of_name(item)
            elif isinstance(item, Source):
                yield item if item.name else replace(item, name=f"<image {position}>")
        if position and not any_exists:
            others = f", nor any of the {position - 1} other paths" if position > 1 else ""
            what = "file or folder that matches" if is_pattern(first_missing) else "file or folder"
            hint = "" if is_url(first_missing) else f"; relative paths start from {os.getcwd()}"
            raise InputError(f"there is no {what} {first_missing!r}{others}. Check the spelling{hint}")

    def _items(self) -> Iterator[_Item]:
        """Yield the inputs one by one, with lists and patterns expanded."""
        for item in self._inputs:
            if isinstance(item, Source):
                yield item
            elif in_memory.is_image(item) or (item is None and isinstance(self._inputs, np.ndarray)):
                yield from (in_memory.source_of(image, "") for image in in_memory.images_in(item))
            elif not isinstance(item, str | os.PathLike):
                raise InputError(
                    f"cannot read a photo from {type(item).__name__}. "
                    "Give paths, bytes, binary files, PIL images, or uint8 arrays or tensors"
                )
            elif is_list(item):
                yield from self._items_of_list(os.fspath(item))
            else:
                name = os.fsdecode(item)
                yield from self._matches(name, self._expanded[name] if name in self._expanded else self._expand(name))

    def _items_of_list(self, item: str) -> Iterator[_Item]:
        self.shards.append(location_of(item))
        for number, name in listed_paths(item):
            try:
                check_line(name)
                matches = self._patterns.expand(name)
            except InputError as error:
                yield failed_line(item, number, str(error))
            else:
                yield from self._matches(name, matches)

    def _expand(self, name: str) -> list[Match | Unmatched] | None:
        return self._patterns.expand(checked_file_url(name) if is_url(name) else name)

    def _matches(self, name: str, matches: list[Match | Unmatched] | None) -> Iterator[_Item]:
        """Yield a plain name, or those of a pattern's matches that a folder walk would not skip."""
        if matches is None:
            yield name
            return
        self.roots += {absolute(each.glob) for each in matches if isinstance(each, Match) and each.glob}
        for match in matches:
            if isinstance(match, Unmatched):
                yield self._unlistable_source(match) if match.error else match
            elif match.base is not None and (reason := self._reason_to_skip_match(match)):
                self.ignore(match.name, reason)
                yield None
            else:
                yield match.name

    def _unlistable_source(self, glob: Unmatched) -> Source:
        source = Source(glob.name, absolute(glob.name), "", error=glob.error)
        self.unreadable.append((source.location, glob.error or ""))
        return source

    def _reason_to_skip_match(self, match: Match) -> str | None:
        if match.is_any_file and not match.name.lower().endswith(PICKED_EXTENSIONS):
            return NO_PHOTO
        if self.own_folder and match.is_folder and self.store.real(match.name) == self.own_folder:
            return OWN_FOLDER
        base = match.base or ""
        if reason := self.globs.reason(absolute(base or "."), match.name[len(base) :]) if self.globs else None:
            self.excluded.append(absolute(match.name))
        return reason

    def _runs_of_name(self, name: str) -> Iterator[Run]:
        return self._remote.named(checked_file_url(name)) if is_url(name) else self._local.named(name)

    def photos_in(self, shard: Source, contents: Callable[[str], Contents]) -> Iterator[Run]:
        """Yield a container's photos as one run, followed by a failing source if its listing ended early."""
        if self.passes_over_video(shard.name):
            return
        names, members, ignored, error, ignored_because = contents(shard.location)
        if ignored_because:
            self.ignore(shard.name, ignored_because)
        files = Files(shard.name + SEPARATOR, shard.root or "", f"{shard.path}{SEPARATOR}", names, members)
        if shard.sidecars and is_video(shard.location):
            files.sidecars = dict.fromkeys(names, shard.sidecars)
        if names and is_table(shard.location):
            self.tables_read.append(shard.location)
        for reason, others in ignored.items():
            self.ignored += len(others)
            for name in others if self._on_ignored else ():
                self._on_ignored(files.spelled + name, reason)  # type: ignore[misc]
        real = self.store.real(shard.location)
        if self.globs or self._local.has_claims_in(real):
            kept = []
            for row, name in enumerate(names):
                if excluded := self.globs.reason(files.root, files.folder + name):
                    self.ignore(files.spelled + name, excluded)
                elif not self._local.is_claimed(real + SEPARATOR + name):
                    kept.append(row)
            files = files[np.array(kept, int)]
        if len(files):
            yield files
        if error is not None:
            self.unreadable.append((shard.location, error))
            yield replace(shard, error=error)

    def ignore(self, name: str, reason: str) -> None:
        """Count a skipped file or folder, and report it to ``on_ignored``."""
        self.ignored += 1
        if self._on_ignored:
            self._on_ignored(name, reason)


def _exists(name: str, listings: Listings) -> bool:
    if is_url(name) and is_file_name(name):
        return True
    return Store.entry(name) is not Entry.NOTHING or Source.of_file(name, listings).member is not None
