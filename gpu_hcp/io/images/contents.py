"""The photos in a tar shard, as a worker lists them for a walk."""

from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.images.exclusion import HIDDEN, NO_PHOTO, PHOTO_EXTENSIONS, is_hidden
from gpu_hcp.io.images.shards import Members, members


class Contents(NamedTuple):
    names: list[str]
    members: Members
    ignored: dict[str, list[str]]
    """The other members' names, by the reason."""
    error: str | None
    """Why the listing ends early."""


def contents_of(shard: str) -> Contents:
    names, places, mtime_ns, error = [], [], 0, None
    ignored: dict[str, list[str]] = {HIDDEN: [], NO_PHOTO: []}
    try:
        for stored, (_, name, offset, size, mtime_ns, checksum) in members(shard):  # noqa: B007
            if any(map(is_hidden, stored.split("/"))):
                ignored[HIDDEN].append(name)
            elif not stored.lower().endswith(PHOTO_EXTENSIONS):
                ignored[NO_PHOTO].append(name)
            else:
                names.append(name)
                places.append((offset, min(size, 1 << 62), checksum))
    except InputError as fault:
        error = str(fault)
    return Contents(names, Members(shard, mtime_ns, np.array(places, np.int64).reshape(-1, 3)), ignored, error)
