"""The header of a file that another library than Pillow decodes. To a reader of metadata it is a Pillow image."""

from contextlib import suppress
from typing import IO

from PIL import ImageFile
from PIL.TiffImagePlugin import XMP, ImageFileDirectory_v2, TiffImageFile

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, Size

MAX_PIXELS = 300_000_000
MAX_DECODED_BYTES = 1 << 32


def check_pixels(size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"{size[0]}x{size[1]} is over the limit of {MAX_PIXELS // 10**6} megapixels; scale the photo down"
        )


class ExternalFormat(ImageFile.ImageFile):
    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        super().__init__(stream)

    def _open(self) -> None:
        self._mode, self._size = "RGB", self.read_header()

    def read_header(self) -> Size:
        """Fills ``info``."""
        raise NotImplementedError

    def decoded(self, options: DecodeOptions) -> Decoded:
        raise NotImplementedError

    def content(self) -> bytes:
        self.stream.seek(0)
        return self.stream.read()


class Tagged(ExternalFormat, TiffImageFile):
    """With TIFF's directories, in which Pillow finds EXIF and IPTC."""

    def read_tags(self, offset: int | None = None) -> None:
        """Of the directory at ``offset``, or the first."""
        self.tag_v2 = tags_of(self.stream, offset)
        packet = self.tag_v2.get(XMP)
        if packet := packet[0] if isinstance(packet, tuple) and len(packet) == 1 else packet:
            self.info["xmp"] = packet.encode() if isinstance(packet, str) else packet


def tags_of(stream: IO[bytes], offset: int | None = None) -> ImageFileDirectory_v2:
    """Empty if they are damaged. Some cameras write another number than TIFF's 42."""
    stream.seek(0)
    start, tags = stream.read(16), ImageFileDirectory_v2()
    with suppress(Exception):  # Damaged metadata raises errors of many types, and does not spoil the picture.
        usual = {b"II": b"II*\0", b"MM": b"MM\0*"}[start[:2]] + start[4:8]
        tags = ImageFileDirectory_v2(start if b"+" in start[2:4] else usual)
        stream.seek(offset or tags.next)
        tags.load(stream)
    return tags
