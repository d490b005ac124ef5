"""The entry point of the duplicate search, and its result type."""

from dataclasses import dataclass

import numpy as np

from gpu_hcp.index.schema import RowFields
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.options import DuplicateOptions

__all__ = ["Duplicate", "DuplicateOptions", "Leak", "duplicates_in", "leaks_in"]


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


@dataclass(frozen=True, kw_only=True)
class Leak(Duplicate):
    """One photo in a group that spans two indexes. ``index`` is the absolute path of the one that it is from."""

    index: str


def duplicates_in(catalogue: Catalogue, allowed: np.ndarray, options: DuplicateOptions) -> list[Duplicate]:
    """Return the groups among the ``allowed`` rows, ordered by the name of each group's first photo."""
    # Imported here because it needs SciPy, which the other commands should not wait for.
    from gpu_hcp.search.duplicates.pipeline import find_groups

    return [
        Duplicate(group=number, distance=distance, keep=keep, bytes=file.state.size, reason=reason, **vars(file.facts))
        for number, group in enumerate(find_groups(catalogue, allowed, options), start=1)
        for (file, keep, reason), distance in group
    ]


def leaks_in(
    catalogue: Catalogue, allowed: np.ndarray, other: Catalogue, folders: tuple[str, str], options: DuplicateOptions
) -> list[Duplicate]:
    """Return the groups that have both ``allowed`` rows and rows of ``other``. ``folders`` are the two indexes'."""
    from gpu_hcp.search.duplicates.leaks import find_leaks

    groups, theirs = find_leaks(catalogue, allowed, other, options)
    return [
        Leak(
            group=number,
            distance=distance,
            keep=keep,
            bytes=file.state.size,
            reason=reason,
            index=folders[file in theirs],
            **vars(file.facts),
        )
        for number, group in enumerate(groups, start=1)
        for (file, keep, reason), distance in group
    ]
