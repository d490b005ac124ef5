"""An immutable, memory-mapped file of named columns, with a checksum for each block of rows.

Its directory is stored at both ends, so that damage in one spot loses only the blocks that it touches.
"""

import json
import mmap
import os
import struct
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_64_intdigest

from gpu_hcp.index.columns import Column, Ragged, Stacked, joined

MAGIC = b"gpu-hcp columns\n"
BLOCK_ROWS, BLOCK_BYTES = 256, 1 << 17
"""A block has ``BLOCK_ROWS`` rows, halved until it fits in ``BLOCK_BYTES``."""
_FRAME = struct.Struct("<16sQQ")
_ALIGNMENT = 64


class UnreadableDirectoryError(Exception):
    """Both copies of a file's directory are damaged, so none of its rows can be read."""


@dataclass
class Layout:
    """A column's entry in the directory. Offsets are in bytes from the start of the data."""

    dtype: str
    shape: list[int]
    block_rows: int
    offset: int
    checksums: str = ""
    lengths_offset: int | None = None
    ends: list[int] = field(default_factory=list)
    """For a ragged column, which also has a ``lengths_offset``: the number of values up to the end of each block."""


class Directory(NamedTuple):
    """A file's table of contents."""

    rows: int
    columns: dict[str, Layout]
    about: dict[str, Any]
    """Describes the segment that the file belongs to."""
    start: int
    """The offset of the data in the file."""


def write_columns(stream: BinaryIO, columns: Mapping[str, Column], about: dict[str, Any]) -> str:
    """Write a whole file of columns, and return the checksum of all its bytes."""
    layouts, pieces, size, rows = {}, [], 0, len(next(iter(columns.values())))

    def place(values: np.ndarray | Stacked) -> int:
        nonlocal size
        parts = values.parts if isinstance(values, Stacked) else [values]
        pieces.extend([*map(_bytes_of, parts), bytes(-values.nbytes % _ALIGNMENT)])
        start, size = size, size + _aligned(values.nbytes)
        return start

    for name, column in columns.items():
        values = column.values if isinstance(column, Ragged) else column
        step = BLOCK_ROWS
        while step > 1 and step * values.nbytes > BLOCK_BYTES * rows:
            step //= 2
        layout = Layout(values.dtype.str, list(values.shape[1:]), step, place(values))
        if isinstance(column, Ragged):
            layout.lengths_offset = place(column.lengths)
            layout.ends = column.starts[[*range(step, rows, step), rows]].tolist()
        blocks = (column[start : start + step] for start in range(0, rows, step))
        layout.checksums = np.array(list(map(_checksum, blocks)), "<u8").tobytes().hex()
        layouts[name] = vars(layout)
    directory = json.dumps({"rows": rows, "columns": layouts, "about": about}, separators=(",", ":")).encode()
    frame, whole = _FRAME.pack(MAGIC, len(directory), xxh3_64_intdigest(directory)), xxh3_64()
    for piece in (frame, directory, bytes(-(len(frame) + len(directory)) % _ALIGNMENT), *pieces, directory, frame):
        stream.write(piece)
        whole.update(piece)
    return whole.hexdigest()


def read_directory(path: Path) -> Directory:
    """Read either copy of a file's directory. Raise OSError, or UnreadableDirectoryError if both are damaged."""
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        for offset in (0, size - _FRAME.size) if size >= _FRAME.size else ():
            magic, length, checksum = _FRAME.unpack(os.pread(stream.fileno(), _FRAME.size, offset))
            if magic == MAGIC and length <= size - _FRAME.size:
                text = os.pread(stream.fileno(), length, offset - length if offset else _FRAME.size)
                if xxh3_64_intdigest(text) == checksum:
                    fields = json.loads(text)
                    columns = {name: Layout(**layout) for name, layout in fields["columns"].items()}
                    return Directory(fields["rows"], columns, fields["about"], _aligned(_FRAME.size + length))
    raise UnreadableDirectoryError


def mapped(path: Path) -> np.ndarray:
    """Map a file into memory as uint8. The mapping and its file descriptor last as long as any view of it."""
    with open(path, "rb", buffering=0) as stream:
        return np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


class ColumnFile:
    """Checks and reads one file of columns.

    It holds no file descriptor between calls, because an index can have more files than a process may open.
    """

    def __init__(self, path: Path, checksum: str) -> None:
        self.path, self._checksum, self._lock = path, checksum, threading.Lock()
        self._intact: bool | None = None
        self._unchecked: dict[str, np.ndarray] = {}
        self._damaged: dict[str, list[int]] = {}

    @cached_property
    def _directory(self) -> Directory:
        return read_directory(self.path)

    @property
    def names(self) -> list[str]:
        return list(self._directory.columns)

    def damage(self, names: list[str], rows: np.ndarray) -> list[tuple[str, range]]:
        """Check the blocks that hold ``rows``, and return all damaged blocks that are known in those columns.

        Each is given as a description and its range of rows. No block is checked twice.
        """
        with self._lock:
            return list(self._damage(names, rows))

    def _damage(self, names: list[str], rows: np.ndarray) -> Iterator[tuple[str, range]]:
        data, count = None, self._directory.rows
        # If most blocks would be checked anyway, hash the whole file in one call, which releases the GIL.
        if self._intact is None and len(rows) == count and 2 * len(names) >= len(self._directory.columns):
            self._intact = xxh3_64_hexdigest(mapped(self.path).data) == self._checksum
        for name in () if self._intact else names:
            layout = self._directory.columns[name]
            if name not in self._unchecked:
                self._unchecked[name], self._damaged[name] = np.ones(-(-count // layout.block_rows), bool), []
            unchecked = self._unchecked[name]
            rows_by_block = np.bincount(rows // layout.block_rows, minlength=len(unchecked)) if unchecked.any() else 0
            if len(blocks := np.flatnonzero(unchecked & (rows_by_block > 0))):
                data = self._data() if data is None else data
                expected = np.frombuffer(bytes.fromhex(layout.checksums), "<u8")[blocks].tolist()
                actual = map(_checksum, self._blocks(data, layout, blocks))
                self._damaged[name] += blocks[[a != b for a, b in zip(actual, expected, strict=True)]].tolist()
                unchecked[blocks] = False
            for block in self._damaged[name]:
                yield f"block {block} of {name}", range(count)[block * layout.block_rows :][: layout.block_rows]

    def read(self, names: list[str], rows: np.ndarray) -> dict[str, Column]:
        """Return those columns for ``rows``, unchecked: call ``damage`` first.

        For consecutive rows, the arrays can be views of the file.
        """
        data, columns = self._data(), {}
        chosen = as_slice(rows)
        for name in names:
            layout = self._directory.columns[name]
            if layout.lengths_offset is None:
                columns[name] = self._values(data, layout, self._directory.rows)[chosen]
            elif isinstance(chosen, slice) and len(rows) == self._directory.rows:
                columns[name] = Ragged(self._lengths(data, layout), self._values(data, layout, layout.ends[-1]))  # type: ignore[assignment]
            else:
                # Use only the lengths in the blocks that were checked, as the others may be damaged.
                blocks, places = np.unique_inverse(rows // layout.block_rows)
                held = joined(list(self._blocks(data, layout, blocks)))
                columns[name] = held[places * layout.block_rows + rows % layout.block_rows]  # type: ignore[assignment]
        return columns  # type: ignore[return-value]

    def _data(self) -> np.ndarray:
        return mapped(self.path)[self._directory.start :]

    def _blocks(self, data: np.ndarray, layout: Layout, blocks: np.ndarray) -> Iterator[Column]:
        """Yield the rows of each of those blocks, as views of ``data``."""
        step = layout.block_rows
        if layout.lengths_offset is None:
            values = self._values(data, layout, self._directory.rows)
            return (values[block * step : (block + 1) * step] for block in blocks.tolist())
        lengths, values = self._lengths(data, layout), self._values(data, layout, layout.ends[-1])
        ends = [0, *layout.ends]
        return (Ragged(lengths[b * step : (b + 1) * step], values[ends[b] : ends[b + 1]]) for b in blocks.tolist())

    def _lengths(self, data: np.ndarray, layout: Layout) -> np.ndarray:
        return _view(data, layout.lengths_offset or 0, np.dtype("<u4"), self._directory.rows)

    def _values(self, data: np.ndarray, layout: Layout, count: int) -> np.ndarray:
        return _view(data, layout.offset, np.dtype((layout.dtype, tuple(layout.shape))), count)


def as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Return a slice if the rows are consecutive, so that indexing makes no copy. Otherwise return ``rows``."""
    adjacent = len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
    return slice(rows[0], rows[-1] + 1) if adjacent else rows


def _view(data: np.ndarray, offset: int, row: np.dtype, count: int) -> np.ndarray:
    """Return a view of ``count`` rows at ``offset``, or of as many as are left in a truncated file."""
    rest = data[offset:]
    return np.frombuffer(rest, row, min(count, len(rest) // row.itemsize))


def _checksum(block: Column) -> int:
    """Return a block's XXH3-64. For a ragged block, the hash of the lengths seeds that of the values."""
    if isinstance(block, Ragged):
        return xxh3_64_intdigest(_bytes_of(block.values), _checksum(block.lengths))
    return xxh3_64_intdigest(_bytes_of(block))


def _bytes_of(values: np.ndarray) -> Any:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
