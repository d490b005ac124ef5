"""The check of a JPEG's scan on the CPU. One table look-up skips several codes, as their values are not needed."""

import numpy as np

from gpu_hcp_kernels.simd import kernel

_LOOKUP_BITS = 11
_COEFFICIENTS = 64
_END_OF_BLOCK = 128
"""How far an end-of-block code advances in a block. Other codes cannot get that far, so an overrun shows."""
_SIXTEEN_ZEROS = 0xF0
_UNKNOWN = 255
_PADDING = 512
"""More bytes than one block can take, so the end of the data is checked only once for each block."""
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9


@kernel
def end_of_scan(data: np.ndarray, tables: np.ndarray, blocks: np.ndarray, units: int, interval: int) -> int:
    skips = np.empty((len(tables), 1 << _LOOKUP_BITS, 4), np.uint8)
    for table in np.unique(blocks):
        _fill_skips(tables[table], table >= 4, skips[table])
    coded, position = np.zeros(len(data) + _PADDING, np.uint8), 0
    for first in range(0, units, interval):
        position, size = _unstuff(data, position, coded)
        marker = _END_OF_IMAGE if first + interval >= units else _FIRST_RESTART + first // interval % 8
        if position + 1 >= len(data) or data[position + 1] != marker:
            return 0
        if not _holds_units(coded, size, tables, skips, blocks, min(interval, units - first)):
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
    coded: np.ndarray, size: int, tables: np.ndarray, skips: np.ndarray, blocks: np.ndarray, units: int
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
                ahead = window >> np.uint64(64 - _LOOKUP_BITS)
                bits, advance = np.int64(skips[table, ahead, 0]), np.int64(skips[table, ahead, 1])
                if coefficient + skips[table, ahead, 2] >= _COEFFICIENTS:
                    _, bits, advance = _next_code(tables[table], coefficient > 0, np.int64(window >> np.uint64(48)))
                    if not bits:
                        return False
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
def _fill_skips(table: np.ndarray, is_ac: bool, skips: np.ndarray) -> None:
    """For each pattern of the next bits, add up the codes that it starts with.

    A row of ``skips`` gets their bits, how far they advance in the block, and how far all but the last one do. The
    row applies only if the block does not end before that last code.
    """
    for pattern in range(len(skips)):
        bits, advance, before_last = 0, 0, _UNKNOWN
        while bits < _LOOKUP_BITS and advance < _COEFFICIENTS and (is_ac or not bits):
            length, more_bits, step = _next_code(table, is_ac, pattern << (16 - _LOOKUP_BITS + bits) & 0xFFFF)
            if not length or bits + length > _LOOKUP_BITS:
                break
            bits, advance, before_last = bits + more_bits, advance + step, advance
        skips[pattern, 0], skips[pattern, 1], skips[pattern, 2] = bits, advance, before_last


@kernel
def _next_code(table: np.ndarray, is_ac: bool, ahead: int) -> tuple[int, int, int]:
    """Decode the code that the 16 bits ``ahead`` start with.

    Return its length, that with the value's bits added, and how far it advances in the block, or zeros if invalid.
    """
    first_code, first_symbol = 0, 16
    for length in range(1, 17):
        place, count = (ahead >> (16 - length)) - first_code, np.int64(table[length - 1])
        if place < count:
            symbol: int = np.int64(table[first_symbol + place])
            zeros, value_bits = symbol >> 4, symbol & 15
            if not is_ac:
                return (length, length + symbol, 1) if symbol <= 11 else (0, 0, 0)
            if not symbol:
                return length, length, _END_OF_BLOCK
            return (
                (length, length + value_bits, zeros + 1)
                if 0 < value_bits <= 10 or symbol == _SIXTEEN_ZEROS
                else (0, 0, 0)
            )
        first_code, first_symbol = (first_code + count) << 1, first_symbol + count
    return 0, 0, 0
