"""Base classes for formats that Pillow does not decode. They act as Pillow images for the readers of metadata."""

from contextlib import suppress
from typing import IO

from PIL import ImageFile
from PIL.TiffImagePlugin import XMP, ImageFileDirectory_v2, TiffImageFile

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, Size

MAX_PIXELS = 300_000_000
MAX_DECODED_BYTES = 1 << 32


def check_pixels(size: Size) -> None:
    """Raise InputError if an image of this size is over ``MAX_PIXELS``."""
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"{size[0]}x{size[1]} is over the limit of {MAX_PIXELS // 10**6} megapixels; scale the photo down"
        )


class ExternalFormat(ImageFile.ImageFile):
    """An image file whose header is parsed on opening, and whose pixels are decoded by ``decoded``."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        super().__init__(stream)

    def _open(self) -> None:
        self._mode, self._size = "RGB", self.read_header()

    def read_header(self) -> Size:
        """Put the metadata into ``info``, and return the stored width and height."""
        raise NotImplementedError

    def decoded(self, options: DecodeOptions) -> Decoded:
        """Decode the image to an upright RGB square."""
        raise NotImplementedError

    def content(self) -> bytes:
        """Return the bytes of the whole file."""
        self.stream.seek(0)
        return self.stream.read()


class Tagged(ExternalFormat, TiffImageFile):
    """An external format with TIFF directories, in which Pillow finds EXIF and IPTC."""

    def read_tags(self, offset: int | None = None) -> None:
        """Load the tags of the directory at ``offset``, or of the first directory."""
        self.tag_v2 = tags_of(self.stream, offset)
        packet = self.tag_v2.get(XMP)
        if isinstance(packet, tuple) and len(packet) == 1:
            packet = packet[0]
        if packet:
            self.info["xmp"] = packet.encode() if isinstance(packet, str) else packet


def tags_of(stream: IO[bytes], offset: int | None = None) -> ImageFileDirectory_v2:
    """Return a TIFF directory's tags, or none if it is damaged. Any magic number is accepted, as cameras vary it."""
    stream.seek(0)
    start, tags = stream.read(16), ImageFileDirectory_v2()
    with suppress(Exception):  # Damaged metadata raises errors of many types, and does not spoil the picture.
        standard_header = {b"II": b"II*\0", b"MM": b"MM\0*"}[start[:2]] + start[4:8]
        tags = ImageFileDirectory_v2(start if b"+" in start[2:4] else standard_header)
        stream.seek(offset or tags.next)
        tags.load(stream)
    return tags
