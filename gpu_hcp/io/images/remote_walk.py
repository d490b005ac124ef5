"""The part of a finder's pass that goes over URLs. The objects below one are walked a page of the listing at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import filterfalse, groupby
from typing import Protocol

import numpy as np

from gpu_hcp.core.remote import AT_ONCE, pool, remote_of
from gpu_hcp.core.stores.replies import Object
from gpu_hcp.core.urls import checked_url, is_http, without_query
from gpu_hcp.io.images.contents import Contents, Listings
from gpu_hcp.io.images.exclusion import HIDDEN, NO_PHOTO, PICKED_EXTENSIONS, Globs, is_hidden
from gpu_hcp.io.images.seen import SeenPaths
from gpu_hcp.io.images.shards import forget_stamps, is_shard, split_member_path
from gpu_hcp.io.images.source import Source, is_in_memory
from gpu_hcp.io.images.sources import Files, Run, sources_in
from gpu_hcp.io.store import Entry, Stamp, Store
from gpu_hcp.io.workers.errands import Ahead, Errands


class Pass(Protocol):
    """The finder."""

    globs: Globs
    listings: Listings
    roots: list[str]
    shards: list[str]
    excluded: list[str]
    unreadable: list[tuple[str, str]]

    def ignore(self, name: str, reason: str) -> None: ...

    def unpacked(self, shard: Source, contents: Callable[[str], Contents]) -> Iterator[Run]: ...


def is_file_name(url: str) -> bool:
    """Such a URL is taken for a file, so that a long list needs no request for each."""
    has_query = without_query(url) != url
    return has_query or url.lower().endswith(PICKED_EXTENSIONS) or split_member_path(url) is not None


class RemoteWalk:
    """``shards`` will be named, and are listed ahead."""

    def __init__(self, finder: Pass, errands: Errands, shards: Iterable[str]) -> None:
        self._finder, self._errands = finder, errands
        self._named_contents = self._ahead({}, shards)
        self._listed: list[str] = []
        self._taken: SeenPaths | None = None
        forget_stamps()

    def named(self, url: str) -> Iterator[Run]:
        if _is_folder(url):
            yield from self._below(checked_url(url))
            return
        source = Source.of_file(url)
        if reason := self._finder.globs.reason(source.root or "", source.path or ""):
            self._finder.ignore(url, reason)
            self._finder.excluded.append(source.location)
        elif not self._is_found(source.member.shard if source.member else url) and self._take(url):
            yield from self._named_shard(source) if is_shard(url) else [source]

    def _named_shard(self, shard: Source) -> Iterator[Run]:
        self._finder.shards.append(shard.location)
        for run in self._unpacked(shard, self._named_contents):
            # One that is absent fails as any absent file does, which an index forgets once it is no longer named.
            is_absent = isinstance(run, Source) and run.error and Store.entry(shard.location) is Entry.NOTHING
            yield shard if is_absent else run

    def paths_listed(self, url: str) -> Iterator[str]:
        """Its path below each root whose whole listing would have held it."""
        roots = (root for root in self._listed if url.startswith(root + "/"))
        return (path for root in roots if not self._passed_over(root, path := url[len(root) + 1 :]))

    def _below(self, root: str) -> Iterator[Run]:
        if root in self._finder.roots:
            return
        self._finder.roots.append(root)
        try:
            for page in remote_of(root).pages(root):
                for stamps in _stamped(list(self._wanted(root, page))):
                    yield from self._runs(root, stamps)
        except OSError as error:
            self._finder.unreadable.append((root, reason := f"cannot list the folder: {error.strerror}"))
            yield Source(root, root, "", error=reason)
        else:
            self._listed.append(root)

    def _wanted(self, root: str, page: list[Object]) -> Iterator[Object]:
        for each in page:
            if reason := self._passed_over(root, each.url[len(root) + 1 :]):
                self._finder.ignore(each.url, reason)
            elif not self._is_found(each.url):
                yield each

    def _runs(self, root: str, objects: dict[str, Stamp]) -> Iterator[Run]:
        shards = {url: stamp for url, stamp in objects.items() if is_shard(url)}
        contents = self._ahead(shards, shards)
        for are_shards, group in groupby(objects, shards.__contains__):
            paths, stamps = zip(*((url[len(root) + 1 :], objects[url]) for url in group), strict=True)
            files = Files(root + "/", root, "", list(paths), stamps=np.array(stamps, np.int64))
            if are_shards:
                yield from (run for shard in sources_in(files) for run in self._unpacked(shard, contents))
            else:
                yield from _for_workers(files)

    def _unpacked(self, shard: Source, contents: Callable[[str], Contents]) -> Iterator[Run]:
        for run in self._finder.unpacked(shard, contents):
            if isinstance(run, Files) and self._taken is not None:
                run = run[np.flatnonzero([source.location not in self._taken for source in sources_in(run)])]
            yield from _for_workers(run)

    def _passed_over(self, root: str, path: str) -> str | None:
        if any(map(is_hidden, path.split("/"))):
            return HIDDEN
        return self._finder.globs.reason(root, path) if path.lower().endswith(PICKED_EXTENSIONS) else NO_PHOTO

    def _is_found(self, url: str) -> bool:
        return (self._taken is not None and url in self._taken) or any(self.paths_listed(url))

    def _take(self, url: str) -> bool:
        self._taken = SeenPaths() if self._taken is None else self._taken
        return self._taken.add(url)

    def _ahead(self, stamps: dict[str, Stamp], shards: Iterable[str]) -> Callable[[str], Contents]:
        contents = partial(self._finder.listings.contents_of, stamps)
        ahead = Ahead(self._errands, contents, filterfalse(is_in_memory, shards))
        return lambda shard: contents(shard) if is_in_memory(shard) else ahead(shard)


def _is_folder(url: str) -> bool:
    """Return whether to list a URL. If a web server does not say, it is tried as a photo, whose row then stays."""
    if is_file_name(url):
        return False
    entry = Store.entry(url)
    return entry is Entry.FOLDER or (entry is Entry.OTHER and not is_http(url))


def _stamped(objects: list[Object]) -> Iterator[dict[str, Stamp]]:
    """Yield the objects' stamps by URL. Where the listing told no versions, they are asked for a few at a time."""
    listed = {url: Stamp(size, version) for url, size, version in objects if version is not None}
    if len(listed) == len(objects):
        yield listed
        return
    for start in range(0, len(objects), 4 * AT_ONCE):
        urls = [each.url for each in objects[start : start + 4 * AT_ONCE]]
        yield dict(zip(urls, pool().map(lambda url: listed.get(url) or Store.stamp(url), urls), strict=True))


def _for_workers(run: Run) -> Iterable[Run]:
    """What lies in this process's memory takes its content along."""
    if isinstance(run, Files) and is_in_memory(run.root):
        return (Source.of_file(source.location).below(run.root) for source in sources_in(run))
    return [run] if isinstance(run, Source) or len(run) else []
