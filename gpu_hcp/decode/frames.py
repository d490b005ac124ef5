"""Decodes every page or frame of a file at its own size, with its transparency."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from math import ceil, sqrt

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import COMPRESSION

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode import colour
from gpu_hcp.decode.colour import conversion_of
from gpu_hcp.decode.decoder import decode, open_header
from gpu_hcp.decode.formats import ExternalFormat, check_pixels
from gpu_hcp.decode.pixels import LARGE_PIXELS, UPRIGHT, DecodeOptions, exif_orientation

MAX_FRAME_PIXELS = 26_000_000
"""A larger frame is reduced by a whole factor, which bounds a worker's memory."""
_MAX_SQUARE_SIDE = 4096
_JPEG_IN_TIFF = (6, 7)


class Frames:
    """The pages or frames in a file's bytes. Use it inside ``quietly``.

    A huge frame is decoded inside ``alone()``, so that only one worker holds one at a time. A damaged file can raise
    errors of any type.
    """

    def __init__(self, data: bytes, alone: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self.data, self._alone = data, alone
        self.header = open_header(io.BytesIO(data))
        self.durations: list[float] = []
        """The milliseconds for which each frame that has been decoded is shown; 0 for a page."""

    def count(self) -> int:
        """Return the number of pages or frames."""
        if not isinstance(self.header, ExternalFormat):
            return getattr(self.header, "n_frames", 1)
        if self.header.format == "JXL":
            return 2 if _has_second_jxl_frame(self.data) else 1
        if self.header.format in ("RAW", "PSD"):
            return 1
        import tifffile

        with tifffile.TiffFile(io.BytesIO(self.data)) as file:
            return len(file.pages)

    def is_shown_in_full(self) -> bool:
        """Return whether the frames hold all of the picture. They lack layers, and any bits beyond 8 a channel."""
        image, data = self.header, self.data
        if isinstance(image, ExternalFormat) or image.mode == "F" or image.mode.startswith("I"):
            return False
        if image.format == "PNG":
            return data[24] <= 8
        if image.format == "AVIF":
            offset = data.find(b"pixi")
            return offset < 0 or data[offset + 9] <= 8
        return image.info.get("bit_depth", 8) <= 8

    def is_lossless(self) -> bool:
        """Return whether the format stores its pixels exactly."""
        if self.header.format == "WEBP":
            return b"VP8L" in self.data[:8192] and b"VP8 " not in self.data[:8192]
        if self.header.format == "TIFF":
            return getattr(self.header, "tag_v2", {}).get(COMPRESSION) not in _JPEG_IN_TIFF
        return self.header.format in ("PNG", "BMP", "PSD")

    def __iter__(self) -> Iterator[Image.Image]:
        """Yield each frame upright and in sRGB: mode ``RGB``, or premultiplied ``RGBa`` if it has transparency."""
        image, count = self.header, self.count()
        if isinstance(image, ExternalFormat) or image.mode == "F" or image.mode.startswith("I"):
            if count > 1:
                raise InputError("only its first page or frame can be decoded")
            yield self._decode_via_square()
            return
        colour.note(image, self.data)
        for number in range(count):
            if count > 1:
                image.seek(number)
            check_pixels(image.size)
            with self._alone() if image.width * image.height > LARGE_PIXELS else nullcontext():
                frame = _displayed_frame(image)
                self.durations.append(image.info.get("duration", 0) if count > 1 else 0)
                if number == count - 1:
                    image.close()
            yield frame

    def _decode_via_square(self) -> Image.Image:
        """Decode with the indexer's decoder, which knows more formats but gives only an opaque square."""
        side = min(max(self.header.size), _MAX_SQUARE_SIDE)
        decoded = decode(self.data, DecodeOptions(side, Image.Resampling.LANCZOS, memory_lock=self._alone))
        scale = side / max(decoded.size)
        width, height = (max(1, round(length * scale)) for length in decoded.size)
        self.durations.append(0)
        return Image.fromarray(decoded.pixels).resize((width, height), Image.Resampling.LANCZOS)


def _displayed_frame(image: Image.Image) -> Image.Image:
    """Return a copy of the current frame as a viewer shows it."""
    if (factor := _reduction(image)) > 1:
        image.draft(None, (image.width // factor, image.height // factor))
    image.load()
    to_srgb, orientation = conversion_of(image), exif_orientation(image)
    frame, alpha = image, None
    if image.has_transparency_data:
        frame = image.convert("RGBA")
        alpha = frame.getchannel("A")
    if to_srgb:
        frame = to_srgb(frame if frame.mode in ("L", "CMYK") else frame.convert("RGB"))
    frame = frame.convert("RGB")
    if alpha is not None and np.asarray(alpha).min() < 255:
        frame.putalpha(alpha)
        frame = frame.convert("RGBa")
    if (factor := _reduction(frame)) > 1:
        frame = frame.reduce(factor)
    return frame.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else frame


def _reduction(image: Image.Image) -> int:
    """Return the smallest integer factor that brings the image within ``MAX_FRAME_PIXELS``."""
    return ceil(sqrt(image.width * image.height / MAX_FRAME_PIXELS))


def _has_second_jxl_frame(data: bytes) -> bool:
    import imagecodecs

    try:
        imagecodecs.jpegxl_decode(data, index=1, numthreads=1)
    except IndexError:
        return False
    return True
