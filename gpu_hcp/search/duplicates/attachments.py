"""Finds what a file carries besides its picture and the usual metadata, such as the video of a motion photo."""

from collections.abc import Iterator

from xxhash import xxh3_128_hexdigest

from gpu_hcp.decode.colour import conversion_of
from gpu_hcp.decode.frames import Frames
from gpu_hcp.search.duplicates.metadata import OTHER, Entry

TRAILER = "a video or other data after the picture"
_JPEG_SCAN, _JPEG_END = 0xDA, b"\xff\xd9"
_USUAL_SEGMENTS = (b"JFIF", b"JFXX", b"Exif", b"http://ns.adobe.com/xap/", b"ICC_PROFILE", b"MPF", b"Ducky", b"Adobe")
_USUAL_RESOURCES = b"Photoshop 3.0"
_USUAL_BOXES = (b"ftyp", b"meta", b"mdat", b"free", b"skip", b"moov")
_USUAL_CHUNKS = (
    b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP sBIT bKGD hIST pHYs tIME tEXt zTXt iTXt eXIf acTL fcTL fdAT "
    b"iDOT"
).split()
_CLIPPING_PATHS = range(2000, 2998)


def attachments(frames: Frames) -> Iterator[Entry]:
    """Yield an entry for each attachment. Its value is a hash, so only an identical attachment can replace it."""
    image, data = frames.header, frames.data
    whole = xxh3_128_hexdigest(data)
    if not frames.is_shown_in_full():
        yield Entry("layers, deep colour or other content that is not compared", whole)
        return
    if image.format == "HEIF" and frames.count() > 1:
        yield Entry("metadata of further pictures, which is not compared", whole)
    if image.info.get("depth_images") or image.info.get("aux") or (image.format == "AVIF" and b"tmap" in data[:4096]):
        yield Entry("a depth or gain map", whole)
    if conversion_of(image):
        yield Entry("a colour profile", xxh3_128_hexdigest(image.info.get("icc_profile") or b""))
    parts = [content for number, content in image.info.get("photoshop", {}).items() if number in _CLIPPING_PATHS]
    end = len(data)
    if image.format == "JPEG":
        segments = (content for marker, content in getattr(image, "applist", ()) if marker != "COM")
        parts += [segment for segment in segments if not segment.startswith((*_USUAL_SEGMENTS, _USUAL_RESOURCES))]
        end = _end_of_jpeg(data)
    elif image.format == "PNG":
        chunks, end = _png_chunks(data)
        parts += chunks
    elif image.format == "WEBP":
        end = 8 + int.from_bytes(data[4:8], "little")
    elif image.format in ("HEIF", "AVIF"):
        end = _end_of_usual_boxes(data)
    yield from (Entry(OTHER, xxh3_128_hexdigest(part)) for part in parts)
    if trailer := data[end:].strip(b"\0\xff\r\n "):
        yield Entry(TRAILER, xxh3_128_hexdigest(trailer))


def _end_of_jpeg(data: bytes) -> int:
    """Return the offset just past the JPEG's end marker.

    The segments before the first scan are skipped, because a thumbnail in them has its own end marker.
    """
    offset = 2
    while offset + 4 <= len(data) and data[offset] == 0xFF and data[offset + 1] != _JPEG_SCAN:
        offset += 1 if data[offset + 1] == 0xFF else 2 + int.from_bytes(data[offset + 2 : offset + 4])
    end = data.find(_JPEG_END, offset)
    return len(data) if end < 0 else end + len(_JPEG_END)


def _png_chunks(data: bytes) -> tuple[list[bytes], int]:
    """Return the chunks of unknown types, and where the PNG ends."""
    unknown, offset, name = [], 8, b""
    while offset + 12 <= len(data) and name != b"IEND":
        name, end = data[offset + 4 : offset + 8], offset + 12 + int.from_bytes(data[offset : offset + 4])
        if name not in _USUAL_CHUNKS:
            unknown.append(data[offset:end])
        offset = end
    return unknown, offset


def _end_of_usual_boxes(data: bytes) -> int:
    """Return the offset just past the leading standard boxes of a HEIF or AVIF file."""
    offset = 0
    while data[offset + 4 : offset + 8] in _USUAL_BOXES:
        size = int.from_bytes(data[offset : offset + 4])
        if size == 1:
            size = int.from_bytes(data[offset + 8 : offset + 16])
        offset = offset + size if size >= 8 else len(data)
    return offset
