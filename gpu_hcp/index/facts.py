"""What a row says of its photo besides tags: where it is, and its content's hash, size, date and position."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.index.columns import PLACE, Rows, prefix_of
from gpu_hcp.io.images.hashes import HASH_BYTES

FACT_COLUMNS = *PLACE, "content_hash", "dimensions", "taken", "position"
_NOWHERE = np.nan, np.nan


class Facts(NamedTuple):
    """``image`` is absolute: ``path`` joined to ``root``. What is not known is None."""

    image: str
    root: str | None
    path: str
    content_hash: str | None
    width: int | None
    height: int | None
    taken: str | None
    latitude: float | None
    longitude: float | None


def facts_of(read: np.ndarray) -> Rows:
    """From the ``FACTS`` of photos that have just been read."""
    return Rows({name: read[name].copy() for name in (*FACT_COLUMNS, "picture_hash") if name not in PLACE})


def facts_in(rows: Rows) -> Iterator[Facts]:
    """Rows of format 1 have only a hash, and those that were added by name not even that."""
    unknown: Any = repeat((None, None))
    digits, step = rows.content_hash.tobytes().hex() if "content_hash" in rows else "", 2 * HASH_BYTES
    sizes = rows.dimensions.tolist() if "dimensions" in rows else unknown
    moments = rows.taken.tolist() if "taken" in rows else repeat(b"")
    positions = rows.position.tolist() if "position" in rows else repeat(_NOWHERE)
    roots = rows.row_roots()
    prefixes = {root: prefix_of(root) for root in set(roots)}
    for number, (root, path, size, moment, (north, east)) in enumerate(
        zip(roots, rows.path.texts(), sizes, moments, positions, strict=False)
    ):
        content_hash = (root and digits[number * step : (number + 1) * step]) or None
        position = (north, east) if north == north else (None, None)
        yield Facts(
            prefixes[root] + path, root, path, content_hash, size[0], size[1], moment.decode() or None, *position
        )
