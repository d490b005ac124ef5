"""Decodes an image file, whose format is identified by its content.

Pillow's format classes are called directly. ``Image.open`` would apply the host program's pixel limit, and would try
formats that are not photos, one of which (EPS) runs another program.
"""

import io
import re
from collections.abc import Callable
from pkgutil import resolve_name
from typing import IO

from PIL import Image, ImageFile
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode import colour, jpeg
from gpu_hcp.decode.formats import ExternalFormat, check_pixels
from gpu_hcp.decode.jpeg_ending import ends_within_a_scan, has_all_scans, looks_cut_short
from gpu_hcp.decode.metadata import UNKNOWN, Capture, capture_of
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, square
from gpu_hcp.decode.quiet import quietly

_Reader = Callable[[IO[bytes]], ImageFile.ImageFile]


def _on_demand(name: str) -> _Reader:
    """Return a reader that is imported only when a file of its format is met."""
    return lambda stream: resolve_name(name)(stream)


_FORMATS: dict[bytes, _Reader] = {
    jpeg.START: JpegImageFile,  # An MPO starts with its primary image, a plain JPEG.
    rb"\x89PNG": PngImageFile,
    rb"RIFF....WEBP": WebPImageFile,
    rb"II[*+]\0|MM\0[*+]": _on_demand("gpu_hcp.decode.tiff:open_tiff"),  # Most RAW files too.
    rb"GIF8[79]a": GifImageFile,
    rb"BM.{13}\0\0\0": BmpImageFile,
    rb"....ftyp(....)*?avi[fs]": AvifImageFile,
    rb"....ftyp(hei|hev|mif1|msf1)": _on_demand("pillow_heif:HeifImageFile"),
    rb"\xff\x0a|\0\0\0\x0cJXL ": _on_demand("gpu_hcp.decode.jxl:JxlFile"),
    rb"8BPS\0[\1\2]": _on_demand("gpu_hcp.decode.psd:PsdFile"),
    rb"....ftypcrx |FUJIFILM|IIR[OS]|MMOR|IIU\0|II.{4}HEAPCCDR|\0MRM": _on_demand("gpu_hcp.decode.raw:RawFile"),
}
_SIGNATURES = [(re.compile(signature, re.DOTALL), reader) for signature, reader in _FORMATS.items()]


def decode(data: bytes, options: DecodeOptions) -> Decoded:
    """Decode a photo's file. An unsupported one raises InputError with the reason; a damaged one can raise anything."""
    with quietly:
        if not data.startswith(jpeg.START) or data.endswith(jpeg.END):
            return _decode(data, options)
        decoded = _decode_unended_jpeg(data, options._replace(read_metadata=False))
    return decoded._replace(capture=jpeg_capture(data)) if options.read_metadata else decoded


def jpeg_capture(data: bytes) -> Capture:
    """Return a JPEG's date and position, without decoding its pixels."""
    with quietly:
        return capture_of(open_header(io.BytesIO(data)))


def _decode_unended_jpeg(data: bytes, options: DecodeOptions) -> Decoded:
    """Decode a JPEG that does not end with the end marker, provided that its image data is complete."""
    # An interrupted download can leave zeros, which would decode as pixels. A few are put back
    # because libjpeg reads a little ahead; a sequential JPEG needs no more to do without its end marker.
    data = data.rstrip(b"\0")
    try:
        return _decode(data + bytes(16), options)
    except OSError:
        header = open_header(io.BytesIO(data))
        if (
            not header.info.get("progressive")
            or not has_all_scans(data, len(header.getbands()))
            or ends_within_a_scan(data)
        ):
            raise
        return _decode(data + jpeg.END, options)


def open_header(stream: IO[bytes]) -> ImageFile.ImageFile:
    """Identify the format, parse the header and check the pixel limit, without decoding."""
    start = stream.read(64)
    stream.seek(0)
    reader = next((reader for signature, reader in _SIGNATURES if signature.match(start)), None)
    if reader is None:
        raise InputError("not a JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC, JPEG XL, Photoshop or camera RAW image")
    image = reader(stream)
    check_pixels(image.size)
    return image


def _decode(data: bytes, options: DecodeOptions) -> Decoded:
    image = open_header(_StrictStream(data) if ImageFile.LOAD_TRUNCATED_IMAGES else io.BytesIO(data))
    if isinstance(image, ExternalFormat):
        decoded = image.decoded(options)
        return decoded._replace(
            capture=capture_of(image).or_else(decoded.capture) if options.read_metadata else UNKNOWN
        )
    original = image.size
    if options.apply_icc:
        colour.note(image, data)
    reduced = image.draft(None, options.resized_size(original))
    with options.lock_for(original):
        if isinstance(image, TiffImageFile):
            # Pillow applies its own pixel limit to a TIFF whose memory it has to allocate.
            image.im = Image.new(image.mode, (image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH])).im
        full, extent = (original, reduced[1][2:]) if reduced else (None, None)
        decoded = square(image, options, full, extent)
        if isinstance(image, JpegImageFile) and looks_cut_short(data, image) and ends_within_a_scan(data):
            raise OSError("image file is truncated")
        decoded = decoded._replace(capture=capture_of(image)) if options.read_metadata else decoded
        image.close()
    return decoded


class _StrictStream(io.BytesIO):
    """Raises an error for a truncated file, even if the host program has set Pillow's ``LOAD_TRUNCATED_IMAGES``."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size and not data:
            raise OSError("image file is truncated")
        return data
