"""Reads a JPEG's tables and the layout of its scan into the record that the GPU's decoder takes.

That decoder trusts the record, so whatever is malformed or unusual here is left to the CPU. It checks the scan itself.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from operator import mul

from gpu_hcp.decode.jpeg import FRAME, FRAMES, SCAN, SEGMENT
from gpu_hcp_kernels.jpeg import COMPONENTS, HUFFMAN_BYTES, MAX_SCAN_BYTES

_HUFFMAN, _QUANTISATION, _RESTARTS = 0xC4, 0xDB, 0xDD
_ALL_COEFFICIENTS = b"\x00\x3f\x00"
_AC = 0x10
"""What a Huffman table's number is increased by if it is for AC coefficients."""
_MAX_BLOCKS = 10
"""The format's limit for the blocks of a minimum coded unit."""
_CODE_SPACE = [1 << bits for bits in reversed(range(16))]
"""How many of the patterns of 16 bits start with a given code, by its length."""
_NUMBERS = struct.Struct(f"<{4 + 2 * COMPONENTS}i")


def header_for_gpu(data: bytes | memoryview) -> tuple[bytes, int] | None:
    """Return the bytes of the ``HEADER`` of a file that has a ``plain_header``, and where its scan's data starts.

    Return None unless its first scan has all coefficients of all components, with valid tables.
    """
    contents: dict[int, list[bytes]] = {marker: [] for marker in (_HUFFMAN, _QUANTISATION, _RESTARTS, SCAN, *FRAMES)}
    try:
        for marker, start, end in _segments(data):
            if marker in contents:
                contents[marker].append(bytes(data[start:end]))
        (frame,), (scan,) = contents[FRAMES[0]] + contents[FRAMES[1]], contents[SCAN]
        intervals = [0] + [struct.unpack(">H", content)[0] for content in contents[_RESTARTS]]
        _, height, width, count = FRAME.unpack_from(frame)
        numbers = _NUMBERS.pack(width, height, count, intervals[-1], *_sampling(frame[6:], scan, count))
        quantisation = _quantisation(frame[8::3], *contents[_QUANTISATION])
        header = numbers + quantisation + _huffman(scan[2:-3:2], *contents[_HUFFMAN])
    except (struct.error, ValueError, LookupError):
        return None
    return (header, end) if 0 < len(data) - end <= MAX_SCAN_BYTES else None


def _segments(data: bytes | memoryview) -> Iterator[tuple[int, int, int]]:
    """Yield each marker with the start and end of its content, up to the first scan's header."""
    marker, end = 0, 2
    while marker != SCAN:
        _, marker, length = SEGMENT.unpack_from(data, end)
        start, end = end + 4, end + 2 + length
        yield marker, start, end


@lru_cache(16)
def _sampling(components: bytes, scan: bytes, count: int) -> tuple[int, ...]:
    """Return each component's blocks across and down in a minimum coded unit, from the frame's ``components``."""
    names, factors = components[::3], [divmod(byte, 16) for byte in components[1::3]]
    if len(components) != 3 * count or len(set(names)) != count:
        raise ValueError
    if (len(scan), scan[0], scan[1:-3:2], scan[-3:]) != (4 + 2 * count, count, names, _ALL_COEFFICIENTS):
        raise ValueError
    if not all(1 <= each <= 4 and max(along) % each == 0 for along in zip(*factors, strict=True) for each in along):
        raise ValueError
    if count == 1:
        return 1, 1, 0, 0, 0, 0  # A lone component is coded block by block, whatever its sampling factors.
    if sum(across * down for across, down in factors) > _MAX_BLOCKS:
        raise ValueError
    return tuple(each for pair in factors for each in pair)


@lru_cache(16)
def _quantisation(numbers: bytes, *segments: bytes) -> bytes:
    """Return the quantisation tables with these ``numbers``, one for each component, as 16-bit values."""
    tables = {}
    for content in segments:
        while content:
            is_wide, number = divmod(content[0], 16)
            if is_wide > 1 or number > 3:
                raise ValueError
            tables[number] = struct.pack("<64H", *struct.unpack_from(">64H" if is_wide else "64B", content, 1))
            content = content[1 + (64 << is_wide) :]
    return b"".join(tables[number] for number in numbers).ljust(COMPONENTS * 128, b"\0")


@lru_cache(16)
def _huffman(selectors: bytes, *segments: bytes) -> bytes:
    """Return the DC and AC Huffman tables of luma and of chroma. Most cameras write the same ones in every file."""
    tables = {}
    for content in segments:
        while content:
            (is_ac, number), counts = divmod(content[0], 16), content[1:17]
            size = 16 + sum(counts)
            if is_ac > 1 or number > 3 or size > HUFFMAN_BYTES or len(content) <= size:
                raise ValueError
            if sum(map(mul, counts, _CODE_SPACE)) >= 1 << 16:  # No code may consist of ones alone.
                raise ValueError
            if not is_ac and max(content[17 : 1 + size], default=0) > 15:
                raise ValueError
            tables[content[0]], content = content[1 : 1 + size].ljust(HUFFMAN_BYTES, b"\0"), content[1 + size :]
    if len(set(selectors[1:])) > 1:  # The decoder has one pair of tables for both chroma components.
        raise ValueError
    return b"".join(tables[selector // 16] + tables[_AC + selector % 16] for selector in (selectors[0], selectors[-1]))
