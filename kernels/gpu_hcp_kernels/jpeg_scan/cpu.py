"""The check of a JPEG's scan on the CPU. One table look-up skips several codes, as their values are not needed."""

import numpy as np

from gpu_hcp_kernels.simd import kernel

_LOOKUP_BITS = 12
_OTHER_BITS = 16 - _LOOKUP_BITS
_COEFFICIENTS = 64
_END_OF_BLOCK = 128
"""How far an end-of-block code advances in a block. Other codes cannot get that far, so an overrun shows."""
_SIXTEEN_ZEROS = 0xF0
_UNKNOWN = 255
_PADDING = 512
"""More bytes than one block can take, so the end of the data is checked only once for each block."""
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9


@kernel
def end_of_scan(
    data: np.ndarray, codes: np.ndarray, skips: np.ndarray, blocks: np.ndarray, units: int, interval: int
) -> int:
    coded, position = np.zeros(len(data) + _PADDING, np.uint8), 0
    for first in range(0, units, interval):
        position, size = _unstuff(data, position, coded)
        marker = _END_OF_IMAGE if first + interval >= units else _FIRST_RESTART + first // interval % 8
        if position + 1 >= len(data) or data[position + 1] != marker:
            return 0
        if not _holds_units(coded, size, codes, skips, blocks, min(interval, units - first)):
            return 0
        position += 2
    return position


@kernel
def _unstuff(data: np.ndarray, start: int, coded: np.ndarray) -> tuple[int, int]:
    """Copy up to the next marker, without the zero that follows each 0xFF. Return its position and the size copied."""
    position, size, one = np.uint64(start), np.uint64(0), np.uint64(1)
    while position + one < np.uint64(len(data)):
        byte = coded[size] = data[position]
        if byte == 0xFF:
            if data[position + one]:
                break
            position += one
        position, size = position + one, size + one
    return np.int64(position), np.int64(size)  # type: ignore[return-value]


@kernel
def _holds_units(
    coded: np.ndarray, size: int, codes: np.ndarray, skips: np.ndarray, blocks: np.ndarray, units: int
) -> bool:
    """Return whether the first ``size`` bytes are exactly that many MCUs, padded to a whole byte."""
    # ``window`` holds the next ``held`` bits at its top, and ``position`` is the first byte that is not among them.
    window, held, position = np.uint64(0), np.uint64(0), np.uint64(0)
    for _ in range(units):
        for block in range(len(blocks)):
            table, ac_table, coefficient = np.uint64(blocks[block, 0]), np.uint64(blocks[block, 1]), 0
            while coefficient < _COEFFICIENTS:
                window |= _eight_bytes(coded, position) >> held
                position, held = position + ((np.uint64(63) - held) >> np.uint64(3)), held | np.uint64(56)
                skip = np.int64(skips[table << np.uint64(_LOOKUP_BITS) | window >> np.uint64(64 - _LOOKUP_BITS)])
                if coefficient + (skip >> 16) >= _COEFFICIENTS:
                    skip = np.int64(codes[table << np.uint64(16) | window >> np.uint64(48)])
                    if not skip:
                        return False
                bits, advance = skip & 255, skip >> 8 & 255
                window, held = window << np.uint64(bits), held - np.uint64(bits)
                table, coefficient = ac_table, coefficient + advance
            if _COEFFICIENTS < coefficient < _END_OF_BLOCK or np.int64(position) > size + 8:
                return False
    return (8 * np.int64(position) - np.int64(held) + 7) // 8 == size


@kernel
def _eight_bytes(coded: np.ndarray, position: np.uint64) -> np.uint64:
    """Return the big-endian number at ``position``. The compiler makes one load of this."""
    value = np.uint64(0)
    for offset in range(8):
        value |= np.uint64(coded[position + np.uint64(offset)]) << np.uint64(56 - 8 * offset)
    return value


@kernel
def lookup_tables(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two flat tables, each indexed by a Huffman table's row and then by the data's next bits.

    ``codes`` describes the one code that 16 bits start with, and is 0 if that is invalid. Its low byte is the bits of
    the code and its value, and its high byte how far it advances in the block. ``skips`` has the same for all codes
    that ``_LOOKUP_BITS`` start with, and in a third byte how far all but the last of them advance. It applies only if
    the block does not end before that last code.
    """
    codes, skips = np.zeros((len(tables), 1 << 16), np.uint16), np.empty((len(tables), 1 << _LOOKUP_BITS), np.uint32)
    lengths = np.empty(1 << _LOOKUP_BITS, np.uint8)
    for row in range(len(tables)):
        is_ac, start, symbol_place = row >= 4, 0, 16
        lengths[:] = _UNKNOWN
        for length in range(1, 17):
            for symbol in tables[row, symbol_place : symbol_place + tables[row, length - 1]]:
                end, code = start + (1 << (16 - length)), _code_entry(length, np.int64(symbol), is_ac)
                codes[row, start:end] = code
                if code and length <= _LOOKUP_BITS:
                    lengths[start >> _OTHER_BITS : end >> _OTHER_BITS] = length
                start, symbol_place = end, symbol_place + 1
        for pattern in range(1 << _LOOKUP_BITS):
            bits, advance, before_last = 0, 0, _UNKNOWN
            while bits < _LOOKUP_BITS and advance < _COEFFICIENTS and (is_ac or not bits):
                rest = (pattern << bits) % (1 << _LOOKUP_BITS)
                if bits + lengths[rest] > _LOOKUP_BITS:
                    break
                code = np.int64(codes[row, rest << _OTHER_BITS])
                bits, advance, before_last = bits + (code & 255), advance + (code >> 8), advance
            skips[row, pattern] = bits | advance << 8 | before_last << 16
    return codes.ravel(), skips.ravel()


@kernel
def _code_entry(length: int, symbol: int, is_ac: bool) -> int:
    """Return the entry of ``codes`` for a code of ``length`` bits, or 0 if 8-bit JPEG has no such symbol."""
    zeros, value_bits = symbol >> 4, symbol & 15
    if not is_ac:
        return (length + symbol) | (1 << 8) if symbol <= 11 else 0
    if not symbol:
        return length | (_END_OF_BLOCK << 8)
    return (length + value_bits) | ((zeros + 1) << 8) if 0 < value_bits <= 10 or symbol == _SIXTEEN_ZEROS else 0
