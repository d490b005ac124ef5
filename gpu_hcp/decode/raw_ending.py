"""Tells from a camera RAW file's own tables whether all of its image data is there.

LibRaw reads a preview without looking at the sensor data, and develops some files whose sensor data is incomplete.
"""

import io
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from PIL.ExifTags import Base

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.containers import boxes

_MOST_DIRECTORIES, _MOST_ENTRIES = 64, 1024
# TIFF's types SHORT, LONG, IFD, LONG8 and IFD8.
_INTEGERS = {3: "u2", 4: "u4", 13: "u4", 16: "u8", 18: "u8"}
_PLACES = (
    (Base.StripOffsets, Base.StripByteCounts),
    (Base.TileOffsets, Base.TileByteCounts),
    (Base.JpegIFOffset, Base.JpegIFByteCount),
)
_SENSOR_WIDTH, _SENSOR_HEIGHT, _RAW_FORMAT, _RAW_OFFSET = 2, 3, 0x2D, 0x118
_USED: set[int] = {Base.SubIFDs, Base.ImageWidth, Base.ImageLength, Base.Compression}
_USED |= {_SENSOR_WIDTH, _SENSOR_HEIGHT, _RAW_FORMAT, _RAW_OFFSET, *(tag for pair in _PLACES for tag in pair)}
_PADDING_BYTES, _PADDING_FRACTION = 4096, 0.03
"""Cameras pad their data, and mask rows of the sensor, so only more zeros than both of these are missing data."""
_READ_BYTES = 1 << 16
_SONY = 32767

_Tags = dict[int, np.ndarray]


class _Span(NamedTuple):
    """Where one image's data lies in the file."""

    start: int
    end: int
    row_bytes: int = 0
    """The length of a row, if the data is known to be uncompressed."""


def is_cut_short(stream: IO[bytes]) -> bool:
    """Return whether the file ends before its image data does, or has zeros in place of that data's end."""
    length = stream.seek(0, io.SEEK_END)
    zeros = _start_of_zeros(stream, length)
    try:
        return any(span.end > length or _is_zeroed(stream, span, zeros) for span in _spans(stream, zeros))
    except (EOFError, InputError):
        return True


def _is_zeroed(stream: IO[bytes], span: _Span, zeros: int) -> bool:
    """Return whether the zeros from the offset ``zeros`` on stand for lost data, and not for black."""
    if span.end - max(zeros, span.start) <= max(_PADDING_BYTES, _PADDING_FRACTION * (span.end - span.start)):
        return False
    if not span.row_bytes or zeros <= span.start:
        return True
    # In uncompressed data, black begins with a row, or the picture fades into it.
    before = _read(stream, start := max(span.start, zeros - span.row_bytes), zeros - start)
    return (span.start - zeros) % span.row_bytes > 1 and before.count(0) < 0.6 * len(before)


def _start_of_zeros(stream: IO[bytes], end: int) -> int:
    """Return the offset after the last byte that is not zero."""
    while end:
        start = max(0, end - _READ_BYTES)
        if kept := len(_read(stream, start, end - start).rstrip(b"\0")):
            return start + kept
        end = start
    return 0


def _spans(stream: IO[bytes], zeros: int) -> Iterator[_Span]:
    """Yield the spans of the sensor data and the previews. Raise EOFError if a table of them is missing."""
    start = _read(stream, 0, 16)
    if start.startswith(b"FUJIFILM"):
        for offset, size in struct.iter_unpack(">2I", _read(stream, 84, 24)):
            yield _Span(offset, offset + size)
    elif start[4:8] == b"ftyp":
        if (data := next((box for box in boxes(stream) if box.name == b"mdat"), None)) is None:
            raise EOFError
        yield _Span(data.start, data.end)
    elif start.startswith(b"\0MRM") and start[8:12] == b"\0PRD":
        height, width, bits = struct.unpack(">2H4xB", _read(stream, 24, 9))
        offset = 8 + int.from_bytes(start[4:8])
        yield _Span(offset, offset + height * width * bits // 8)
    elif start[:2] in (b"II", b"MM") and start[6:14] != b"HEAPCCDR":  # A CRW's only table is at its very end.
        for tags in _directories(stream, start, zeros):
            yield from _panasonic_spans(tags) if start.startswith(b"IIU") else _tiff_spans(tags)


def _tiff_spans(tags: _Tags) -> Iterator[_Span]:
    width, height, compression = (_first(tags, tag) for tag in (Base.ImageWidth, Base.ImageLength, Base.Compression))
    for offsets_tag, sizes_tag in _PLACES:
        offsets, sizes = (tags.get(tag, np.empty(0)) for tag in (offsets_tag, sizes_tag))
        if len(offsets) != len(sizes) or not sizes.any():
            continue
        start, total = int(offsets[sizes > 0].min()), int(sizes.sum())
        # Early Sony cameras may state the size that their data has when it is unpacked.
        if compression == _SONY and total >= width * height * 12 // 8:
            yield _Span(start, start + total // 4)
        else:
            has_rows = compression == 1 and height and offsets_tag == Base.StripOffsets
            yield _Span(start, int((offsets + sizes)[sizes > 0].max()), total // height if has_rows else 0)


def _panasonic_spans(tags: _Tags) -> Iterator[_Span]:
    """Yield the least that an RW2's sensor data takes. In formats 4 to 7, 16 bytes hold at most 14 pixels."""
    if start := _first(tags, _RAW_OFFSET):
        pixels = _first(tags, _SENSOR_WIDTH) * _first(tags, _SENSOR_HEIGHT)
        yield _Span(start, start + (pixels // 14 * 16 if 4 <= _first(tags, _RAW_FORMAT) <= 7 else pixels // 4))


def _directories(stream: IO[bytes], header: bytes, zeros: int) -> Iterator[_Tags]:
    """Yield the integer tags of a TIFF's directories. Raise EOFError if the first, or a SubIFD, is missing."""
    order, is_big = "<" if header[:2] == b"II" else ">", b"+" in header[2:4]
    count, entry, pointer = (
        struct.Struct(order + layout) for layout in (("Q", "HHQ8s", "Q") if is_big else ("H", "HHI4s", "I"))
    )
    waiting = [(pointer.unpack_from(header, pointer.size)[0], True)]
    for number, (offset, is_needed) in enumerate(waiting):
        if offset >= zeros and is_needed:
            raise EOFError
        # Whole files are known to end their chain of directories with a stray pointer.
        if not 0 < offset < zeros or number >= _MOST_DIRECTORIES:
            continue
        tags: _Tags = {}
        try:
            size = entry.size * min(count.unpack(_read(stream, offset, count.size))[0], _MOST_ENTRIES)
            table = _read(stream, offset + count.size, size + pointer.size)
            for tag, kind, values, field in entry.iter_unpack(table[:size]):
                if tag in _USED and kind in _INTEGERS:
                    dtype = np.dtype(order + _INTEGERS[kind])
                    if (length := values * dtype.itemsize) > len(field):
                        field = _read(stream, pointer.unpack(field)[0], length)
                    tags[tag] = np.frombuffer(field, dtype, values).astype(np.int64)
        except EOFError:
            if is_needed:
                raise
            continue
        yield tags
        waiting += [(child, True) for child in tags.get(Base.SubIFDs, np.empty(0))[:_MOST_DIRECTORIES].tolist()]
        waiting.append((pointer.unpack_from(table, size)[0], False))


def _first(tags: _Tags, tag: int) -> int:
    """Return a tag's first value, or 0 if it has none."""
    return int(tags[tag][0]) if len(tags.get(tag, ())) else 0


def _read(stream: IO[bytes], offset: int, size: int) -> bytes:
    if offset + size > stream.seek(0, io.SEEK_END):
        raise EOFError
    stream.seek(offset)
    return stream.read(size)
