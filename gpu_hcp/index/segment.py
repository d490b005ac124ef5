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
from gpu_hcp.index.columns import GROUP_OF, ROWS, UNCOMMITTED, Column, Rows
from gpu_hcp.index.folder import COLUMNS_SUFFIX, as_found, store_columns
from gpu_hcp.index.format_1 import ShardFile
from gpu_hcp.index.manifest import Kind, Manifest, SegmentEntry, StoredFile

REPAIR = "Run gpu-hcp index on the same photos to rebuild its rows"
_NAMED_BLOCKS = 5


class DamageError(StorageError):
    """Rows were asked for that lie in a damaged block."""


def write_segment(folder: Path, rows: Rows, manifest: Manifest) -> SegmentEntry:
    """Needs no lock: it has no effect until a manifest holds the entry that is returned."""
    kind = Kind.FAILURES if "reason" in rows else Kind.REMOVALS if "removed" in rows else Kind.PHOTOS
    return with_columns(folder, SegmentEntry(uuid.uuid4().hex, kind, len(rows), rows.roots, {}), rows, manifest)


def with_columns(folder: Path, entry: SegmentEntry, rows: Rows, manifest: Manifest) -> SegmentEntry:
    """With a new file for each group that ``rows`` has. Each says what it belongs to, for a manifest to be rebuilt."""
    groups: dict[str, dict[str, Column]] = {}
    for name, column in rows.columns.items():
        groups.setdefault(GROUP_OF.get(name, ROWS), {})[name] = column
    entry = replace(entry, roots=rows.roots) if ROWS in groups else entry
    about = {"segment": entry.name, "kind": entry.kind, "roots": entry.roots, "written_ns": time.time_ns()}
    about |= {"model": manifest.model.checksum, "regions": manifest.regions, "generation": manifest.generation}
    about |= {"generation_offset": manifest.generation_offset}
    files = {group: store_columns(folder, group, columns, about) for group, columns in groups.items()}
    return replace(entry, files={**entry.files, **files})


class Segment:
    """``lost`` marks the rows that lie in any block found damaged so far.

    ``on_missing`` is called before a missing file is taken for damage, as a writer may have replaced it.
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
        """Whether it has the files of those columns."""
        return all(GROUP_OF[name] in self._files for name in names)

    def live(self) -> np.ndarray:
        return np.flatnonzero(self.entry.alive())

    def sound(self, names: Iterable[str] | None, rows: np.ndarray | None = None) -> np.ndarray:
        """Those of ``rows``, by default the live ones, that lie in no damaged block of those columns, or of any."""
        rows = self.live() if rows is None else rows
        for group, own in self._by_group(names).items():
            spans = [range(self.entry.rows)]
            with self._opening(group):
                found = self._files[group].damage(self._held(group, own), rows)
                spans = [span for _, span in found]
                for block, span in found:
                    self._note(group, f"{block} (rows {span[0]} to {span[-1]})", span)
            for span in spans:
                rows = rows[(rows < span.start) | (rows >= span.stop)]
        return rows

    def read(self, names: Iterable[str] | None, rows: np.ndarray) -> Rows:
        """Those of the columns, or all, that it has, for one row or more. One that is not sound is a DamageError."""
        groups, found = self._by_group(names), []
        if len(self.sound(names, rows)) == len(rows):
            for group, own in groups.items():
                with self._opening(group):
                    found.append(self._files[group].read(self._held(group, own), rows))
        if len(found) < len(groups):
            raise DamageError("; ".join(self.problems()))
        columns = {name: column for each in found for name, column in each.items()}
        if isinstance(born := columns.get("generation"), np.ndarray):
            columns["generation"] = np.where(born == UNCOMMITTED, np.uint32(self.entry.generation), born)
        return Rows(columns, self.entry.roots)

    def check(self, wanted: Callable[[StoredFile], bool] = lambda _: True) -> None:
        """Reads whole files, and looks for the blocks only in one that has changed."""
        for group, file in self.entry.files.items():
            with self._opening(group):
                if wanted(file) and as_found(self.folder / file.name).checksum != file.checksum:
                    self.sound([name for name, own in GROUP_OF.items() if own == group], np.arange(self.entry.rows))
                    if file.name not in self._faults:
                        self._note(group, "what lies between its blocks, which costs no row", range(0))

    @property
    def is_damaged(self) -> bool:
        return bool(self._faults)

    def problems(self) -> list[str]:
        return [f"{fault}. {REPAIR}" for fault in self.faults()]

    def faults(self) -> Iterator[str]:
        """What is wrong with each file, as far as is known."""
        for name, spots in self._faults.items():
            if "" in spots:
                yield f"{self.folder / name} is {'damaged' if (self.folder / name).exists() else 'missing'}"
            else:
                more = f" and {len(spots) - _NAMED_BLOCKS} more" * (len(spots) > _NAMED_BLOCKS)
                yield f"{self.folder / name} is damaged in {', '.join(list(spots)[:_NAMED_BLOCKS])}{more}"

    def _held(self, group: str, names: list[str]) -> list[str]:
        return [name for name in self._files[group].names if not names or name in names]

    def _by_group(self, names: Iterable[str] | None) -> dict[str, list[str]]:
        if names is None:
            return {group: [] for group in self._files}
        groups: dict[str, list[str]] = {}
        for name in names:
            if GROUP_OF[name] in self._files:
                groups.setdefault(GROUP_OF[name], []).append(name)
        return groups

    @contextmanager
    def _opening(self, group: str) -> Iterator[None]:
        """If the whole file is lost, that is noted, and the block ends early."""
        try:
            yield
        except (FileNotFoundError, UnreadableDirectoryError) as error:
            if isinstance(error, FileNotFoundError):
                self._on_missing(self.entry.files[group])
            self._note(group, "", range(self.entry.rows))
        except OSError as error:
            raise StorageError(f"cannot read {self._files[group].path}: {error.strerror}") from error

    def _note(self, group: str, spot: str, rows: range) -> None:
        self.lost[rows.start : rows.stop] = True
        self._faults.setdefault(self.entry.files[group].name, {})[spot] = None
