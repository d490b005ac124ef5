"""Finds the blocks that hold metadata in each format of photo, without reading its pixels."""

import io
import re
import zlib
from collections.abc import Callable

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.images.decoder import open_header
from gpu_hcp.io.images.quiet import quietly
from gpu_hcp.io.labels.keywords_blocks import (
    MAX_BLOCK_BYTES,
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
    number,
    peek,
    take,
    within,
)

_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_CANON_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_CANON_BOXES: dict[bytes, Kind] = {b"CMT1": "exif", b"CMT2": "exif", b"CMT4": "gps"}
_PACKET_START, _PACKET_END = b"<x:xmpmeta", b"</x:xmpmeta>"


def blocks(stream: Stream) -> Blocks:
    """A block of ``damage`` holds the reason why another could not be taken out. Raises only OSError."""
    start = stream.read(16)
    return guarded(next((find for signature, find in _FORMATS if re.match(signature, start)), _nothing), stream)


def _nothing(stream: Stream) -> Blocks:
    yield from ()


def _in_psd(stream: Stream) -> Blocks:
    at = 30 + number(stream, 26)
    yield from in_resources(take(stream, at + 4, number(stream, at)))


def _in_png(stream: Stream) -> Blocks:
    at = 8
    while len(head := peek(stream, at, 8)) == 8 and (name := head[4:]) != b"IEND" and name.isalpha():
        size = int.from_bytes(head[:4], "big")
        if name in (b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
            yield from within(_in_png_chunk, take(stream, at + 4, size + 8))
        at += size + 12


def _in_png_chunk(stream: Stream) -> Blocks:
    chunk = stream.read()
    name, (key, _, text) = chunk[:4], chunk[4:-4].partition(b"\0")
    profile = key.lower().removeprefix(b"raw profile type ") if key.lower().startswith(b"raw profile type ") else None
    is_xmp = key == b"XML:com.adobe.xmp"
    if not (name == b"eXIf" or is_xmp or profile in (b"xmp", b"iptc", b"8bim", b"exif", b"app1")):
        yield from within(_scanned, text)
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
    at = 12
    while len(head := peek(stream, at, 8)) == 8 and head[0]:
        size = int.from_bytes(head[4:], "little")
        if head[:4] == b"XMP ":
            yield "xmp", take(stream, at + 8, size)
        elif head[:4] == b"EXIF":
            yield from in_exif(take(stream, at + 8, size))
        at += 8 + size + size % 2


def _in_boxes(stream: Stream) -> Blocks:
    """JPEG XL's container, and Canon's CR3."""
    at = 0
    while len(head := peek(stream, at, 8)) == 8:
        size, name, start = int.from_bytes(head[:4], "big"), head[4:], at + 8
        if size == 1:
            size, start = number(stream, start, 8), start + 8
        end = at + size if size else stream.seek(0, io.SEEK_END)
        if end < start:
            raise InputError("its metadata is damaged")
        if name == b"moov" or (name == b"uuid" and peek(stream, start, 16) == _CANON_UUID):
            # Canon's EXIF lies in boxes within these two, so they are entered and not passed over.
            at = start if name == b"moov" else start + 16
            continue
        if name in _CANON_BOXES:
            yield _CANON_BOXES[name], take(stream, start, end - start)
        compressed = name == b"brob"
        if compressed:
            name, start = peek(stream, start, 4), start + 4
        elif name == b"uuid" and peek(stream, start, 16) == _XMP_UUID:
            name, start = b"xml ", start + 16
        if name in (b"xml ", b"Exif"):
            data = take(stream, start, end - start)
            data = _without_brotli(data) if compressed else data
            if name == b"xml ":
                yield "xmp", data
            else:
                yield from in_exif(data[4 + int.from_bytes(data[:4], "big") :])
        at = end


def _without_brotli(data: bytes) -> bytes:
    import imagecodecs

    try:
        return bytes(imagecodecs.brotli_decode(data, out=MAX_BLOCK_BYTES))
    except RuntimeError as error:
        raise InputError("its compressed metadata is damaged") from error


def _in_heif(stream: Stream) -> Blocks:
    stream.seek(0)
    try:
        with quietly:
            info = open_header(stream).info
    except Exception:  # Of almost every type. The photo fails by name when it is decoded.
        return
    if packet := info.get("xmp"):
        yield "xmp", packet
    yield from in_exif(info.get("exif") or b"")


def _in_fujifilm(stream: Stream) -> Blocks:
    return within(in_jpeg, take(stream, number(stream, 84), number(stream, 88)))


def _in_minolta(stream: Stream) -> Blocks:
    at, end = 8, 8 + number(stream, 4)
    while at < end and any(name := take(stream, at, 4)):
        size = number(stream, at + 4)
        if name == b"\0TTW":
            yield from in_exif(take(stream, at + 8, size))
        at += 8 + size


def _scanned(stream: Stream) -> Blocks:
    """A packet is plain text between its marks, so that it can be found in any format."""
    # It stands before the pixels or after them.
    for at in dict.fromkeys([0, max(0, stream.seek(0, io.SEEK_END) - MAX_BLOCK_BYTES)]):
        data = peek(stream, at, MAX_BLOCK_BYTES)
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
    (rb"(?s)GIF8|II....HEAPCCDR", _scanned),
]
