"""Which rows ``--prune`` and ``--prune-excluded`` remove.

A drive that is not mounted looks just like photos that were deleted, so pruning has guards.
"""

import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.absent import AbsentRows
from gpu_hcp.index.columns import NO_ROWS, prefix_of
from gpu_hcp.index.known import KnownRows
from gpu_hcp.io.images import Finder
from gpu_hcp.io.images.exclusion import is_hidden
from gpu_hcp.io.images.shards import split_member_path
from gpu_hcp.io.store import Entry, Store

DEFAULT_LIMITS = (0.1, 20), (0.5, 5)
"""Without ``--max-prune``, pruning is refused if it exceeds both such a share of a root and such a count of rows."""
_LITTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini"})
"""What file managers leave in any folder that they show, besides hidden files."""


@dataclass
class Pruning:
    numbers: list[int] = field(default_factory=list)
    removed: Counter[str] = field(default_factory=Counter)
    """By their folder or, if that has gone too, the topmost one that has."""
    spared: Counter[str] = field(default_factory=Counter)
    """By the empty folder, or the link to nowhere, that they lie under."""
    excluded: int = 0
    """How many of ``numbers`` go because they are excluded."""
    failures: np.ndarray = field(default_factory=lambda: NO_ROWS)
    """Recorded failures that go for the same reason."""


class Pruner:
    """Make it before any row changes. ``max_share`` is the largest share of a root's rows that may go."""

    def __init__(
        self, known: KnownRows, absent: AbsentRows, missing: bool, excluded: bool, max_share: float | None
    ) -> None:
        self._known, self._absent, self._missing, self._excluded = known, absent, missing, excluded
        self._limits = DEFAULT_LIMITS if max_share is None else [(max_share, 0)]
        self._max_share, self._held = max_share, Counter[str]()
        at_stake = len(self._missing_rows(None)) + len(self._excluded_rows())
        if max_share != 1 and at_stake > min(count for _, count in self._limits):
            for _, rows in known.read([], np.flatnonzero(known.present & ~known.failed[:-1])):
                self._held.update(map(_holder, rows.images(known.real_prefix)))

    def check_roots(self) -> None:
        for _, root in sorted({home for _, _, homes in self._gone(None) for home in homes}):
            there = Store.entry(root) not in (Entry.NOTHING, Entry.DANGLING)
            if not (there and any(source.error is None for source in Finder(root))):
                raise InputError(
                    f"refusing to prune: {root} has no photo left, as if its drive were not mounted. Mount it, "
                    "or use --relocate. If the photos are really gone, name a folder above it that has some"
                )

    def pruning(self, but_for_sizes: np.ndarray | None = None) -> Pruning:
        """Of the rows that are missing now. Those of some sizes can be left out, as they may yet prove moved."""
        pruning, fate_of, going = Pruning(), cache(_fate_of), Counter[tuple[str, str]]()
        for number, image, homes in self._gone(but_for_sizes):
            folder, stays = fate_of(os.path.dirname((split_member_path(image) or [image])[0]))
            if stays:
                pruning.spared[folder] += 1
            else:
                pruning.removed[folder] += 1
                pruning.numbers.append(number)
                going.update(homes)
        for number, image, _, homes in self._described(self._excluded_rows()):
            pruning.removed[os.path.dirname((split_member_path(image) or [image])[0])] += 1
            pruning.numbers.append(number)
            pruning.excluded += 1
            if self._max_share is not None:  # The user has named these rows, so the default limit is not for them.
                going.update(homes)
        if self._excluded:
            pruning.failures = self._absent.excluded(failures=True)
        for (start, root), count in sorted(going.items()) if self._held else ():
            self._check_limit(root, count, sum(held for holder, held in self._held.items() if holder.startswith(start)))
        return pruning

    def _check_limit(self, root: str, count: int, total: int) -> None:
        if any(count / total > share and count > least for share, least in self._limits):
            limit = "the default limit" if self._max_share is None else f"--max-prune {self._max_share:g}"
            raise InputError(
                f"refusing to prune: {count} of the {total} rows under {root} would go, which is more than {limit} "
                f"allows. None was removed. If that is right, give --max-prune {math.ceil(100 * count / total) / 100:g}"
            )

    def _missing_rows(self, but_for_sizes: np.ndarray | None) -> np.ndarray:
        return self._absent.missing(but_for_sizes) if self._missing else NO_ROWS

    def _excluded_rows(self) -> np.ndarray:
        return self._absent.excluded() if self._excluded else NO_ROWS

    def _gone(self, but_for_sizes: np.ndarray | None) -> Iterator[tuple[int, str, list[tuple[str, str]]]]:
        for number, image, name, homes in self._described(self._missing_rows(but_for_sizes)):
            if (is_url(name) or Store.entry(name) is not Entry.DANGLING) and self._absent.is_gone(name):
                yield number, image, homes

    def _described(self, chosen: np.ndarray) -> Iterator[tuple[int, str, str, list[tuple[str, str]]]]:
        """Each row's number, path and real path, and the roots that hold it, with what their real paths start with."""
        known = self._known
        for numbers, rows in known.read([], chosen):
            places = zip(numbers.tolist(), rows.images(), rows.images(known.real_prefix), rows.row_roots(), strict=True)
            for number, image, name, root in places:
                homes = [home for home in self._absent.roots.items() if name.startswith(home[0])]
                yield number, image, name, homes or [(known.real_prefix(root), root or "")]


def _fate_of(folder: str) -> tuple[str, bool]:
    """What a gone photo of this folder is counted under, and whether its row stays."""
    if is_url(folder):  # A store has no empty folders, and nothing is mounted in it.
        return folder, False
    gone = folder
    while (entry := Store.entry(folder)) is Entry.NOTHING:
        gone, folder = folder, os.path.dirname(folder)
    return (folder, True) if entry is Entry.DANGLING or _looks_unmounted(folder) else (gone, False)


def _looks_unmounted(folder: str) -> bool:
    """Tell whether a folder holds no more than a bare mount point may: litter, empty files and folders of those."""
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        paths = (os.path.join(place, name) for name in files if not is_hidden(name) and name.lower() not in _LITTER)
        if any(Store.stamp(path).size != 0 for path in paths):
            return False
    return True


def _holder(name: str) -> str:
    """The folder or shard, as it starts the name."""
    parts = split_member_path(name)
    return name[: -len(parts[1])] if parts else prefix_of(os.path.dirname(name))
