"""Finds photos at URLs for a ``Finder``. The objects below a URL are walked one page of its listing at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import numpy as np

from gpu_hcp.core.remote import AT_ONCE, pool, remote_of
from gpu_hcp.core.store import Entry, Stamp, Store
from gpu_hcp.core.stores.replies import Object
from gpu_hcp.core.urls import checked_url, is_http, is_in_memory, without_query
from gpu_hcp.readers.container_listings import Contents
from gpu_hcp.readers.containers import is_shard, split_member_path
from gpu_hcp.readers.exclusion import HIDDEN, NO_PHOTO, PICKED_EXTENSIONS, is_hidden
from gpu_hcp.readers.finder_state import FinderState
from gpu_hcp.readers.parquet import is_table
from gpu_hcp.readers.path_set import SeenPaths
from gpu_hcp.readers.sources import Files, Run, Source, sources_in


def is_file_name(url: str) -> bool:
    """Return whether a URL's name alone marks it as a file, which saves a request for each line of a list."""
    has_query = without_query(url) != url
    return has_query or url.lower().endswith(PICKED_EXTENSIONS) or split_member_path(url) is not None


class RemoteWalk:
    """The remote part of one pass of a finder. ``shards`` are URLs among the inputs, whose listings are prefetched."""

    def __init__(self, finder: FinderState, shards: Iterable[str]) -> None:
        self._finder = finder
        self._named_contents = finder.list_ahead(shards, True)
        self._listed: list[str] = []
        self._claimed: SeenPaths | None = None

    def named(self, url: str) -> Iterator[Run]:
        """Yield the photos that one URL stands for, unless they are excluded or were already found."""
        if _is_folder(url):
            yield from self._walk(checked_url(url))
            return
        source = Source.of_file(url, self._finder.listings)
        if reason := self._finder.globs.reason(source.root or "", source.path or ""):
            self._finder.ignore(url, reason)
            self._finder.excluded.append(source.location)
        elif not self._is_duplicate(source.member.shard if source.member else url) and self._claim(url):
            yield from self._named_shard(source) if is_shard(url) else [source]

    def _named_shard(self, shard: Source) -> Iterator[Run]:
        self._finder.shards.append(shard.location)
        for run in self._photos_in(shard, self._named_contents):
            # A missing shard fails like any missing file, so an index forgets the failure once it is not named.
            is_absent = isinstance(run, Source) and run.error and Store.entry(shard.location) is Entry.NOTHING
            yield shard if is_absent else run

    def paths_listed(self, url: str) -> Iterator[str]:
        """Yield the URL's path relative to each fully listed root whose listing would have included it."""
        roots = (root for root in self._listed if url.startswith(root + "/"))
        return (path for root in roots if not self._reason_to_skip(root, path := url[len(root) + 1 :]))

    def _walk(self, root: str) -> Iterator[Run]:
        if root in self._finder.roots:
            return
        self._finder.roots.append(root)
        try:
            for page in remote_of(root).pages(root):
                for stamps in _stamps_of(list(self._wanted(root, page))):
                    yield from self._runs(root, stamps)
        except OSError as error:
            self._finder.unreadable.append((root, reason := f"cannot list the folder: {error.strerror}"))
            yield Source(root, root, "", error=reason)
        else:
            self._listed.append(root)

    def _wanted(self, root: str, page: list[Object]) -> Iterator[Object]:
        for entry in page:
            if reason := self._reason_to_skip(root, entry.url[len(root) + 1 :]):
                self._finder.ignore(entry.url, reason)
            elif not self._is_duplicate(entry.url) and not self._finder.passes_over_video(entry.url):
                yield entry

    def _runs(self, root: str, objects: dict[str, Stamp]) -> Iterator[Run]:
        shards = {url: stamp for url, stamp in objects.items() if is_shard(url)}
        contents = self._finder.list_ahead(shards, is_table(root), shards)
        for are_shards, group in groupby(objects, shards.__contains__):
            paths, stamps = zip(*((url[len(root) + 1 :], objects[url]) for url in group), strict=True)
            files = Files(root + "/", root, "", list(paths), stamps=np.array(stamps, np.int64))
            if are_shards:
                yield from (run for shard in sources_in(files) for run in self._photos_in(shard, contents))
            else:
                yield from _for_workers(files)

    def _photos_in(self, shard: Source, contents: Callable[[str], Contents]) -> Iterator[Run]:
        for run in self._finder.photos_in(shard, contents):
            if isinstance(run, Files) and self._claimed is not None:
                run = run[np.flatnonzero([source.location not in self._claimed for source in sources_in(run)])]
            yield from _for_workers(run)

    def _reason_to_skip(self, root: str, path: str) -> str | None:
        if any(map(is_hidden, path.split("/"))):
            return HIDDEN
        return self._finder.globs.reason(root, path) if path.lower().endswith(PICKED_EXTENSIONS) else NO_PHOTO

    def _is_duplicate(self, url: str) -> bool:
        return (self._claimed is not None and url in self._claimed) or any(self.paths_listed(url))

    def _claim(self, url: str) -> bool:
        self._claimed = SeenPaths() if self._claimed is None else self._claimed
        return self._claimed.add(url)


def _is_folder(url: str) -> bool:
    """Return whether to list a URL. If a web server does not say, it is tried as a photo, whose row then stays."""
    if is_file_name(url):
        # Spark writes a table as a folder of parts.
        return is_table(url) and not is_http(url) and Store.entry(url) is Entry.FOLDER
    entry = Store.entry(url)
    return entry is Entry.FOLDER or (entry is Entry.OTHER and not is_http(url))


def _stamps_of(objects: list[Object]) -> Iterator[dict[str, Stamp]]:
    """Yield the objects' stamps by URL. Versions that the listing did not give are requested a few at a time."""
    listed = {url: Stamp(size, version) for url, size, version in objects if version is not None}
    if len(listed) == len(objects):
        yield listed
        return
    for start in range(0, len(objects), 4 * AT_ONCE):
        urls = [entry.url for entry in objects[start : start + 4 * AT_ONCE]]
        yield dict(zip(urls, pool().map(lambda url: listed.get(url) or Store.stamp(url), urls), strict=True))


def _for_workers(run: Run) -> Iterable[Run]:
    """Prepare a run for the workers: attach the bytes of ``memory://`` objects, and drop a run that is empty."""
    if isinstance(run, Files) and is_in_memory(run.root):
        return (source.with_content() for source in sources_in(run))
    return [run] if isinstance(run, Source) or len(run) else []
