"""Decodes a file's bytes by their content.

Pillow's format classes are called directly. ``Image.open`` would apply the host program's pixel
limit, and would try formats that are no photos, one of which (EPS) runs another program.
"""

import io
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageFile
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from gpu_hcp.core.errors import InputError, PassingError
from gpu_hcp.io.images import jpeg
from gpu_hcp.io.images.metadata import UNKNOWN, Capture, capture_of
from gpu_hcp.io.images.pixels import BILINEAR, LARGE_PIXELS, Decoded, Size, square, upright_size
from gpu_hcp.io.images.quiet import quietly

MAX_PIXELS = 300_000_000
# Larger pictures are decoded one at a time, so that memory does not grow with the number of workers.
_one_large_picture = threading.Lock()
_LARGE_WAIT_SECONDS = 120
# A JPEG's last scan holds fine detail, so whether it is complete shows only at a large size.
_CHECK_SIDE = 2048
_JUNK = bytes(range(255)) * 64


class DeviceJpeg(NamedTuple):
    """A JPEG that a GPU may decode, and what its header says."""

    data: bytes
    size: Size  # Upright.
    orientation: int
    reduction: int  # The CPU would decode it 1, 2, 4 or 8 times smaller.


def _heif_image(stream: IO[bytes]) -> ImageFile.ImageFile:
    from pillow_heif import HeifImageFile

    return HeifImageFile(stream)


_FORMATS: dict[bytes, Callable[[IO[bytes]], ImageFile.ImageFile]] = {
    jpeg.START: JpegImageFile,  # An MPO starts with its primary image, a plain JPEG.
    rb"\x89PNG": PngImageFile,
    rb"RIFF....WEBP": WebPImageFile,
    rb"II[*+]\0|MM\0[*+]": TiffImageFile,
    rb"GIF8[79]a": GifImageFile,
    rb"BM.{13}\0\0\0": BmpImageFile,
    rb"....ftyp(....)*?avi[fs]": AvifImageFile,
    rb"....ftyp(hei|hev|mif1|msf1)": _heif_image,
}
_SIGNATURES = [(re.compile(signature, re.DOTALL), reader) for signature, reader in _FORMATS.items()]


def decode(data: bytes, side: int, resample: int = BILINEAR, described: bool = False) -> Decoded:
    """Raises InputError with the reason for a file that is refused; a damaged one can raise anything.

    Only if ``described`` is the ``capture`` read.
    """
    with quietly:
        if not data.startswith(jpeg.START) or data.endswith(jpeg.END):
            return _decode(data, side, resample, described)
        decoded = _decode_unended_jpeg(data, side, resample)
    return decoded._replace(capture=jpeg_capture(data)) if described else decoded


def jpeg_capture(data: bytes) -> Capture:
    """With nothing decoded."""
    with quietly:
        return capture_of(open_header(io.BytesIO(data))) if jpeg.has_metadata(data) else UNKNOWN


def for_device(data: bytes, side: int) -> DeviceJpeg | None:
    """None for what only the CPU decodes rightly: other formats, CMYK, a huge JPEG, one that may be cut."""
    if not (data.startswith(jpeg.START) and data.endswith(jpeg.END) and (header := jpeg.plain_header(data))):
        return None
    width, height, orientation = header
    if width * height > LARGE_PIXELS:
        return None
    spare = min(width, height) // side
    reduction = 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1
    return DeviceJpeg(data, upright_size((width, height), orientation), orientation, reduction)


def is_passing(error: Exception) -> bool:
    """Whether the same file might be read another time. Of all OSErrors, only the system's have a number."""
    return isinstance(error, PassingError | MemoryError) or (isinstance(error, OSError) and error.errno is not None)


def failure_reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot read the file: {error.strerror}"
    if isinstance(error, MemoryError):
        return "not enough memory to decode it"
    detail = " ".join(str(error).split()) or type(error).__name__
    if re.search("truncated|unexpected end of file", detail, re.IGNORECASE):
        return "the file is truncated"
    return f"damaged or unsupported image: {detail}"


def _decode_unended_jpeg(data: bytes, side: int, resample: int) -> Decoded:
    # An interrupted download can leave zeros, which would decode as picture. A few are put back
    # because libjpeg reads a little ahead; a sequential JPEG needs no more to do without its end marker.
    data = data.rstrip(b"\0")
    try:
        return _decode(data + bytes(16), side, resample)
    except OSError:
        header = open_header(io.BytesIO(data))
        if not header.info.get("progressive") or not jpeg.has_all_scans(data, len(header.getbands())):
            raise
        # libjpeg skips whatever follows a complete scan, but takes it as the rest of an incomplete one.
        large = min(max(header.size), _CHECK_SIDE)
        ended, padded = (_decode(data + junk + jpeg.END, large, resample)[0] for junk in (b"", _JUNK))
        if not np.array_equal(ended, padded):
            raise
        return _decode(data + jpeg.END, side, resample)


def open_header(stream: IO[bytes]) -> ImageFile.ImageFile:
    """Identifies the format and checks the pixel limit, without decoding."""
    start = stream.read(64)
    stream.seek(0)
    reader = next((reader for signature, reader in _SIGNATURES if signature.match(start)), None)
    if reader is None:
        raise InputError("not a JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or HEIC image")
    image = reader(stream)
    if image.width * image.height > MAX_PIXELS:
        raise InputError(
            f"{image.width}x{image.height} is over the limit of {MAX_PIXELS // 10**6} megapixels; scale the photo down"
        )
    return image


def _decode(data: bytes, side: int, resample: int, described: bool = False) -> Decoded:
    image = open_header(_UnforgivingStream(data) if ImageFile.LOAD_TRUNCATED_IMAGES else io.BytesIO(data))
    original = image.size
    reduced = image.draft(None, (side, side))
    with _memory_for(original[0] * original[1]):
        if isinstance(image, TiffImageFile):
            # Pillow applies its own pixel limit to a TIFF whose memory it has to allocate.
            image.im = Image.new(image.mode, (image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH])).im
        decoded = square(image, side, resample, original, reduced[1][2:]) if reduced else square(image, side, resample)
        decoded = decoded._replace(capture=capture_of(image)) if described else decoded
        image.close()
    return decoded


@contextmanager
def _memory_for(pixels: int) -> Iterator[None]:
    # With a time limit, because a decoder that hangs never gives the lock back.
    locked = pixels > LARGE_PIXELS and _one_large_picture.acquire(timeout=_LARGE_WAIT_SECONDS)
    try:
        yield
    finally:
        if locked:
            _one_large_picture.release()


class _UnforgivingStream(io.BytesIO):
    """Keeps half a file an error in a host program that has told Pillow to fill in the rest."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size and not data:
            raise OSError("image file is truncated")
        return data
