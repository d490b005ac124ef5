"""Makes findings: the dicts that count some photos, name a few of them, and give the command that lists them all."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_hcp.core.ties import least
from gpu_hcp.reporting.photos import Photos

Finding = dict[str, Any]
EXAMPLES = 6


def finding(photos: Photos, count: int | np.integer, command: str) -> Finding:
    """Return the finding of ``count`` of the photos. If there are none, there is no command to list them."""
    return {"images": int(count), "share": int(count) / max(len(photos), 1), "command": command if count else None}


def finding_with_examples(
    photos: Photos, members: np.ndarray, command: str, merit: np.ndarray | None = None, examples: int = EXAMPLES
) -> Finding:
    """Return the finding of the ``members`` (bool [rows]), with examples of which no two are exact copies.

    The examples are those with the highest ``merit`` [rows], or else a random sample.
    """
    rows = photos.distinct[members[photos.distinct]]
    if not len(rows):  # An answer can set a copy's tags apart from those of the row that stands for it.
        rows = np.flatnonzero(members)[:1]
    if merit is not None:
        rows = rows[least(-merit[rows], np.arange(len(rows)), examples, None)]
    fields = photos.catalogue.describe(rows[:examples])[0]
    named = [{"image": each.image, "root": each.root} for each in fields]
    return finding(photos, np.count_nonzero(members), command) | {"examples": named}


def examples_in(part: Any) -> Iterator[dict[str, Any]]:
    """Yield the examples at any depth of a part of a report."""
    if isinstance(part, dict) and isinstance(part.get("image"), str):  # A concept, too, may be named "image".
        yield part
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from examples_in(each)
