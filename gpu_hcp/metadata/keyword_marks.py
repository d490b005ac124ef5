"""Tells quickly whether a file may hold keywords, so that most photos' metadata is never parsed."""

import struct

from gpu_hcp.metadata.blocks import XMP_MARK
from gpu_hcp.metadata.iptc import KEYWORD

_LONG_SEGMENT = 30_000
"""A segment of this many bytes may go on in the next, with a name split between the two."""
_APP1, _APP13, _START_OF_SCAN = 0xE1, 0xED, 0xDA
# The EXIF tags that hold XMP, IPTC, Photoshop's resources and Windows' keywords.
_TAGS = frozenset((700, 33723, 34377, 40094))


def names_keyword_field(packet: bytes) -> bool:
    """Tell whether an XMP packet has the name of a keyword field in it. One in UTF-16 is taken to have."""
    return b"ubject" in packet or b"TagsList" in packet or b"\0" in packet[:4]


def may_hold_keywords(data: bytes) -> bool:
    """Return False for a well-formed JPEG that has no keyword block, and True for any other file."""
    if data[:2] != b"\xff\xd8":
        return True
    start = 2
    try:
        while data[start] == 0xFF and 0xC0 <= (marker := data[start + 1]) < 0xFF:
            if marker == _START_OF_SCAN:
                return False
            end = start + 2 + (data[start + 2] << 8 | data[start + 3])
            if marker == _APP1:
                if data.startswith(b"Exif", start + 4):
                    if not _TAGS.isdisjoint(_first_tags(data, start + 10)):
                        return True
                # A name may be split between two pieces of an extended packet.
                elif data.startswith(b"xmp/ext", start + 24) or names_keyword_field(
                    data[start + 4 : end].removeprefix(XMP_MARK)
                ):
                    return True
            elif marker == _APP13:
                segment = data[start:end]
                if KEYWORD in segment or names_keyword_field(segment[4:]) or len(segment) > _LONG_SEGMENT:
                    return True
            start = end
    except (IndexError, struct.error):
        pass
    return True


def _first_tags(data: bytes, start: int) -> tuple[int, ...]:
    """Return the tags in the first directory of the TIFF structure at ``start``."""
    order = "<" if data[start] == ord("I") else ">"
    start += struct.unpack_from(order + "I", data, start + 4)[0]
    (count,) = struct.unpack_from(order + "H", data, start)
    return struct.unpack_from(f"{order}{6 * count}H", data, start + 2)[::6]
