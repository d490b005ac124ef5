"""Parses a JPEG's markers, without decoding it."""

import struct

from gpu_hcp.decode.colour import conversion
from gpu_hcp.decode.pixels import LARGE_PIXELS
from gpu_hcp.decode.windows import Windows

START, END = b"\xff\xd8\xff", b"\xff\xd9"
SCAN = 0xDA
FRAMES = (0xC0, 0xC1)  # Baseline and extended, with Huffman codes.
METADATA, _PROFILE, _PHOTOSHOP, _ADOBE = 0xE1, 0xE2, 0xED, 0xEE
_SKIPPED = frozenset({0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}) - {METADATA, _PROFILE, _PHOTOSHOP, _ADOBE}
SEGMENT, FRAME = struct.Struct(">BBH"), struct.Struct(">BHHB")
_ORIENTATION, _SHORT = 0x0112, 3


def plain_header(data: bytes | memoryview, apply_icc: bool = True) -> tuple[int, int, int, bool] | None:
    """Return the stored width and height, the EXIF orientation, and whether there is any EXIF, XMP or IPTC.

    Return None unless a GPU may decode the file if it is intact: it must be sequential, 8-bit, grey or YCbCr, and
    neither huge nor long. Anything unusual, such as an orientation only in XMP, is left to Pillow in the same way.
    With ``apply_icc``, so is a profile other than sRGB.
    """
    if data[:3] != START:
        return None
    offset, width, height, channels = 2, 0, 0, 0
    exif, profile = b"", []
    in_xmp = has_metadata = False
    try:
        while True:
            lead, marker, length = SEGMENT.unpack_from(data, offset)
            start, offset = offset + 4, offset + 2 + length
            if lead != 0xFF or length < 2:
                return None
            if marker in _SKIPPED:
                continue
            if marker == SCAN:
                break
            content = bytes(data[start:offset])
            if marker in FRAMES and not width:
                bits, height, width, channels = FRAME.unpack_from(content)
                if bits != 8 or channels not in (1, 3) or content[6:15:3] == b"RGB":
                    return None
            elif marker == _PROFILE:
                if apply_icc and content.startswith(b"ICC_PROFILE\0"):
                    profile.append(content)
            elif marker in (METADATA, _PHOTOSHOP):
                has_metadata = True
                if content.startswith(b"Exif\0\0"):
                    exif += content[6:]
                else:
                    in_xmp |= b"tiff:Orientation" in content
            elif marker != _ADOBE or content[11:12] == b"\0":  # Transform 0 stores RGB.
                return None
        orientation = _orientation(exif) if exif else None
    except (struct.error, ValueError):
        return None
    if not 0 < width * height <= LARGE_PIXELS or Windows.of((width, height)) or (orientation is None and in_xmp):
        return None
    # Each chunk of a profile starts with 14 bytes: the identifier, its sequence number and the number of chunks.
    if profile and conversion(b"".join(part[14:] for part in sorted(profile)), "RGB" if channels == 3 else "L"):
        return None
    return width, height, orientation if orientation and orientation <= 8 else 1, has_metadata


def _orientation(exif: bytes) -> int | None:
    """Return the orientation in EXIF's first directory, if any. Raises an error if that is truncated or malformed."""
    order = "<>"[(b"II*\0", b"MM\0*").index(exif[:4])]
    (offset,) = struct.unpack_from(order + "I", exif, 4)
    (entries,) = struct.unpack_from(order + "H", exif, offset)
    for tag, kind, count, value in struct.iter_unpack(order + "HHIH2x", exif[offset + 2 : offset + 2 + 12 * entries]):
        if tag == _ORIENTATION:
            if (kind, count) != (_SHORT, 1):
                raise ValueError
            return value
    return None
