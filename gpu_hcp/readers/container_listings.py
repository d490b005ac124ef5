"""Lists the photos in a container, such as a tar shard, and caches the listings of remote containers."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from gpu_hcp.core.errors import InputError, StorageError
from gpu_hcp.core.files import replacing
from gpu_hcp.core.store import Stamp, Store
from gpu_hcp.readers.containers import Members, members, reader_of
from gpu_hcp.readers.exclusion import HIDDEN, NO_PHOTO, PHOTO_EXTENSIONS, is_hidden


class Contents(NamedTuple):
    """The listing of one container: its photos' names, and their locations in it."""

    names: list[str]
    members: Members
    ignored: dict[str, list[str]]
    """The names of the other members, grouped by the reason for ignoring them."""
    error: str | None
    """Why the listing ended early, if it did."""


def contents_of(shard: str, stamp: Stamp | None = None) -> Contents:
    """List a container. If it is damaged, the members before the damage are still returned."""
    names, places, version, error = [], [], 0, None
    ignored: dict[str, list[str]] = {HIDDEN: [], NO_PHOTO: []}
    by_name = reader_of(shard).has_file_names
    try:
        for stored, (_, name, offset, size, version, checksum) in members(shard, stamp):  # noqa: B007
            if by_name and any(map(is_hidden, stored.split("/"))):
                ignored[HIDDEN].append(name)
            elif by_name and not stored.lower().endswith(PHOTO_EXTENSIONS):
                ignored[NO_PHOTO].append(name)
            else:
                names.append(name)
                places.append((offset, min(size, 1 << 62), checksum))
    except InputError as fault:
        error = str(fault)
    return Contents(names, Members(shard, version, np.array(places, np.int64).reshape(-1, 3)), ignored, error)


class Listings(NamedTuple):
    """A cache of listings in ``folder``, which an index keeps because listing a remote shard means downloading it."""

    folder: Path | None = None
    may_write: bool = False

    def contents_of(self, stamps: dict[str, Stamp], shard: str) -> Contents:
        """Return a shard's listing, from the cache if its stamp is unchanged.

        ``stamps`` are those already known, by URL.
        """
        stamp = stamps.get(shard) or Store.stamp(shard)
        if self.folder is None or stamp.size < 0:
            return contents_of(shard, stamp if stamp.size >= 0 else None)
        path = self.folder / xxh3_128_hexdigest(os.fsencode(shard))
        with suppress(OSError, ValueError):
            checksum, text = path.read_bytes().split(b"\n")
            cache_key, names, places, ignored = json.loads(text)
            if checksum.decode() == xxh3_64_hexdigest(text) and cache_key == [*stamp, len(PHOTO_EXTENSIONS)]:
                return Contents(
                    names, Members(shard, stamp[1], np.array(places, np.int64).reshape(-1, 3)), ignored, None
                )
        contents = contents_of(shard, stamp)
        if self.may_write and contents.error is None:
            fields = [*stamp, len(PHOTO_EXTENSIONS)], contents.names, contents.members.places.tolist(), contents.ignored
            with suppress(OSError, StorageError):
                self.folder.mkdir(exist_ok=True)
                with replacing(path, durable=False) as stream:
                    text = json.dumps(fields).encode()
                    stream.write(xxh3_64_hexdigest(text).encode() + b"\n" + text)
        return contents
