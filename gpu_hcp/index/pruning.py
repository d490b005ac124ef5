"""Which missing rows ``--prune`` removes. A drive that is not mounted looks just like photos that were deleted."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.absent import AbsentRows
from gpu_hcp.index.columns import prefix_of
from gpu_hcp.index.known import KnownRows
from gpu_hcp.io.images import Finder
from gpu_hcp.io.images.shards import split_member_path
from gpu_hcp.io.store import Entry, Store


@dataclass
class Pruning:
    numbers: list[int] = field(default_factory=list)
    removed: Counter[str] = field(default_factory=Counter)
    """By their folder or, if that has gone too, the topmost one that has."""
    spared: Counter[str] = field(default_factory=Counter)
    """By the empty folder, or the link to nowhere, that they lie under."""


class Pruner:
    """``most`` is the largest share of a root's rows that may go. Make it before any row changes."""

    def __init__(self, known: KnownRows, absent: AbsentRows, most: float) -> None:
        self._known, self._absent, self._most = known, absent, most
        self._held = Counter[str]()
        if most < 1 and len(absent.missing()):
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
        for (start, root), count in sorted(going.items()) if self._most < 1 else ():
            total = sum(held for holder, held in self._held.items() if holder.startswith(start))
            if count / total > self._most:
                raise InputError(
                    f"refusing to prune: {count} of the {total} rows under {root} would go, which is more than "
                    f"--max-prune {self._most:g} allows. None was removed. If that is right, raise the limit"
                )
        return pruning

    def _gone(self, but_for_sizes: np.ndarray | None) -> Iterator[tuple[int, str, list[tuple[str, str]]]]:
        """Each row's number and photo, and the roots that hold it, with what their rows' real names start with."""
        known, absent = self._known, self._absent
        for numbers, rows in known.read([], absent.missing(but_for_sizes)):
            places = zip(numbers.tolist(), rows.images(), rows.images(known.real_prefix), rows.row_roots(), strict=True)
            for number, image, name, root in places:
                if (is_url(name) or Store.entry(name) is not Entry.DANGLING) and absent.is_gone(name):
                    homes = [home for home in absent.roots.items() if name.startswith(home[0])]
                    yield number, image, homes or [(known.real_prefix(root), root or "")]


def _fate_of(folder: str) -> tuple[str, bool]:
    """What a gone photo of this folder is counted under, and whether its row stays."""
    if is_url(folder):  # A store has no empty folders, and nothing is mounted in it.
        return folder, False
    gone = folder
    while (entry := Store.entry(folder)) is Entry.NOTHING:
        gone, folder = folder, os.path.dirname(folder)
    return (folder, True) if entry is Entry.DANGLING or Store.is_empty(folder) else (gone, False)


def _holder(name: str) -> str:
    """The folder or shard, as it starts the name."""
    parts = split_member_path(name)
    return name[: -len(parts[1])] if parts else prefix_of(os.path.dirname(name))
