"""Finds photos on a disk for a ``Finder``. Folders are walked depth first, and links are followed once."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from gpu_hcp.core.store import Entry, Listing
from gpu_hcp.core.urls import absolute
from gpu_hcp.metadata.sidecars import sidecars_among
from gpu_hcp.readers.container_listings import Contents
from gpu_hcp.readers.containers import CONTAINER_EXTENSIONS, SEPARATOR, is_shard
from gpu_hcp.readers.describing import SidecarLookup
from gpu_hcp.readers.exclusion import (
    HIDDEN,
    NO_PHOTO,
    OWN_FOLDER,
    PHOTO_EXTENSIONS,
    PICKED_EXTENSIONS,
    is_hidden,
)
from gpu_hcp.readers.finder_state import FinderState
from gpu_hcp.readers.parquet import is_table
from gpu_hcp.readers.path_set import SeenPaths
from gpu_hcp.readers.sources import Files, Run, Source
from gpu_hcp.workers.prefetch import PrefetchedCalls, Prefetcher

_COMPRESSED_SHARDS = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


class _Folder(NamedTuple):
    """A folder that the walk is currently inside. The listings of its subfolders and shards are prefetched."""

    relative: str
    real: str
    listing: Listing
    runs: Iterator[list[str] | str]
    listing_of: Callable[[str], Listing]
    contents_of: Callable[[str], Contents]
    sidecars: dict[str, tuple[str, ...]]


class LocalWalk:
    """The local part of one pass of a finder. ``shards`` are paths among the inputs, whose listings are prefetched.

    To yield each file once, it remembers the folders that it has entered, and *claims* each file that was named or
    linked to, by keeping a digest of its path. It does not need to remember the files inside those folders.
    """

    def __init__(self, finder: FinderState, shards: Iterable[str], prefetcher: Prefetcher) -> None:
        self._finder, self._prefetcher = finder, prefetcher
        self._store, self._globs = finder.store, finder.globs
        self._named_contents = finder.list_ahead(shards, True)
        self._sidecar_lookup = SidecarLookup()
        # These hold real paths, so that links and other spellings of a path are recognised.
        self._entered: set[str] = set()
        self._claimed = SeenPaths()
        self._claimed_folders = SeenPaths()  # The folders of the files in _claimed.

    def named(self, name: str) -> Iterator[Run]:
        """Yield the photos that one path stands for, unless they are excluded or were already found."""
        if (entry := self._store.entry(name)) is Entry.FOLDER:
            yield from self._walk(name)
            return
        source = Source.of_file(name, self._finder.listings)
        if self._finder.with_sidecars and (entry is Entry.FILE or source.member):
            self._sidecar_lookup.attach(source)
        if reason := self._globs.reason(source.root or "", source.path or ""):
            self._finder.ignore(name, reason)
            self._finder.excluded.append(source.location)
        elif source.member:
            real = self._store.real(source.member.shard)
            if not self._is_duplicate(real) and self._claimed.add(real + SEPARATOR + source.member.name):
                self._claimed_folders.add(real)
                yield source
        elif entry in (Entry.NOTHING, Entry.DANGLING):
            if self._claimed.add(source.location):
                yield source
        elif self._claim(self._store.real(name)):
            if is_shard(name) or name.lower().endswith(_COMPRESSED_SHARDS):
                self._finder.shards.append(source.location)
                yield from self._finder.photos_in(source, self._named_contents)
            else:
                yield source

    def has_claims_in(self, real: str) -> bool:
        """Return whether any file or member was claimed in the folder or container with this real path."""
        return real in self._claimed_folders

    def is_claimed(self, real: str) -> bool:
        """Return whether the file or member with this real path was named or linked to."""
        return real in self._claimed

    def _is_duplicate(self, real: str) -> bool:
        """Return whether a real path was already claimed, or is covered by the walk of its folder."""
        folder, name = os.path.split(real)
        return (folder in self._entered and _is_photo_or_container(name)) or real in self._claimed

    def _claim(self, real: str) -> bool:
        """Claim a file that was named or linked to. Return False if it is already found another way."""
        folder, name = os.path.split(real)
        if folder in self._entered and _is_photo_or_container(name):
            return False
        self._claimed_folders.add(folder)
        return self._claimed.add(real)

    def _walk(self, spelled: str) -> Iterator[Run]:
        """Walk a local folder depth first. ``spelled`` is its path as the user gave it."""
        root, real_root = absolute(spelled), self._store.real(spelled)
        if root not in self._finder.roots:
            self._finder.roots.append(root)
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
                if (source.location, reason) not in self._finder.unreadable:
                    self._finder.unreadable.append((source.location, reason))
                    yield source
                return
            self._entered.add(real)
            stack.append(self._entered_folder(root, os.path.join(relative, ""), real, listing))

        yield from enter("", real_root, self._store.listing)
        while stack:
            folder, real_folder, listing, runs, listing_of, contents, sidecars = stack[-1]
            for name in runs:
                if isinstance(name, list):
                    yield Files(prefix + folder, root, folder, name, sidecars=sidecars)
                    continue
                real, linked = os.path.join(real_folder, name), name in listing.links
                real = self._store.real(real) if linked else real
                is_folder = self._store.entry(real) is Entry.FOLDER if linked else name in listing.folders
                if reason := self._reason_to_skip(name, real, is_folder) or self._globs.reason(root, folder + name):
                    self._finder.ignore(prefix + folder + name, reason)
                elif is_folder:
                    if not linked or _leads_elsewhere(real, real_root, real_folder):
                        yield from enter(folder + name, real, listing_of)
                        break
                elif self._follows_link(real, real_root) if linked else real not in self._claimed:
                    source = Source(prefix + folder + name, root, folder + name, sidecars=sidecars.get(name, ()))
                    yield from self._finder.photos_in(source, contents) if is_shard(name) else [source]
            else:
                stack.pop()

    def _entered_folder(self, root: str, folder: str, real: str, listing: Listing) -> _Folder:
        def wanted(names: Iterable[str], within: str) -> Iterator[str]:
            kept = (name for name in names if not is_hidden(name) and not self._globs.reason(root, folder + name))
            return (os.path.join(within, name) for name in sorted(kept))

        # One search of all names is quicker than a test of each, and most folders hold no shard.
        all_names = "/".join([*listing.names, ""]).lower()
        has_shards = any(extension + "/" in all_names for extension in CONTAINER_EXTENSIONS)
        shards = filter(is_shard, listing.names) if has_shards else ()
        return _Folder(
            folder,
            real,
            listing,
            self._group_names(listing, root, folder, real),
            PrefetchedCalls(self._prefetcher, self._store.listing, wanted(listing.folders, real)),
            self._finder.list_ahead(wanted(shards, os.path.join(root, folder)), is_named=is_table(root)),
            sidecars_among(listing.names) if self._finder.with_sidecars else {},
        )

    def _group_names(self, listing: Listing, root: str, folder: str, real: str) -> Iterator[list[str] | str]:
        """Yield a folder's names in order: ordinary photos in lists, and every name that needs a closer check alone."""
        others = listing.folders | listing.links
        if real in self._claimed_folders:
            others |= {name for name in listing.names if os.path.join(real, name) in self._claimed}
        if self._globs:
            others |= {name for name in listing.names if self._globs.reason(root, folder + name)}
        run: list[str] = []
        for name in listing.names:
            if name not in others and name[0] != "." and name.lower().endswith(PHOTO_EXTENSIONS):
                run.append(name)
                continue
            # An ignored file does not end a run. Otherwise each photo with a sidecar would be a run of its own.
            if run and (name in others or is_shard(name)):
                yield run
                run = []
            yield name
        if run:
            yield run

    def _reason_to_skip(self, name: str, real: str, is_folder: bool) -> str | None:
        if is_hidden(name):
            return HIDDEN
        if is_folder:
            return OWN_FOLDER if real == self._finder.own_folder else None
        return None if _is_photo_or_container(name) else NO_PHOTO

    def _follows_link(self, real: str, real_root: str) -> bool:
        """Return whether to yield a link to a file. A dangling link is yielded, so that it is reported as a failure."""
        if self._store.entry(real) is not Entry.FILE:
            return True
        return not (
            _is_reached_without_links(real, real_root) and _is_photo_or_container(os.path.basename(real))
        ) and self._claim(real)


def _is_photo_or_container(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(PICKED_EXTENSIONS)


def _is_reached_without_links(real: str, real_root: str) -> bool:
    """Return whether the walk reaches ``real`` without any link. That path is preferred, because links come and go."""
    prefix = os.path.join(real_root, "")
    return real.startswith(prefix) and not any(map(is_hidden, real[len(prefix) :].split(os.sep)))


def _leads_elsewhere(real: str, real_root: str, real_folder: str) -> bool:
    """Return whether to follow a link to a folder. A link to a parent would bring in everything around the root."""
    leads_up = any(PurePath(inner).is_relative_to(real) for inner in (real_root, real_folder))
    return not leads_up and not _is_reached_without_links(real, real_root)
