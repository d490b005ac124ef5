"""Reads the date and position inside a file, without decoding its pixels."""

import io
from contextlib import suppress
from typing import IO, Any

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngStream

from gpu_hcp.decode.containers import peek
from gpu_hcp.decode.decoder import open_header
from gpu_hcp.decode.metadata import UNKNOWN, Capture, capture_of
from gpu_hcp.decode.quiet import quietly, standard_error_muted
from gpu_hcp.metadata.formats import blocks


def read_capture(stream: IO[bytes]) -> Capture:
    """Return what decoding the file would find. Damage gives ``UNKNOWN``, and a failure to read raises OSError."""
    try:
        with quietly:
            return _read(stream)
    except Exception as error:  # A damaged file can raise anything. Pillow's own OSErrors have no number.
        if isinstance(error, OSError) and error.errno:
            raise
        return UNKNOWN


def _read(stream: IO[bytes]) -> Capture:
    start = peek(stream, 0, 12)
    stream.seek(0)
    # Pillow would decode a PNG to reach its last chunks, and the other two would be read whole.
    if start.startswith(b"\x89PNG"):
        return _capture_in(_png_info(stream))
    if start[8:] == b"WEBP" or start[4:8] == b"JXL " or start.startswith(b"\xff\x0a"):
        return _capture_in(dict(reversed(list(blocks(stream)))))
    image = open_header(stream)
    capture = capture_of(image)
    return capture.or_else(_preview_capture(stream)) if image.format == "RAW" and not all(capture) else capture


def _capture_in(info: dict[Any, Any]) -> Capture:
    image = Image.Image()
    image.info = info
    return capture_of(image)


def _png_info(stream: IO[bytes]) -> dict[Any, Any]:
    """Return what Pillow makes of a PNG's text and EXIF chunks."""
    chunks, offset = PngStream(stream), 8
    while len(head := peek(stream, offset, 8)) == 8 and (name := head[4:]) != b"IEND" and name.isalpha():
        size = int.from_bytes(head[:4], "big")
        if name in (b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
            chunks.call(name, offset + 8, size)
        offset += size + 12
    return chunks.im_info


def _preview_capture(stream: IO[bytes]) -> Capture:
    """Return the date and position in a RAW file's preview, where Fujifilm and Panasonic keep them."""
    import rawpy

    stream.seek(0)
    # Given a path, LibRaw reads only the parts that it needs.
    path = stream.name if isinstance(getattr(stream, "raw", stream), io.FileIO) else None
    source = path if isinstance(path, str) and path.isascii() else stream
    with suppress(rawpy.LibRawError, SyntaxError), standard_error_muted(), rawpy.imread(source) as raw:
        if isinstance(preview := raw.extract_thumb().data, bytes):
            return capture_of(JpegImageFile(io.BytesIO(preview)))
    return UNKNOWN
