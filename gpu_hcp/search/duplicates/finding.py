"""The entry point of the duplicate search, and its result type."""

from dataclasses import dataclass

import numpy as np

from gpu_hcp.index.schema import RowFields
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.options import DuplicateOptions

__all__ = ["Duplicate", "DuplicateOptions", "duplicates_in"]


@dataclass(frozen=True, kw_only=True)
class Duplicate(RowFields):
    """One photo or whole video in a group of duplicates.

    ``keep`` is False if the file can be deleted without loss, True if it stays, and None if it is only similar to the
    others. ``reason`` says why. ``distance`` is the sketch distance from the group's first photo, and ``bytes`` is
    the file's size.
    """

    group: int
    distance: float
    keep: bool | None
    bytes: int
    reason: str


def duplicates_in(catalogue: Catalogue, allowed: np.ndarray, options: DuplicateOptions) -> list[Duplicate]:
    """Return the groups among the ``allowed`` rows, ordered by the name of each group's first photo."""
    # Imported here because it needs SciPy, which the other commands should not wait for.
    from gpu_hcp.search.duplicates.pipeline import find_groups

    return [
        Duplicate(group=number, distance=distance, keep=keep, bytes=file.state.size, reason=reason, **vars(file.facts))
        for number, group in enumerate(find_groups(catalogue, allowed, options), start=1)
        for (file, keep, reason), distance in group
    ]
