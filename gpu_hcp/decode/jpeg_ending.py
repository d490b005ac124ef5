"""Tells whether a JPEG's image data is complete. libjpeg fills in whatever is missing before an end marker."""

import io
from collections import defaultdict

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from gpu_hcp.decode.jpeg import END, SCAN

_COEFFICIENTS = 64
_SCAN_MARKER = 0xFF | SCAN << 8
# The level that a missing block decodes to. Pillow inverts it in CMYK.
_FILL = {127, 128}
_NOISE = bytes(range(255)) * 16
# It holds every restart marker, as the data may have been cut just before any of them.
_JUNK = _NOISE + b"".join(bytes([0xFF, marker]) + _NOISE for marker in range(0xD0, 0xD8))
# A progressive JPEG's later scans hold fine detail, so whether they are complete shows only at a large size.
_CHECK_SIDE = 1024


def looks_cut_short(data: bytes, image: Image.Image) -> bool:
    """Return whether a decoded JPEG ends in grey or lacks scans, which is quick to see. A few whole files do too."""
    last = image.getpixel((-1, -1))
    if _FILL.issuperset(last if isinstance(last, tuple) else [last]):
        return True
    return bool(image.info.get("progressive")) and not has_all_scans(data, len(image.getbands()))


def ends_within_a_scan(data: bytes) -> bool:
    """Return whether the image data stops in the middle of a scan, at the end marker or at the end of the file.

    libjpeg skips whatever follows a complete scan, but takes it as the rest of an incomplete one.
    """
    end = data.find(END, _first_scan(data))
    data = data[:end] if end >= 0 else data
    try:
        return _pixels(data + END) != _pixels(data + _JUNK + END)
    except OSError:  # The junk was taken for the rest of a header.
        return True


def has_all_scans(data: bytes, components: int) -> bool:
    """Return whether a progressive JPEG's scan headers cover the last bit of every coefficient of every component."""
    finished: dict[int, int] = defaultdict(int)  # A bit for each coefficient, by component.
    for offset in _scans(data):
        end = offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])
        if offset + 10 <= end <= len(data):
            first, last, bits = data[end - 3 : end]
            for component in data[offset + 5 : end - 3 : 2] if bits & 0x0F == 0 else ():
                finished[component] |= (2 << last) - (1 << first)
    return list(finished.values()).count((1 << _COEFFICIENTS) - 1) >= components


def _scans(data: bytes) -> list[int]:
    """Return the offsets of the scans' markers, in no order. NumPy finds them many times faster than ``bytes.find``."""
    if (first := _first_scan(data)) < 0:
        return []
    offsets = []
    for start in first, first + 1:
        pairs = np.frombuffer(data, "<u2", (len(data) - start) // 2, start)
        offsets += [start + 2 * place for place in (pairs == _SCAN_MARKER).nonzero()[0].tolist()]
    return offsets


def _first_scan(data: bytes) -> int:
    """Return the offset of the first scan's marker, or -1. The segments before it may hold other JPEGs."""
    offset = 2
    while 0 <= (offset := data.find(b"\xff", offset)) < len(data) - 3:
        marker = data[offset + 1]
        if marker == SCAN:
            return offset
        # Stuffed bytes, padding and restart markers have no length field.
        has_length = marker not in (0x00, 0xFF) and not 0xD0 <= marker <= 0xD9
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4]) if has_length else 1
    return -1


def _pixels(data: bytes) -> bytes:
    image = JpegImageFile(io.BytesIO(data))
    side = _CHECK_SIDE if image.info.get("progressive") else 1
    image.draft(None, (side, side))
    return image.tobytes()
