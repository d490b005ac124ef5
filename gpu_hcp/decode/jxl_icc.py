"""Decompresses the ICC profile in a JPEG XL header (ISO/IEC 18181-1), which imagecodecs does not return.

Lossless images and recompressed JPEGs need it, as their samples stay in the colour space of the original. The profile
is stored as entropy-coded commands and data, from which its header, its tag table and its content are rebuilt.
"""

import io
import struct
from functools import cache

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.jxl_bits import BitReader, EntropyDecoder, require

MAX_PROFILE_BYTES = 4 << 20
"""Profiles are decoded in Python, so this bounds the time that one file can take."""
_HEADER_BYTES, _CONTEXTS = 128, 41
_TAGS = b"rTRC rXYZ cprt wtpt bkpt rXYZ gXYZ bXYZ kXYZ rTRC gTRC bTRC kTRC chad desc chrm dmnd dmdd lumi".split()
"""By their codes, from 2 on. The first two each stand for three tags: red, green and blue."""
_XYZ_TAGS = b"rXYZ gXYZ bXYZ kXYZ wtpt bkpt lumi".split()
_TYPES = (b"XYZ ", b"desc", b"text", b"mluc", b"para", b"curv", b"sf32", b"gbd ")
_INSERT, _INTERLEAVE_2, _INTERLEAVE_4, _PREDICT, _XYZ, _FIRST_TYPE = 1, 2, 3, 4, 10, 16
_PREDICTORS = ((1,), (2, -1), (3, -3, 1))
"""The weights of earlier values, the latest first, for constant, linear and quadratic extrapolation."""


class _Bytes(io.BytesIO):
    """A stream that raises OSError if it is read past its end."""

    def take(self, count: int) -> bytes:
        require(count <= MAX_PROFILE_BYTES)
        require(len(data := self.read(count)) == count)
        return data

    def varint(self) -> int:
        value = 0
        for shift in range(0, 63, 7):
            (byte,) = self.take(1)
            value |= (byte & 127) << shift
            if byte < 128:
                break
        return value


def read_icc_profile(reader: BitReader) -> bytes:
    """Return the profile that starts at the reader's position. Raises OSError if it is damaged."""
    if (length := reader.u64()) > MAX_PROFILE_BYTES:
        raise InputError(f"its colour profile is over the limit of {MAX_PROFILE_BYTES >> 20} MiB; save it as sRGB")
    decoder = EntropyDecoder(reader, _CONTEXTS)
    for position in range(length):
        decoder.read(_context(decoder.values[-2] & 255, decoder.values[-1] & 255) if position > _HEADER_BYTES else 0)
    data = _Bytes(bytes(value & 255 for value in decoder.finish()))
    size = data.varint()
    require(_HEADER_BYTES <= size <= MAX_PROFILE_BYTES)
    commands = _Bytes(data.take(data.varint()))
    profile = _profile_header(size, data)
    if commands.getvalue():
        _append_tag_table(profile, commands, data)
    while command := commands.read(1):
        _append_content(profile, command[0], commands, data)
        require(len(profile) <= size)
    require(len(profile) == size)
    return bytes(profile)


def _context(before_last: int, last: int) -> int:
    """Return the entropy coder's context, which depends on the classes of the last two bytes."""
    return 1 + _byte_class(last) + 8 * (0, 1, 2, 2, 2, 3, 3, 4)[_byte_class(before_last)]


@cache
def _byte_class(byte: int) -> int:
    if bytes([byte]).isalpha():
        return 0
    if byte in b"0123456789.,":
        return 1
    if byte < 16:
        return 2 + min(byte, 2)
    if byte > 240:
        return 6 if byte == 255 else 5
    return 7


def _profile_header(size: int, data: _Bytes) -> bytearray:
    """Return the profile's first 128 bytes, which are stored as differences from those of a typical profile."""
    header = bytearray(_HEADER_BYTES)
    header[:4], header[8], header[12:24], header[36:40] = size.to_bytes(4), 4, b"mntrRGB XYZ ", b"acsp"
    header[68:80] = bytes.fromhex("0000f6d6 00010000 0000d32d")  # The D50 illuminant.
    for position, difference in enumerate(data.take(_HEADER_BYTES)):
        if position == 8:
            header[80:84] = header[4:8]
        elif position in (41, 42):  # The platform's name is predicted from its first letters.
            platforms = {b"A": b"PPL", b"M": b"SFT", b"SG": b"I ", b"SU": b"NW"}
            header[position:44] = platforms.get(bytes(header[40:position]), header[position:44])
        header[position] = (header[position] + difference) % 256
    return header


def _append_tag_table(profile: bytearray, commands: _Bytes, data: _Bytes) -> None:
    if (count := commands.varint() - 1) < 0:
        return
    require(count < MAX_PROFILE_BYTES)
    profile += count.to_bytes(4)
    start, size = _HEADER_BYTES + 12 * count, 0
    while (command := int.from_bytes(commands.read(1))) & 63:
        code = command & 63
        require(code < 2 + len(_TAGS))
        tag = data.take(4) if code == 1 else _TAGS[code - 2]
        start = commands.varint() if command & 64 else start + size
        if command & 128:
            size = commands.varint()
        elif tag in _XYZ_TAGS:
            size = 20
        entries = [(tag, start)]
        if code == 2:
            entries += [(b"gTRC", start), (b"bTRC", start)]
        elif code == 3:
            entries += [(b"gXYZ", start + size), (b"bXYZ", start + 2 * size)]
        require(start + 2 * size < 1 << 32 and len(profile) < MAX_PROFILE_BYTES)
        profile += b"".join(struct.pack(">4sII", name, offset, size) for name, offset in entries)


def _append_content(profile: bytearray, command: int, commands: _Bytes, data: _Bytes) -> None:
    if command in (_INSERT, _INTERLEAVE_2, _INTERLEAVE_4):
        profile += _interleaved(data.take(commands.varint()), 1 << (command - _INSERT))
    elif command == _PREDICT:
        _append_predicted(profile, commands, data)
    elif command == _XYZ:
        profile += b"XYZ " + bytes(4) + data.take(12)
    else:
        require(0 <= command - _FIRST_TYPE < len(_TYPES))
        profile += _TYPES[command - _FIRST_TYPE] + bytes(4)


def _append_predicted(profile: bytearray, commands: _Bytes, data: _Bytes) -> None:
    """Append a table of big-endian integers, stored as bytewise differences from an extrapolation of earlier ones."""
    (flags,) = commands.take(1)
    width, order = (flags & 3) + 1, (flags >> 2) & 3
    stride = commands.varint() if flags & 16 else width
    require(width != 3 and order != 3 and width <= stride < len(profile) / 4)
    differences = _interleaved(data.take(commands.varint()), width)
    for start in range(0, len(differences), width):
        predicted = 0
        for steps, weight in enumerate(_PREDICTORS[order], 1):
            earlier = len(profile) - steps * stride
            predicted += weight * int.from_bytes(profile[earlier : earlier + width])
        pairs = zip((predicted % 256**width).to_bytes(width), differences[start : start + width], strict=False)
        profile.extend((byte + difference) % 256 for byte, difference in pairs)


def _interleaved(data: bytes, width: int) -> bytes:
    """Return integers of ``width`` bytes, from all their first bytes followed by all their second ones, and so on."""
    if width == 1:
        return data
    count = -(-len(data) // width)
    return b"".join(data[position::count] for position in range(count))
