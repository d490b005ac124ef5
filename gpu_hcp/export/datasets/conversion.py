"""Decides whether another tool can read a photo's file as it is, and converts it to JPEG if not."""

import io
from typing import NamedTuple

from PIL import Image, ImageFile

from gpu_hcp.decode import jpeg
from gpu_hcp.decode.decoder import decode, open_header
from gpu_hcp.decode.formats import ExternalFormat
from gpu_hcp.decode.pixels import DecodeOptions, Size, exif_orientation
from gpu_hcp.workers import WorkerContext

MAX_SIDE = 4096
"""A converted photo is scaled down to this many pixels on its longer side."""
_QUALITY = 95
_PILLOW_PIXEL_LIMIT = 178_956_970
"""With its default settings, Pillow refuses to open a larger image."""
_EXTENSIONS = {"JPEG": ".jpg", "PNG": ".png", "WEBP": ".webp", "GIF": ".gif", "BMP": ".bmp", "TIFF": ".tif"}


class Encoded(NamedTuple):
    """The content of an image file, the extension of its format, and its upright width and height."""

    content: bytes
    extension: str
    size: Size


class _KeepingAspectRatio(DecodeOptions):
    """Makes the decoder fit a picture within ``side`` pixels, instead of resizing it to a square."""

    def resized_size(self, size: Size) -> Size:
        scale = min(1, self.side / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def readable_file(worker: WorkerContext, content: bytes, size: Size, for_browser: bool) -> Encoded:
    """Return a photo's file as it is if Pillow, or a browser, can read it, and otherwise as an upright sRGB JPEG.

    ``size`` is the photo's upright width and height. A damaged file can raise errors of any type.
    """
    header = open_header(io.BytesIO(content))
    if _is_readable(header, content, for_browser):
        return Encoded(content, _EXTENSIONS[str(header.format)], size)
    options = _KeepingAspectRatio(min(MAX_SIDE, max(size)), Image.Resampling.LANCZOS, memory_lock=worker.alone)
    # A RAW file's preview may have another shape than the sensor, whose size the index holds.
    picture = Image.fromarray(decode(content, options).pixels).resize(options.resized_size(size), options.resample)
    picture.save(stream := io.BytesIO(), "JPEG", quality=_QUALITY, subsampling="4:4:4")
    return Encoded(stream.getvalue(), ".jpg", picture.size)


def _is_readable(header: ImageFile.ImageFile, content: bytes, for_browser: bool) -> bool:
    if isinstance(header, ExternalFormat) or header.format not in _EXTENSIONS:
        return False
    if header.width * header.height > _PILLOW_PIXEL_LIMIT:
        return False
    if header.format == "JPEG":
        return content.endswith(jpeg.END) or _loads(header)  # gpu-hcp reads a JPEG that lacks its end marker.
    # Browsers agree on applying the EXIF orientation only for JPEG, and the boxes are those of the upright photo.
    return not for_browser or (header.format != "TIFF" and exif_orientation(header) == 1)


def _loads(header: ImageFile.ImageFile) -> bool:
    try:
        header.draft(None, (1, 1))
        header.load()
    except OSError:
        return False
    return True
