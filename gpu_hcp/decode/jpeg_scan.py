"""Keeps damaged JPEG files from a GPU's decoder.

nvJPEG decodes into uninitialised memory, and gives one status for a whole batch. Where a file's data is incomplete, its
picture could therefore show an earlier photo's pixels. Only reading every Huffman code tells that none is missing.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from gpu_hcp.decode.jpeg import FRAME, FRAMES, METADATA, SCAN, SEGMENT

_HUFFMAN, _QUANTISATION, _RESTARTS, _COMMENT = 0xC4, 0xDB, 0xDD, 0xFE
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
_MAX_BLOCKS = 10
"""The format's limit for the blocks of a minimum coded unit."""


def prepare_for_gpu(data: memoryview) -> int:
    """Return the length of the image in a file that has a ``plain_header``, or 0 if any part of it is missing or wrong.

    The metadata of an intact file is turned into comments, in place, so that no decoder applies its orientation.
    """
    from gpu_hcp_kernels.jpeg_scan.cpu import end_of_scan

    quantisers, huffman, interval, frame, metadata = set[int](), [], 0, b"", []
    try:
        for marker, start, end in _segments(data):
            if marker == METADATA:
                metadata.append(start - 3)
            elif marker == _QUANTISATION:
                quantisers.update(_quantisation_tables(data[start:end]))
            elif marker == _HUFFMAN:
                huffman.append(bytes(data[start:end]))
            elif marker == _RESTARTS:
                (interval,) = struct.unpack(">H", data[start:end])
            elif marker in FRAMES:
                frame = bytes(data[start:end])
        blocks, units = _layout(frame, bytes(data[start:end]), frozenset(quantisers))
        codes, skips = _lookup_tables(*huffman)
    except (struct.error, ValueError, IndexError):
        return 0
    # A table that the file lacks is empty, so its first use is an invalid code.
    if not (length := end_of_scan(np.asarray(data[end:]), codes, skips, blocks, units, interval or units)):
        return 0
    for position in metadata:
        data[position] = _COMMENT
    return end + length


def _segments(data: memoryview) -> Iterator[tuple[int, int, int]]:
    """Yield each marker with the start and end of its content, up to the first scan's header."""
    marker, end = 0, 2
    while marker != SCAN:
        _, marker, length = SEGMENT.unpack_from(data, end)
        start, end = end + 4, end + 2 + length
        yield marker, start, end


def _quantisation_tables(content: memoryview) -> Iterator[int]:
    """Yield the numbers of a segment's tables. Raise ValueError if it is malformed."""
    while content:
        is_wide, number = divmod(content[0], 16)
        if is_wide > 1 or number > 3 or len(content) < (size := 1 + (64 << is_wide)):
            raise ValueError
        content = content[size:]
        yield number


@lru_cache(4)
def _lookup_tables(*segments: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel's tables for these Huffman segments. Most cameras write the same ones in every file."""
    from gpu_hcp_kernels.jpeg_scan.cpu import lookup_tables

    tables = np.zeros((8, 16 + 256), np.uint8)
    for content in segments:
        _read_huffman_tables(memoryview(content), tables)
    return lookup_tables(tables)


def _read_huffman_tables(content: memoryview, tables: np.ndarray) -> None:
    """Put a segment's tables into their rows of ``tables``. Raise ValueError if it is malformed."""
    while content:
        (is_ac, number), counts = divmod(content[0], 16), content[1:17]
        size, code_space = 16 + sum(counts), sum(count << (15 - place) for place, count in enumerate(counts))
        if is_ac > 1 or number > 3 or len(content) <= size or code_space >= 1 << 16:
            raise ValueError
        if not is_ac and max(content[17 : 1 + size], default=0) > 15:
            raise ValueError
        tables[4 * is_ac + number, :size] = content[1 : 1 + size]
        content = content[1 + size :]


@lru_cache(64)
def _layout(frame: bytes, scan: bytes, quantisers: frozenset[int]) -> tuple[np.ndarray, int]:
    """Return the Huffman tables [b, 2] of each block of a minimum coded unit, and the number of such units.

    Raise ValueError unless this one scan has all coefficients of all components, and their quantisation tables exist.
    """
    _, height, width, count = FRAME.unpack_from(frame)
    names, samplings, needed = (frame[start::3] for start in (6, 7, 8))
    if len(frame) != 6 + 3 * count or len(set(names)) != count or not quantisers.issuperset(needed):
        raise ValueError
    if (scan[0], scan[1:-3:2], scan[-3:]) != (count, names, _ALL_COEFFICIENTS):
        raise ValueError
    factors, selectors = [divmod(byte, 16) for byte in samplings], [divmod(byte, 16) for byte in scan[2:-3:2]]
    if not all(1 <= each <= 4 for pair in factors for each in pair) or max(map(max, selectors)) > 3:
        raise ValueError
    if count == 1:
        factors = [(1, 1)]  # A lone component is coded block by block, whatever its sampling factors.
    blocks = [
        (dc, 4 + ac) for (dc, ac), (across, down) in zip(selectors, factors, strict=True) for _ in range(across * down)
    ]
    if len(blocks) > _MAX_BLOCKS:
        raise ValueError
    unit_width, unit_height = (8 * max(along) for along in zip(*factors, strict=True))
    return np.array(blocks), -(-width // unit_width) * -(-height // unit_height)
