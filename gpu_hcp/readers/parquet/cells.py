"""Reads the images of a table's rows. Reading rows in order costs one pass over their row group."""

import os
import threading
from collections.abc import Iterator
from urllib.parse import urljoin

import pyarrow as pa

from gpu_hcp.core.errors import InputError, TransientError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.store import ABSENT, Stamp, Store
from gpu_hcp.core.urls import is_http, is_url
from gpu_hcp.readers.parquet import ROW_BITS, ParquetReader
from gpu_hcp.readers.parquet.columns import arrays_of, open_table, table_errors

_ROWS_AT_ONCE = 16
_LONGEST_LOCATION = 4096
_last_used = threading.local()


def image_at(table: str, version: int, offset: int, detail: int) -> pa.Buffer | str:
    """Return the bytes in a row, or the path or URL that it names. ``offset`` and ``detail`` are its item's."""
    if getattr(_last_used, "key", None) != (table, version):
        _last_used.table = _OpenTable(table, version)
        _last_used.key = table, version
    opened: _OpenTable = _last_used.table
    leaf = max(detail, ~detail)
    cell = opened.cell(leaf, offset)
    if not cell.is_valid and (paths := opened.paths_beside(leaf)) is not None:
        cell, leaf = opened.cell(paths, offset), paths
    if cell.is_valid and not opened.is_text(leaf):
        return cell.as_buffer()
    with table_errors():
        location = location_of(table, cell.as_py())
    if is_url(location) and detail < 0 and is_url(cell.as_py()):
        raise InputError("the row has only a URL. To fetch a table's URLs, give their column as --image-column")
    if not is_url(location) and Store.stamp(location) == ABSENT:
        raise TransientError(f"there is no file {location}")
    return location


def location_of(table: str, value: str | None) -> str:
    """Return the absolute path or the URL that a row names. See ``_local_file`` for relative paths."""
    if not value or not value.strip() or "\0" in value:
        raise InputError("the row has no image")
    if len(value) > _LONGEST_LOCATION or value.startswith("data:"):
        raise InputError("the row holds text that is no path or URL. If it is Base64, store the image's bytes instead")
    if is_url(table) and value.strip().lower().startswith(("/", "file:", "local:")) and not table.startswith("file:"):
        raise InputError("a table in a store cannot name a file on this machine")
    if is_url(url := value.strip()):
        return url
    if not is_url(table):
        return _local_file(os.path.dirname(table), value)
    return urljoin(table, value) if is_http(table) else f"{table.rpartition('/')[0]}/{value.removeprefix('./')}"


def _local_file(folder: str, path: str) -> str:
    """Resolve a path, which may be written as on Windows, in the table's ``folder`` or else in the one above it."""
    homes, spellings = (folder, os.path.dirname(folder)), (path, path.replace("\\", "/"))
    files = (os.path.join(home, spelling) for home in homes for spelling in spellings)
    return next(filter(os.path.lexists, files), os.path.join(folder, path))


class _OpenTable:
    """One version of a table, with a position in each column that has been read."""

    def __init__(self, location: str, version: int) -> None:
        self._location, self._version = location, version
        # A store checks each reply against the version, which its listings may give in a form of their own.
        listed = Stamp(remote_of(location).size_and_version(location)[0], version) if is_url(location) else None
        self._stream, stamp = ParquetReader().open(location, listed)
        self._check(stamp)
        # pyarrow's own file saves a copy of every page.
        self._table = open_table(self._stream if listed else pa.OSFile(os.fsencode(location)))
        schema = self._table.schema
        self._columns = list(map(schema.column, range(len(schema))))
        self._is_text = [column.logical_type.type == "STRING" for column in self._columns]
        self._cursors: dict[int, _Cursor] = {}

    def __del__(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()

    def is_text(self, leaf: int) -> bool:
        return self._is_text[leaf]

    def paths_beside(self, leaf: int) -> int | None:
        """Return the ``path`` field of the struct whose ``bytes`` field is ``leaf``, or None if there is none."""
        struct, _, field = self._columns[leaf].path.rpartition(".")
        paths = (other for other, column in enumerate(self._columns) if column.path == f"{struct}.path")
        return next(paths, None) if field == "bytes" else None

    def cell(self, leaf: int, offset: int) -> pa.Scalar:
        group, row = divmod(offset, 1 << ROW_BITS)
        cursor = self._cursors.get(leaf)
        if cursor is None or cursor.group != group or row < cursor.start:
            if not is_url(self._location):
                self._check(Store.stamp(self._location))
            cursor = self._cursors[leaf] = _Cursor(group, arrays_of(self._table, leaf, [group], _ROWS_AT_ONCE))
        try:
            return cursor.advance_to(row)
        except (OSError, MemoryError):  # Another try may succeed.
            del self._cursors[leaf]
            raise

    def _check(self, stamp: Stamp) -> None:
        if stamp.version != self._version:
            raise TransientError("the table was rewritten during the run")


class _Cursor:
    """A position in one column of one row group, which only moves forward."""

    def __init__(self, group: int, arrays: Iterator[pa.Array]) -> None:
        self.group, self.start = group, 0
        self._arrays, self._array = arrays, pa.nulls(0)
        self._why_it_ends = "the Parquet file is damaged: a row group has too few rows"

    def advance_to(self, row: int) -> pa.Scalar:
        """Return a row's value. After damage, all later rows of the group fail at once, for the same reason."""
        while row >= self.start + len(self._array):
            try:
                following = next(self._arrays, None)
            except InputError as error:
                following, self._why_it_ends = None, str(error)
            if following is None:
                raise InputError(self._why_it_ends)
            self.start, self._array = self.start + len(self._array), following
        return self._array[row - self.start]
