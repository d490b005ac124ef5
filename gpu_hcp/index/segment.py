"""A segment: immutable rows, in a file for each group of columns. Every block is checked before it is first read."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.index.column_file import ColumnFile, UnreadableDirectoryError
from gpu_hcp.index.columns import GROUP_OF, ROWS, UNCOMMITTED, Column, Ragged, Rows
from gpu_hcp.index.folder import COLUMNS_SUFFIX, describe_file, store_columns
from gpu_hcp.index.legacy.format_1 import ShardFile
from gpu_hcp.index.manifest import Kind, Manifest, SegmentEntry, StoredFile

REPAIR = "Run gpu-hcp index on the same photos to rebuild its rows"
_NAMED_BLOCKS = 5


class DamageError(StorageError):
    """Some of the requested rows lie in a damaged block."""


def write_segment(folder: Path, rows: Rows, manifest: Manifest) -> SegmentEntry:
    """Write rows as a new segment. This needs no lock, as it has no effect until a manifest lists the entry."""
    kind = Kind.FAILURES if "reason" in rows else Kind.REMOVALS if "removed" in rows else Kind.PHOTOS
    return with_columns(folder, SegmentEntry(uuid.uuid4().hex, kind, len(rows), rows.roots, {}), rows, manifest)


def with_columns(folder: Path, entry: SegmentEntry, rows: Rows, manifest: Manifest) -> SegmentEntry:
    """Write a new file for each group of columns in ``rows``, and return the entry with those files.

    Each file records what it belongs to, so that a lost manifest can be rebuilt.
    """
    groups: dict[str, dict[str, Column]] = {}
    for name, column in rows.columns.items():
        groups.setdefault(GROUP_OF.get(name, ROWS), {})[name] = column
    entry = replace(entry, roots=rows.roots) if ROWS in groups else entry
    about = {"segment": entry.name, "kind": entry.kind, "roots": entry.roots, "written_ns": time.time_ns()}
    about |= {"model": manifest.model.checksum, "regions": manifest.regions, "generation": manifest.generation}
    about |= {"generation_offset": manifest.generation_offset, "containers": manifest.containers._asdict()}
    files = {group: store_columns(folder, group, columns, about) for group, columns in groups.items()}
    return replace(entry, files={**entry.files, **files})


class Segment:
    """Reads a segment's files, and keeps track of their damage.

    ``lost`` (bool [rows]) marks the rows in any block that has been found damaged so far. ``on_missing`` is called
    before a missing file is treated as damage, because a writer may have replaced the file.
    """

    def __init__(self, folder: Path, entry: SegmentEntry, on_missing: Callable[[StoredFile], None]) -> None:
        self.folder, self.entry, self._on_missing = folder, entry, on_missing
        self.lost = np.zeros(entry.rows, bool)
        self._faults: dict[str, dict[str, None]] = {}
        self._files = {
            group: ColumnFile(folder / file.name, file.checksum)
            if file.name.endswith(COLUMNS_SUFFIX)
            else ShardFile(folder, entry, group)
            for group, file in entry.files.items()
        }

    def has(self, names: Iterable[str]) -> bool:
        """Return whether the segment has the files of those columns' groups."""
        return all(GROUP_OF.get(name, ROWS) in self._files for name in names)

    def column_names(self) -> set[str]:
        """Return the names of the columns in those of its files that can be opened."""
        names: set[str] = set()
        for group, file in self._files.items():
            with self._opening(group):
                names.update(file.names)
        return names

    def live(self) -> np.ndarray:
        """Return the positions of the rows that are not dead."""
        return np.flatnonzero(self.entry.alive())

    def intact_rows(self, names: Iterable[str] | None, rows: np.ndarray | None = None) -> np.ndarray:
        """Return those of ``rows`` that are intact in the named columns, or in all columns if None.

        By default, ``rows`` are the live ones.
        """
        rows = self.live() if rows is None else rows
        for group, group_names in self._by_group(names).items():
            spans = [range(self.entry.rows)]
            with self._opening(group):
                damaged = self._files[group].damage(self._stored_names(group, group_names), rows)
                spans = [span for _, span in damaged]
                for block, span in damaged:
                    self._record_damage(group, f"{block} (rows {span[0]} to {span[-1]})", span)
            for span in spans:
                rows = rows[(rows < span.start) | (rows >= span.stop)]
        return rows

    def read(self, names: Iterable[str] | None, rows: np.ndarray) -> Rows:
        """Read one or more rows of the named columns, or of all if None. Columns that it lacks are left out.

        Raise DamageError if a row lies in a damaged block.
        """
        groups, parts = self._by_group(names), []
        if len(self.intact_rows(names, rows)) == len(rows):
            for group, group_names in groups.items():
                with self._opening(group):
                    parts.append(self._files[group].read(self._stored_names(group, group_names), rows))
        if len(parts) < len(groups):
            raise DamageError("; ".join(self.problems()))
        columns = {name: column for part in parts for name, column in part.items()}
        if isinstance(generations := columns.get("generation"), np.ndarray):
            columns["generation"] = np.where(generations == UNCOMMITTED, np.uint32(self.entry.generation), generations)
        return Rows(columns, self.entry.roots)

    def whole_column(self, name: str) -> np.ndarray:
        """Return a plain column as a view of its file, unchecked. Use only rows that ``intact_rows`` has returned."""
        with self._opening(group := GROUP_OF[name]):
            return np.asarray(self._files[group].read([name], np.arange(self.entry.rows))[name])
        raise DamageError("; ".join(self.problems()))

    def may_hold(self, paths: Iterable[bytes]) -> bool:
        """Return whether a stored path ends in one of ``paths``. This is only a hint, as no block is checked."""
        with self._opening(ROWS):
            column = self._files[ROWS].read(["path"], np.arange(self.entry.rows))["path"]
            assert isinstance(column, Ragged)
            stored = column.values.tobytes()
            return any(path + b"\0" in stored for path in paths)
        return False

    def check(self, wanted: Callable[[StoredFile], bool] = lambda _: True) -> None:
        """Verify the checksum of each ``wanted`` file, and look for the damaged blocks in any that does not match."""
        for group, file in self.entry.files.items():
            with self._opening(group):
                if wanted(file) and describe_file(self.folder / file.name).checksum != file.checksum:
                    self.intact_rows(
                        [name for name, its_group in GROUP_OF.items() if its_group == group], np.arange(self.entry.rows)
                    )
                    if file.name not in self._faults:
                        self._record_damage(group, "what lies between its blocks, which costs no row", range(0))

    @property
    def is_damaged(self) -> bool:
        return bool(self._faults)

    def problems(self) -> list[str]:
        """Return the ``faults``, each with advice on how to repair it."""
        return [f"{fault}. {REPAIR}" for fault in self.faults()]

    def faults(self) -> Iterator[str]:
        """Yield a description of each file that has been found damaged or missing."""
        for name, spots in self._faults.items():
            if "" in spots:
                yield f"{self.folder / name} is {'damaged' if (self.folder / name).exists() else 'missing'}"
            else:
                more = f" and {len(spots) - _NAMED_BLOCKS} more" if len(spots) > _NAMED_BLOCKS else ""
                yield f"{self.folder / name} is damaged in {', '.join(list(spots)[:_NAMED_BLOCKS])}{more}"

    def _stored_names(self, group: str, names: list[str]) -> list[str]:
        """Return those of ``names`` that the group's file has, or all its columns if ``names`` is empty."""
        return [name for name in self._files[group].names if not names or name in names]

    def _by_group(self, names: Iterable[str] | None) -> dict[str, list[str]]:
        """Sort column names by the groups that the segment has.

        For None, each group gets an empty list, meaning all.
        """
        if names is None:
            return {group: [] for group in self._files}
        groups: dict[str, list[str]] = {}
        for name in names:
            if GROUP_OF.get(name, ROWS) in self._files:
                groups.setdefault(GROUP_OF.get(name, ROWS), []).append(name)
        return groups

    @contextmanager
    def _opening(self, group: str) -> Iterator[None]:
        """Guard an access to a group's file.

        If the whole file is lost, record that and end the ``with`` block early.
        """
        try:
            yield
        except (FileNotFoundError, UnreadableDirectoryError) as error:
            if isinstance(error, FileNotFoundError):
                self._on_missing(self.entry.files[group])
            self._record_damage(group, "", range(self.entry.rows))
        except OSError as error:
            raise StorageError(f"cannot read {self._files[group].path}: {error.strerror}") from error

    def _record_damage(self, group: str, spot: str, rows: range) -> None:
        """Record damage to ``rows``. ``spot`` says where in the file it is, and is empty for the whole file."""
        self.lost[rows.start : rows.stop] = True
        self._faults.setdefault(self.entry.files[group].name, {})[spot] = None
