"""Finds the metadata blocks in each image and video format, without decoding the pixels."""

import io
import re
import zlib
from collections.abc import Callable

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.containers import MAX_BLOCK_BYTES, box_metadata, boxes, peek, read_exactly, read_integer
from gpu_hcp.decode.decoder import open_header
from gpu_hcp.decode.quiet import quietly
from gpu_hcp.metadata.blocks import (
    TIFF_START,
    XMP_MARK,
    Blocks,
    Kind,
    Stream,
    guarded,
    in_exif,
    in_iptc_or_resources,
    in_jpeg,
    in_resources,
    in_tiff,
    within,
)

_CANON_BOXES: dict[bytes, Kind] = {b"CMT1": "exif", b"CMT2": "exif", b"CMT4": "gps"}
_PACKET_START, _PACKET_END = b"<x:xmpmeta", b"</x:xmpmeta>"


def blocks(stream: Stream) -> Blocks:
    """Yield the type and the bytes of each block. Damage gives a ``damage`` block, and only OSError is raised."""
    start = stream.read(16)
    return guarded(next((find for signature, find in _FORMATS if re.match(signature, start)), _nothing), stream)


def video_blocks(stream: Stream, may_search: bool = True) -> Blocks:
    """Yield a video's XMP packets, as ``blocks`` does for a photo. Only QuickTime and AVI need no search."""
    start = stream.read(16)
    if re.match(rb"(?s)....(ftyp|moov|mdat|wide|free|skip|pnot)", start):
        return guarded(_in_quicktime, stream)
    if start.startswith(b"RIFF"):
        return guarded(_in_avi, stream)
    return guarded(_scan_for_xmp if may_search else _nothing, stream)


def _in_quicktime(stream: Stream) -> Blocks:
    """Yield the XMP of an MP4 file, which has a box of its own, or of a QuickTime file, which is in the user data."""
    for box in boxes(stream):
        if box.name == b"udta":
            yield from within(_in_user_data, read_exactly(stream, box.start, box.end - box.start))
        elif box.name == b"uuid" and (metadata := box_metadata(stream, box)):
            yield "xmp", metadata[1]


def _in_user_data(stream: Stream) -> Blocks:
    for box in boxes(stream):
        if box.name == b"XMP_":
            yield "xmp", read_exactly(stream, box.start, box.end - box.start)


def _in_avi(stream: Stream) -> Blocks:
    offset = 0
    while len(head := peek(stream, offset, 8)) == 8 and head[0]:
        size = int.from_bytes(head[4:], "little")
        if head[:4] == b"_PMX":
            yield "xmp", read_exactly(stream, offset + 8, size)
        # A large file is a series of RIFF chunks, each of which is entered.
        offset += 12 if head[:4] == b"RIFF" else 8 + size + size % 2


def _nothing(stream: Stream) -> Blocks:
    yield from ()


def _in_psd(stream: Stream) -> Blocks:
    offset = 30 + read_integer(stream, 26)
    yield from in_resources(read_exactly(stream, offset + 4, read_integer(stream, offset)))


def _in_png(stream: Stream) -> Blocks:
    offset = 8
    while len(head := peek(stream, offset, 8)) == 8 and (name := head[4:]) != b"IEND" and name.isalpha():
        size = int.from_bytes(head[:4], "big")
        if name in (b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
            yield from within(_in_png_chunk, read_exactly(stream, offset + 4, size + 8))
        offset += size + 12


def _in_png_chunk(stream: Stream) -> Blocks:
    """Yield the blocks in one text or EXIF chunk, given as its type, its data and its CRC."""
    chunk = stream.read()
    name, (key, _, text) = chunk[:4], chunk[4:-4].partition(b"\0")
    profile = key.lower().removeprefix(b"raw profile type ") if key.lower().startswith(b"raw profile type ") else None
    is_xmp = key == b"XML:com.adobe.xmp"
    if not (name == b"eXIf" or is_xmp or profile in (b"xmp", b"iptc", b"8bim", b"exif", b"app1")):
        yield from within(_scan_for_xmp, text)
        return
    if zlib.crc32(chunk[:-4]) != int.from_bytes(chunk[-4:], "big"):
        raise InputError(f"its {name.decode()} chunk is damaged")
    if name == b"eXIf":
        yield from in_exif(chunk[4:-4])
        return
    if name == b"zTXt":
        text = _inflated(text[1:])
    elif name == b"iTXt":
        _language, _translation, content = text[2:].split(b"\0", 2)
        text = _inflated(content) if text[0] else content
    if not is_xmp:
        # ImageMagick's form: a line with the name, one with the length, and then hexadecimal digits.
        _name, _length, digits = text.lstrip(b"\n").split(b"\n", 2)
        text = bytes.fromhex(digits.decode())
    if is_xmp or profile == b"xmp" or text.startswith(XMP_MARK):
        yield "xmp", text.removeprefix(XMP_MARK)
    else:
        yield from in_exif(text) if profile in (b"exif", b"app1") else in_iptc_or_resources(text)


def _inflated(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    content = inflater.decompress(data, MAX_BLOCK_BYTES)
    if not inflater.eof:
        raise InputError(f"its compressed metadata is cut short, or over the limit of {MAX_BLOCK_BYTES >> 20} MiB")
    return content


def _in_webp(stream: Stream) -> Blocks:
    offset = 12
    while len(head := peek(stream, offset, 8)) == 8 and head[0]:
        size = int.from_bytes(head[4:], "little")
        if head[:4] == b"XMP ":
            yield "xmp", read_exactly(stream, offset + 8, size)
        elif head[:4] == b"EXIF":
            yield from in_exif(read_exactly(stream, offset + 8, size))
        offset += 8 + size + size % 2


def _in_boxes(stream: Stream) -> Blocks:
    """Yield the blocks of a JPEG XL container or a Canon CR3 file."""
    for box in boxes(stream):
        if box.name in _CANON_BOXES:
            yield _CANON_BOXES[box.name], read_exactly(stream, box.start, box.end - box.start)
        elif metadata := box_metadata(stream, box):
            kind, data = metadata
            if kind == "xmp":
                yield "xmp", data
            else:
                yield from in_exif(data)


def _in_heif(stream: Stream) -> Blocks:
    stream.seek(0)
    try:
        with quietly:
            info = open_header(stream).info
    except Exception:  # Damage raises errors of many types. It is reported when the photo is decoded.
        return
    if packet := info.get("xmp"):
        yield "xmp", packet
    yield from in_exif(info.get("exif") or b"")


def _in_fujifilm(stream: Stream) -> Blocks:
    return within(in_jpeg, read_exactly(stream, read_integer(stream, 84), read_integer(stream, 88)))


def _in_minolta(stream: Stream) -> Blocks:
    offset, end = 8, 8 + read_integer(stream, 4)
    while offset < end and any(name := read_exactly(stream, offset, 4)):
        size = read_integer(stream, offset + 4)
        if name == b"\0TTW":
            yield from in_exif(read_exactly(stream, offset + 8, size))
        offset += 8 + size


def _scan_for_xmp(stream: Stream) -> Blocks:
    """Find an XMP packet by its opening and closing tags, which works in any format."""
    # It is before the pixels or after them, so only the two ends of a large file are searched.
    for offset in dict.fromkeys([0, max(0, stream.seek(0, io.SEEK_END) - MAX_BLOCK_BYTES)]):
        data = peek(stream, offset, MAX_BLOCK_BYTES)
        if 0 <= (start := data.find(_PACKET_START)) < (end := data.find(_PACKET_END)):
            yield "xmp", data[start : end + len(_PACKET_END)]


_FORMATS: list[tuple[bytes | re.Pattern[bytes], Callable[[Stream], Blocks]]] = [
    (rb"\xff\xd8", in_jpeg),
    (rb"\x89PNG", _in_png),
    (TIFF_START, in_tiff),
    (rb"(?s)RIFF....WEBP", _in_webp),
    (rb"(?s)....(JXL |ftypcrx )", _in_boxes),
    (rb"(?s)....ftyp", _in_heif),
    (rb"8BPS", _in_psd),
    (rb"FUJIFILM", _in_fujifilm),
    (rb"\0MRM", _in_minolta),
    (rb"(?s)GIF8|II....HEAPCCDR", _scan_for_xmp),
]
