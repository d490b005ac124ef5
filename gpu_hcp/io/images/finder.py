"""Turns files, folders, shards, patterns, lists and images in memory into a stream of sources, each file once."""

import os
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from itertools import filterfalse
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.urls import checked_file_url, is_http, is_url
from gpu_hcp.io.images.contents import Contents, Listings, contents_of
from gpu_hcp.io.images.exclusion import (
    HIDDEN,
    NO_PHOTO,
    OWN_FOLDER,
    PHOTO_EXTENSIONS,
    PICKED_EXTENSIONS,
    Globs,
    is_hidden,
)
from gpu_hcp.io.images.lists import can_reread, check_line, failed_line, is_list, listed_paths, location_of
from gpu_hcp.io.images.parts import Part
from gpu_hcp.io.images.patterns import Match, Patterns, Unmatched, is_pattern
from gpu_hcp.io.images.remote_walk import RemoteWalk, is_file_name
from gpu_hcp.io.images.seen import SeenPaths
from gpu_hcp.io.images.shards import SEPARATOR, is_shard
from gpu_hcp.io.images.source import ImageInput, Picture, Source, absolute
from gpu_hcp.io.images.sources import Files, Run, size_of, sources_in
from gpu_hcp.io.store import Entry, Listing, Store
from gpu_hcp.io.workers.errands import Ahead, Errands

_COMPRESSED_SHARDS = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_MISSING_HELD_BACK = 10_000

_Item = str | Picture | Unmatched | Source | None
"""A name, an image, a glob that matched nothing, an input that fails, or None for a match that is ignored."""


class _Folder(NamedTuple):
    """One that the walk is inside. Its subfolders and shards are listed ahead."""

    relative: str
    real: str
    listing: Listing
    runs: Iterator[list[str] | str]
    listing_of: Callable[[str], Listing]
    contents_of: Callable[[str], Contents]


class Finder:
    """Yields sources lazily, in input order, and a folder's content in the order of its names.

    It remembers the folders that it has entered and a digest of each file that was named or linked to,
    but not the files that it met in folders. The attributes describe the latest pass.
    """

    def __init__(
        self,
        inputs: ImageInput | Iterable[ImageInput],
        own_folder: StrPath | None = None,
        exclude: Sequence[str] = (),
        on_ignored: Callable[[str, str], object] | None = None,
        all_may_be_missing: bool = False,
        listings: Listings = Listings(),  # noqa: B008
    ) -> None:
        """``exclude`` are globs. ``on_ignored`` is called with each path that is passed over, and the reason."""
        single = isinstance(inputs, str | bytes | os.PathLike | Picture) or not isinstance(inputs, Iterable)
        self._inputs: Iterable[object] = [inputs] if single else inputs  # type: ignore[assignment]
        self.store, self.globs, self._on_ignored = Store(), Globs(exclude), on_ignored
        self._own_folder = own_folder and self.store.real(os.fspath(own_folder))
        self._all_may_be_missing, self.listings = all_may_be_missing, listings
        self.part: Part | None = None
        """If set, it yields only what that holds."""
        self._reset()

    def _reset(self) -> None:
        self.ignored = 0  # Other files, and hidden or excluded folders, which count as one each.
        self.met_any = False  # In any part.
        self.unreadable: list[tuple[str, str]] = []  # (absolute folder or shard, reason)
        # What was named, absolute. An index clears the failures recorded below these that the pass did not meet again.
        self.roots: list[str] = []  # Folders and globs.
        self.shards: list[str] = []  # Shards and lists.
        self.excluded: list[str] = []  # What was named, or matched by a pattern, but is excluded. Absolute.
        self._patterns = Patterns()
        # These hold real paths, so that links and other spellings of a path are recognised.
        self._entered: set[str] = set()
        self._taken = SeenPaths()
        self._taken_from = SeenPaths()  # The folders of the files in _taken.

    def count(self) -> int | None:
        """The number of sources, from a pass of its own; None if the inputs can be read only once, or at a cost."""
        if not isinstance(self._inputs, Collection):
            return None
        if any(is_url(item) or (is_list(item) and not can_reread(item)) for item in self._inputs):
            return None
        return sum(map(size_of, copy(self).runs()))

    def __iter__(self) -> Iterator[Source]:
        with closing(self.runs()) as runs:
            for run in runs:
                yield from sources_in(run)

    def runs(self) -> Generator[Run, None, None]:
        self._reset()
        with closing(Errands()) as self._errands:
            named = self._inputs if isinstance(self._inputs, list | tuple) else ()
            names = [os.fsdecode(item) for item in named if isinstance(item, str | os.PathLike) and not is_list(item)]
            # Patterns are expanded first, so that a refusal costs no work and their shards are listed ahead.
            self._expanded = {name: self._expand(name) for name in filter(is_pattern, names)}
            if self._expanded:
                names = [each.name for name in names for each in self._expanded.get(name) or [Match(name)]]
            shards = list(map(absolute, filter(is_shard, names)))
            self._named_contents = Ahead(self._errands, contents_of, filterfalse(is_url, shards))
            self._remote = RemoteWalk(self, self._errands, filter(is_url, shards))
            for run in self._found():
                self.met_any = True
                if own := self.part.share_of(run) if self.part else run:
                    yield own

    def has_listed(self, name: str) -> bool:
        """Whether the last pass would have met that object, if it were there."""
        if is_http(name):  # A web server's page need not link to every file.
            return False
        paths = (path for path in self._remote.paths_listed(name) if SEPARATOR not in path)
        return any(not self.part or self.part.holds(path) for path in paths)

    def _found(self) -> Iterator[Run]:
        # Missing files are held back until something exists, as all missing is one mistake, not many.
        missing: list[Run] = []
        first_missing, any_exists, position = "", self._all_may_be_missing, 0
        for position, item in enumerate(self._items(), 1):
            is_unmatched = isinstance(item, Unmatched)
            item = item.name if isinstance(item, Unmatched) else item
            if isinstance(item, str) and not any_exists and (is_unmatched or not _exists(item)):
                first_missing = first_missing or item
                missing.extend(self._named(item))
                if len(missing) == _MISSING_HELD_BACK:
                    yield from missing
                    missing.clear()
                continue
            any_exists = True
            yield from missing
            missing.clear()
            if isinstance(item, str):
                yield from self._named(item)
            elif isinstance(item, Source):
                yield item
            elif item is not None:
                yield Source(f"<image {position}>", picture=item)
        if position and not any_exists:
            others = f", nor any of the {position - 1} other paths" if position > 1 else ""
            what = "file or folder that matches" if is_pattern(first_missing) else "file or folder"
            hint = "" if is_url(first_missing) else f"; relative paths start from {os.getcwd()}"
            raise InputError(f"there is no {what} {first_missing!r}{others}. Check the spelling{hint}")

    def _items(self) -> Iterator[_Item]:
        for item in self._inputs:
            if isinstance(item, Picture):
                yield item
            elif not isinstance(item, str | os.PathLike):
                raise InputError(
                    f"cannot read a photo from {type(item).__name__}. Give paths, PIL images or uint8 arrays"
                )
            elif is_list(item):
                yield from self._listed(os.fspath(item))
            else:
                name = os.fsdecode(item)
                yield from self._matches(name, self._expanded[name] if name in self._expanded else self._expand(name))

    def _listed(self, item: str) -> Iterator[_Item]:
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
        """Yield a plain name, or those of a pattern's matches that a walk would not pass over."""
        if matches is None:
            yield name
            return
        self.roots += {absolute(each.glob) for each in matches if isinstance(each, Match) and each.glob}
        for match in matches:
            if isinstance(match, Unmatched):
                yield self._unlisted(match) if match.error else match
            elif match.base is not None and (reason := self._passed_over_match(match)):
                self.ignore(match.name, reason)
                yield None
            else:
                yield match.name

    def _unlisted(self, glob: Unmatched) -> Source:
        source = Source(glob.name, absolute(glob.name), "", error=glob.error)
        self.unreadable.append((source.location, glob.error or ""))
        return source

    def _passed_over_match(self, match: Match) -> str | None:
        if match.is_any_file and not match.name.lower().endswith(PICKED_EXTENSIONS):
            return NO_PHOTO
        if self._own_folder and match.is_folder and self.store.real(match.name) == self._own_folder:
            return OWN_FOLDER
        base = match.base or ""
        if reason := self.globs.reason(absolute(base or "."), match.name[len(base) :]) if self.globs else None:
            self.excluded.append(absolute(match.name))
        return reason

    def _named(self, name: str) -> Iterator[Run]:
        if is_url(name):
            yield from self._remote.named(checked_file_url(name))
            return
        if (entry := self.store.entry(name)) is Entry.FOLDER:
            yield from self._walk(name)
            return
        source = Source.of_file(name)
        if reason := self.globs.reason(source.root or "", source.path or ""):
            self.ignore(name, reason)
            self.excluded.append(source.location)
        elif source.member:
            real = self.store.real(source.member.shard)
            if not self._is_found(real) and self._taken.add(real + SEPARATOR + source.member.name):
                self._taken_from.add(real)
                yield source
        elif entry in (Entry.NOTHING, Entry.DANGLING):
            if self._taken.add(source.location):
                yield source
        elif self._take(self.store.real(name)):
            if is_shard(name) or name.lower().endswith(_COMPRESSED_SHARDS):
                self.shards.append(source.location)
                yield from self.unpacked(source, self._named_contents)
            else:
                yield source

    def unpacked(self, shard: Source, contents: Callable[[str], Contents]) -> Iterator[Run]:
        names, members, ignored, error = contents(shard.location)
        files = Files(shard.name + SEPARATOR, shard.root or "", f"{shard.path}{SEPARATOR}", names, members)
        for reason, others in ignored.items():
            self.ignored += len(others)
            for name in others if self._on_ignored else ():
                self._on_ignored(files.spelled + name, reason)  # type: ignore[misc]
        real = self.store.real(shard.location)
        if self.globs or real in self._taken_from:
            kept = []
            for row, name in enumerate(names):
                if excluded := self.globs.reason(files.root, files.folder + name):
                    self.ignore(files.spelled + name, excluded)
                elif real + SEPARATOR + name not in self._taken:
                    kept.append(row)
            files = files[np.array(kept, int)]
        if len(files):
            yield files
        if error is not None:
            self.unreadable.append((shard.location, error))
            yield replace(shard, error=error)

    def _is_found(self, real: str) -> bool:
        folder, name = os.path.split(real)
        return (folder in self._entered and _is_picked(name)) or real in self._taken

    def _take(self, real: str) -> bool:
        """Claims a file that was named or linked to; False if it is found another way."""
        folder, name = os.path.split(real)
        if folder in self._entered and _is_picked(name):
            return False
        self._taken_from.add(folder)
        return self._taken.add(real)

    def _walk(self, spelled: str) -> Iterator[Run]:
        root, real_root = absolute(spelled), self.store.real(spelled)
        if root not in self.roots:
            self.roots.append(root)
        prefix = os.path.join(spelled, "")
        # An explicit stack, because folders can nest deeper than Python can recurse.
        stack: list[_Folder] = []

        def enter(relative: str, real: str, listing_of: Callable[[str], Listing]) -> Iterator[Source]:
            if real in self._entered:
                return
            try:
                listing = listing_of(real)
            except OSError as error:
                reason = f"cannot list the folder: {error.strerror}"
                source = Source(prefix + relative if relative else spelled, root, relative, error=reason)
                if (source.location, reason) not in self.unreadable:
                    self.unreadable.append((source.location, reason))
                    yield source
                return
            self._entered.add(real)
            stack.append(self._entered_folder(root, os.path.join(relative, ""), real, listing))

        yield from enter("", real_root, self.store.listing)
        while stack:
            folder, real_folder, listing, runs, listing_of, contents = stack[-1]
            for name in runs:
                if isinstance(name, list):
                    yield Files(prefix + folder, root, folder, name)
                    continue
                real, linked = os.path.join(real_folder, name), name in listing.links
                real = self.store.real(real) if linked else real
                is_folder = self.store.entry(real) is Entry.FOLDER if linked else name in listing.folders
                if reason := self._passed_over(name, real, is_folder) or self.globs.reason(root, folder + name):
                    self.ignore(prefix + folder + name, reason)
                elif is_folder:
                    if not linked or _leads_elsewhere(real, real_root, real_folder):
                        yield from enter(folder + name, real, listing_of)
                        break
                elif self._follows(real, real_root) if linked else real not in self._taken:
                    source = Source(prefix + folder + name, root, folder + name)
                    yield from self.unpacked(source, contents) if is_shard(name) else [source]
            else:
                stack.pop()

    def _entered_folder(self, root: str, folder: str, real: str, listing: Listing) -> _Folder:
        def wanted(names: Iterable[str], within: str) -> Iterator[str]:
            kept = (name for name in names if not is_hidden(name) and not self.globs.reason(root, folder + name))
            return (os.path.join(within, name) for name in sorted(kept))

        shards = filter(is_shard, listing.names) if ".tar/" in "/".join([*listing.names, ""]).lower() else ()
        return _Folder(
            folder,
            real,
            listing,
            self._runs(listing, root, folder, real),
            Ahead(self._errands, self.store.listing, wanted(listing.folders, real)),
            Ahead(self._errands, contents_of, wanted(shards, os.path.join(root, folder))),
        )

    def _runs(self, listing: Listing, root: str, folder: str, real: str) -> Iterator[list[str] | str]:
        """A folder's names in order: lists of those that are plainly photos, and each other one alone."""
        others = listing.folders | listing.links
        if real in self._taken_from:
            others |= {name for name in listing.names if os.path.join(real, name) in self._taken}
        if self.globs:
            others |= {name for name in listing.names if self.globs.reason(root, folder + name)}
        run: list[str] = []
        for name in listing.names:
            if name not in others and name[0] != "." and name.lower().endswith(PHOTO_EXTENSIONS):
                run.append(name)
                continue
            # What is only counted need not end a run, or each photo with a sidecar would be one.
            if run and (name in others or is_shard(name)):
                yield run
                run = []
            yield name
        if run:
            yield run

    def _passed_over(self, name: str, real: str, is_folder: bool) -> str | None:
        if is_hidden(name):
            return HIDDEN
        if is_folder:
            return OWN_FOLDER if real == self._own_folder else None
        return None if _is_picked(name) else NO_PHOTO

    def ignore(self, name: str, reason: str) -> None:
        self.ignored += 1
        if self._on_ignored:
            self._on_ignored(name, reason)

    def _follows(self, real: str, real_root: str) -> bool:
        """Whether a link to a file is yielded. A dangling one is, so that it fails by name."""
        if self.store.entry(real) is not Entry.FILE:
            return True
        return not (_is_reached(real, real_root) and _is_picked(os.path.basename(real))) and self._take(real)


def _exists(name: str) -> bool:
    if is_url(name) and is_file_name(name):
        return True
    return Store.entry(name) is not Entry.NOTHING or Source.of_file(name).member is not None


def _is_picked(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(PICKED_EXTENSIONS)


def _is_reached(real: str, real_root: str) -> bool:
    """Whether the walk gets to ``real`` with no link. That name is preferred, as links come and go."""
    prefix = os.path.join(real_root, "")
    return real.startswith(prefix) and not any(map(is_hidden, real[len(prefix) :].split(os.sep)))


def _leads_elsewhere(real: str, real_root: str, real_folder: str) -> bool:
    """A link to a parent folder is not followed: it would bring in everything around the root."""
    leads_up = any(PurePath(inner).is_relative_to(real) for inner in (real_root, real_folder))
    return not leads_up and not _is_reached(real, real_root)
