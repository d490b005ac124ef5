"""Lists the photos in containers, and caches the listings that are costly to make: remote ones, tables and videos."""

import json
import os
from array import array
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from gpu_hcp.core.errors import InputError, StorageError, UsageError, cause_of
from gpu_hcp.core.files import replacing
from gpu_hcp.core.store import Stamp, Store
from gpu_hcp.core.subprocesses import cause_of_exit
from gpu_hcp.core.urls import is_in_memory, is_url
from gpu_hcp.readers.containers import Members, members_in, reader_of, unreadable
from gpu_hcp.readers.exclusion import HIDDEN, NO_PHOTO, PHOTO_EXTENSIONS, is_hidden
from gpu_hcp.readers.reader import Container, ContainerOptions, NoPhotosError
from gpu_hcp.readers.video import is_video
from gpu_hcp.workers import WorkerContext, WorkerPool

_NUMBERS_PER_ITEM = 4
_CACHE_FORMAT = 2


class Contents(NamedTuple):
    """The listing of one container: its photos' names, and their locations in it."""

    names: list[str]
    members: Members
    ignored: dict[str, list[str]]
    """The names of the other members, grouped by the reason for ignoring them."""
    error: str | None = None
    """Why the listing ended early, if it did."""
    ignored_because: str | None = None
    """Why the whole container is ignored, if it is."""

    @classmethod
    def failed(cls, shard: str, error: str) -> "Contents":
        return cls([], _members(shard, 0, []), {}, error)


class Listings(NamedTuple):
    """Lists containers with the user's ``options``. An index gives it a ``folder``, in which listings are cached."""

    options: ContainerOptions = ContainerOptions()
    folder: Path | None = None
    may_write: bool = False
    retry_failed: bool = False
    """Whether to list a video again that failed before."""
    required_columns: tuple[str, ...] = ()
    """See ``Container``."""

    @classmethod
    def given(cls, videos: bool, image_column: str | None, key_column: str | None) -> "Listings":
        """Return listings without a cache, for options that the user has just given."""
        columns = tuple(name for name in (image_column, key_column) if name is not None)
        if not all(isinstance(name, str) and name for name in columns):
            raise UsageError("give a table's column by its name")
        return cls(ContainerOptions(bool(videos), image_column, key_column), required_columns=columns)

    def contents_of(self, shard: str, stamp: Stamp | None = None, is_named: bool = True) -> Contents:
        """List a container now. If it is damaged, the members before the damage are still returned."""
        if not needs_worker(shard):
            return self._contents(shard, stamp, is_named)
        stamp = stamp or Store.stamp(shard)
        if cached := self._cached(shard, stamp):
            return cached
        with closing(WorkerPool(1)) as pool:
            return pool.result(pool.submit(list_in_worker, self, shard, stamp, is_named))

    def _contents(
        self, shard: str, stamp: Stamp | None, is_named: bool, keep_alive: Callable[[], None] = lambda: None
    ) -> Contents:
        """Return a container's listing from the cache, or else list it in this process."""
        if not (is_url(shard) or reader_of(shard).is_costly_to_list):
            return self._listed(shard, None, is_named, keep_alive)[0]
        if (stamp := stamp or Store.stamp(shard)).size < 0:
            return self._listed(shard, None, is_named, keep_alive)[0]
        if cached := self._cached(shard, stamp):
            return cached
        contents, is_lasting = self._listed(shard, stamp, is_named, keep_alive)
        if is_lasting and contents.members.shard_version == stamp.version:
            self._store(shard, stamp, contents)
        return contents

    def _listed(
        self, shard: str, stamp: Stamp | None, is_named: bool, keep_alive: Callable[[], None]
    ) -> tuple[Contents, bool]:
        """List a container. Also return whether the result holds for as long as the container stays the same."""
        names, numbers, version, error, ignored_because, is_lasting = [], array("q"), 0, None, None, False
        ignored: dict[str, list[str]] = {HIDDEN: [], NO_PHOTO: []}
        reader = reader_of(shard)
        try:
            stream, stamp = reader.open(shard, stamp)
            version = stamp.version
            container = Container(shard, stream, stamp, self.options, self.required_columns, is_named, keep_alive)
            with stream:
                for stored, (_, _, (name, offset, size, *others)) in members_in(container):
                    if reader.holds_files and any(map(is_hidden, stored.split("/"))):
                        ignored[HIDDEN].append(name)
                    elif reader.holds_files and not stored.lower().endswith(PHOTO_EXTENSIONS):
                        ignored[NO_PHOTO].append(name)
                    else:
                        names.append(name)
                        numbers.extend((offset, min(size, 1 << 62), *others))
            is_lasting = not container.refers_to_files
        except OSError as fault:
            error = str(unreadable(fault))
        except InputError as fault:
            error, ignored_because = (None, str(fault)) if isinstance(fault, NoPhotosError) else (str(fault), None)
            is_lasting = is_video(shard)  # Finding a video's damage again would mean decoding it again.
        return Contents(names, _members(shard, version, numbers), ignored, error, ignored_because), is_lasting

    def _cache_entry(self, shard: str, stamp: Stamp) -> tuple[Path, list[object]]:
        """Return the path of a container's cached listing, and the key that it must have to be valid."""
        assert self.folder is not None
        key = [_CACHE_FORMAT, *stamp, len(PHOTO_EXTENSIONS), *reader_of(shard).cache_key(shard, self.options)]
        return self.folder / xxh3_128_hexdigest(os.fsencode(shard)), key

    def _cached(self, shard: str, stamp: Stamp) -> Contents | None:
        if self.folder is None:
            return None
        path, key = self._cache_entry(shard, stamp)
        with suppress(OSError, ValueError):
            checksum, text = path.read_bytes().split(b"\n")
            stored_key, names, numbers, ignored, error, ignored_because = json.loads(text)
            if checksum.decode() == xxh3_64_hexdigest(text) and stored_key == key and not (error and self.retry_failed):
                return Contents(names, _members(shard, stamp.version, numbers), ignored, error, ignored_because)
        return None

    def _store(self, shard: str, stamp: Stamp, contents: Contents) -> None:
        if self.folder is None or not self.may_write:
            return
        path, key = self._cache_entry(shard, stamp)
        names, members, *others = contents
        text = json.dumps([key, names, members.places.ravel().tolist(), *others]).encode()
        with suppress(OSError, StorageError):
            self.folder.mkdir(exist_ok=True)
            with replacing(path, durable=False) as stream:
                stream.write(xxh3_64_hexdigest(text).encode() + b"\n" + text)


NO_CACHE = Listings()


def needs_worker(shard: str) -> bool:
    """Return whether a container must be listed by ``list_in_worker``."""
    return reader_of(shard).is_costly_to_list and not is_in_memory(shard)


def list_in_worker(
    worker: WorkerContext, listings: Listings, shard: str, stamp: Stamp | None, is_named: bool
) -> Contents:
    """List a container in a worker. If an earlier worker crashed or hung on it, return that as its error."""
    if loss := next(iter(worker.losses.values()), None):
        if loss.seconds is not None:
            return Contents.failed(shard, f"reading it made no progress for {loss.seconds:g} seconds")
        return Contents.failed(shard, f"the worker that read it ended ({cause_of_exit(loss.code)})")

    def keep_alive() -> None:
        worker.mark[0] += 1

    worker.mark[0] = 0
    try:
        return listings._contents(shard, stamp, is_named, keep_alive)
    except Exception as error:  # Damaged files make libraries raise errors of almost every type.
        return Contents.failed(shard, f"it is damaged, or of a kind that is not read: {cause_of(error)}")


def _members(shard: str, version: int, numbers: "list[int] | array[int]") -> Members:
    return Members(shard, version, np.array(numbers, np.int64).reshape(-1, _NUMBERS_PER_ITEM))
