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
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.index.columns import NO_ROWS, prefix_of
from gpu_hcp.index.missing_files import MissingFiles
from gpu_hcp.index.path_index import PathIndex
from gpu_hcp.readers import Finder
from gpu_hcp.readers.containers import split_member_path
from gpu_hcp.readers.exclusion import is_hidden

DEFAULT_LIMITS = (0.1, 20), (0.5, 5)
"""Pairs of a fraction of a root's rows and a number of rows.

Without ``--max-prune``, pruning is refused if it exceeds both numbers of either pair.
"""
_FILE_MANAGER_FILES = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini"})
"""The files, other than hidden ones, that file managers leave in any folder that they show."""


@dataclass
class Pruning:
    """The ``numbers`` of the photos' rows to remove, with counts for the report."""

    numbers: list[int] = field(default_factory=list)
    removed: Counter[str] = field(default_factory=Counter)
    """The number of removed rows by folder. If a folder is gone too, they count under the topmost one that is gone."""
    spared: Counter[str] = field(default_factory=Counter)
    """The number of rows that stay, by the empty folder or dangling link that they lie under."""
    excluded: int = 0
    """How many of ``numbers`` are removed because they are excluded."""
    failures: np.ndarray = field(default_factory=lambda: NO_ROWS)
    """The numbers of the recorded failures that are removed because they are excluded."""


class Pruner:
    """Chooses the rows to prune, and enforces the limits. It must be made before any row changes.

    ``missing`` and ``excluded`` say which rows to prune. ``max_fraction`` is the largest fraction of a root's rows that
    may be removed, or None for ``DEFAULT_LIMITS``.
    """

    def __init__(
        self,
        path_index: PathIndex,
        missing_files: MissingFiles,
        missing: bool,
        excluded: bool,
        max_fraction: float | None,
    ) -> None:
        self._path_index, self._missing_files, self._missing, self._excluded = (
            path_index,
            missing_files,
            missing,
            excluded,
        )
        self._limits = DEFAULT_LIMITS if max_fraction is None else [(max_fraction, 0)]
        self._max_fraction, self._rows_by_parent = max_fraction, Counter[str]()
        at_stake = len(self._missing_rows(None)) + len(self._excluded_rows())
        if max_fraction != 1 and at_stake > min(count for _, count in self._limits):
            for _, rows in path_index.read([], np.flatnonzero(path_index.present & ~path_index.failed[:-1])):
                self._rows_by_parent.update(map(_parent_prefix, rows.images(path_index.real_prefix)))

    def check_roots(self) -> None:
        """Raise InputError if a root with rows to prune has no photo left at all."""
        for _, root in sorted({pair for _, _, roots in self._gone(None) for pair in roots}):
            exists = Store.entry(root) not in (Entry.NOTHING, Entry.DANGLING)
            if not (exists and self._has_photos(root)):
                raise InputError(
                    f"refusing to prune: {root} has no photo left, as if its drive were not mounted. Mount it, "
                    "or use --relocate. If the photos are really gone, name a folder above it that has some"
                )

    def _has_photos(self, root: str) -> bool:
        finder = Finder(root, listings=self._missing_files.listings)
        return any(source.error is None for source in finder)

    def pruning(self, except_sizes: np.ndarray | None = None) -> Pruning:
        """Return what to prune as things stand now. Raise InputError if that exceeds a limit.

        Missing files whose size is in ``except_sizes`` are left out, as they may yet prove to have moved.
        """
        pruning, fate_of, removed_by_root = Pruning(), cache(_fate_of), Counter[tuple[str, str]]()
        for number, image, roots in self._gone(except_sizes):
            folder, stays = fate_of(os.path.dirname((split_member_path(image) or [image])[0]))
            if stays:
                pruning.spared[folder] += 1
            else:
                pruning.removed[folder] += 1
                pruning.numbers.append(number)
                removed_by_root.update(roots)
        for number, image, _, roots in self._locations(self._excluded_rows()):
            pruning.removed[os.path.dirname((split_member_path(image) or [image])[0])] += 1
            pruning.numbers.append(number)
            pruning.excluded += 1
            if self._max_fraction is not None:  # The user has named these rows, so the default limit is not for them.
                removed_by_root.update(roots)
        if self._excluded:
            pruning.failures = self._missing_files.excluded(failures=True)
        for (prefix, root), count in sorted(removed_by_root.items()) if self._rows_by_parent else ():
            self._check_limit(
                root, count, sum(rows for parent, rows in self._rows_by_parent.items() if parent.startswith(prefix))
            )
        return pruning

    def _check_limit(self, root: str, count: int, total: int) -> None:
        if any(count / total > fraction and count > least for fraction, least in self._limits):
            limit = "the default limit" if self._max_fraction is None else f"--max-prune {self._max_fraction:g}"
            raise InputError(
                f"refusing to prune: {count} of the {total} rows under {root} would go, which is more than {limit} "
                f"allows. None was removed. If that is right, give --max-prune {math.ceil(100 * count / total) / 100:g}"
            )

    def _missing_rows(self, except_sizes: np.ndarray | None) -> np.ndarray:
        return self._missing_files.missing(except_sizes) if self._missing else NO_ROWS

    def _excluded_rows(self) -> np.ndarray:
        return self._missing_files.excluded() if self._excluded else NO_ROWS

    def _gone(self, except_sizes: np.ndarray | None) -> Iterator[tuple[int, str, list[tuple[str, str]]]]:
        """Yield the number, path and roots of each missing row, after checking again that its file is gone."""
        for number, image, name, roots in self._locations(self._missing_rows(except_sizes)):
            if (is_url(name) or Store.entry(name) is not Entry.DANGLING) and self._missing_files.is_gone(name):
                yield number, image, roots

    def _locations(self, chosen: np.ndarray) -> Iterator[tuple[int, str, str, list[tuple[str, str]]]]:
        """Yield each row's number, path and real path, and the roots that hold it as pairs of real prefix and root."""
        path_index = self._path_index
        for numbers, rows in path_index.read([], chosen):
            places = zip(
                numbers.tolist(), rows.images(), rows.images(path_index.real_prefix), rows.row_roots(), strict=True
            )
            for number, image, name, root in places:
                roots = [pair for pair in self._missing_files.roots.items() if name.startswith(pair[0])]
                yield number, image, name, roots or [(path_index.real_prefix(root), root or "")]


def _fate_of(folder: str) -> tuple[str, bool]:
    """Return the folder under which a missing photo of ``folder`` is counted, and whether its row stays."""
    if is_url(folder):  # A store has no empty folders, and nothing is mounted in it.
        return folder, False
    gone = folder
    while (entry := Store.entry(folder)) is Entry.NOTHING:
        gone, folder = folder, os.path.dirname(folder)
    return (folder, True) if entry is Entry.DANGLING or _looks_unmounted(folder) else (gone, False)


def _looks_unmounted(folder: str) -> bool:
    """Return whether a folder looks like a bare mount point: it has only hidden, empty or file managers' files."""
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        paths = (
            os.path.join(place, name)
            for name in files
            if not is_hidden(name) and name.lower() not in _FILE_MANAGER_FILES
        )
        if any(Store.stamp(path).size != 0 for path in paths):
            return False
    return True


def _parent_prefix(name: str) -> str:
    """Return the start of a path that names its folder or container."""
    parts = split_member_path(name)
    return name[: -len(parts[1])] if parts else prefix_of(os.path.dirname(name))
