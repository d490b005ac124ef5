"""Reads a JPEG's markers, without decoding it."""

import struct

from gpu_hcp.decode.colour import conversion
from gpu_hcp.decode.pixels import LARGE_PIXELS

START, END = b"\xff\xd8\xff", b"\xff\xd9"
_SCAN = 0xDA
_COEFFICIENTS = 64
_FRAMES = (0xC0, 0xC1)  # Baseline and extended, with Huffman codes. A card's hardware decodes no progressive scan.
_METADATA, _PROFILE, _PHOTOSHOP, _ADOBE = 0xE1, 0xE2, 0xED, 0xEE
_SKIPPED = frozenset({0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}) - {_METADATA, _PROFILE, _PHOTOSHOP, _ADOBE}
_SEGMENT, _FRAME = struct.Struct(">BBH"), struct.Struct(">BHHB")
_ORIENTATION, _SHORT = 0x0112, 3


def plain_header(data: bytes | memoryview, apply_icc: bool = True) -> tuple[int, int, int, bool] | None:
    """The stored width and height, the EXIF orientation, and whether it has any EXIF, XMP or IPTC.

    That is for a JPEG that a card may decode: sequential, 8-bit, grey or YCbCr, not huge, and with its end. What is
    unusual, such as an orientation in XMP alone, gives None too, and so is left to Pillow. If colour is
    ``apply_icc``, so is a profile that is not sRGB's.
    """
    if data[:3] != START or data[-2:] != END:
        return None
    at, width, height, exif, in_xmp, has_metadata = 2, 0, 0, b"", False, False
    channels, profile = 0, []
    try:
        while True:
            lead, marker, length = _SEGMENT.unpack_from(data, at)
            start, at = at + 4, at + 2 + length
            if lead != 0xFF or length < 2:
                return None
            if marker in _SKIPPED:
                continue
            if marker == _SCAN:
                break
            content = bytes(data[start:at])
            if marker in _FRAMES and not width:
                bits, height, width, channels = _FRAME.unpack_from(content)
                if bits != 8 or channels not in (1, 3) or content[6:15:3] == b"RGB":
                    return None
            elif marker == _PROFILE:
                if apply_icc and content.startswith(b"ICC_PROFILE\0"):
                    profile.append(content)
            elif marker in (_METADATA, _PHOTOSHOP):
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
    if not 0 < width * height <= LARGE_PIXELS or (orientation is None and in_xmp):
        return None
    # Each part has its number, and their count, after the name.
    if profile and conversion(b"".join(part[14:] for part in sorted(profile)), "RGB" if channels == 3 else "L"):
        return None
    return width, height, orientation if orientation and orientation <= 8 else 1, has_metadata


def _orientation(exif: bytes) -> int | None:
    """The tag's value in the first directory. Raises if that is cut short or oddly written."""
    order = "<>"[(b"II*\0", b"MM\0*").index(exif[:4])]
    (at,) = struct.unpack_from(order + "I", exif, 4)
    (entries,) = struct.unpack_from(order + "H", exif, at)
    for tag, kind, count, value in struct.iter_unpack(order + "HHIH2x", exif[at + 2 : at + 2 + 12 * entries]):
        if tag == _ORIENTATION:
            if (kind, count) != (_SHORT, 1):
                raise ValueError
            return value
    return None


def has_all_scans(data: bytes, components: int) -> bool:
    """Whether the scan headers announce the last bit of every coefficient of every component."""
    finished: set[tuple[int, int]] = set()
    at = 2
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 3:
        marker = data[at + 1]
        # Stuffed bytes, padding and restart markers have no length field.
        if marker in (0x00, 0xFF) or 0xD0 <= marker <= 0xD9:
            at += 1
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker == _SCAN and at + 10 <= end <= len(data):
            first, last, bits = data[end - 3 : end]
            if bits & 0x0F == 0:
                finished.update((c, k) for c in data[at + 5 : end - 3 : 2] for k in range(first, last + 1))
        at = end
    return len(finished) >= components * _COEFFICIENTS
