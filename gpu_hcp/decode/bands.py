"""A huge picture as bands of rows, so that it is never converted whole, and a PNG is never even decoded whole."""

import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

_READ_BYTES = 1 << 16


def bands_of(image: Image.Image, rows: int) -> Iterator[Image.Image]:
    """Afterwards, what the file holds behind its pixels has been read too."""
    if isinstance(image, PngImageFile) and _is_streamed(image):
        return _png_bands(image, rows)
    image.load()
    width, height = image.size
    # ``crop`` would apply the host program's pixel limit.
    return (
        image.transform((width, min(rows, height - top)), Image.Transform.AFFINE, (1, 0, 0, 0, 1, top))
        for top in range(0, height, rows)
    )


def _is_streamed(image: PngImageFile) -> bool:
    """Those that Pillow would hold in four bytes a pixel, if their rows come in order."""
    if not image.tile or image.mode not in ("RGB", "RGBA", "LA") or image.info.get("interlace") or image.is_animated:
        return False
    return image.tile[0].args in (image.mode, f"{image.mode};16B")


def _png_bands(image: PngImageFile, rows: int) -> Iterator[Image.Image]:
    """A row is coded against the one above. So each band is decoded as a picture that starts with that row."""
    (*_, offset, packing), (width, height) = image.tile[0], image.size
    depth = 1 if packing == image.mode else 2
    line = 1 + width * len(image.mode) * depth
    assert image.fp is not None
    image.fp.seek(offset)
    image.load_prepare()
    inflater, above = zlib.decompressobj(), bytes(line)
    for top in range(0, height, rows):
        count, lines = min(rows, height - top), bytearray(above)
        while lacking := (count + 1) * line - len(lines):
            packed = inflater.unconsumed_tail or image.load_read(_READ_BYTES)
            lines += (more := inflater.decompress(packed, lacking))
            if not more and (inflater.eof or not packed):
                raise OSError("image file is truncated")
        band = Image.frombytes(image.mode, (width, count + 1), zlib.compress(lines, 0), "zip", packing)
        pixels = np.asarray(band)
        # Of 16 bits Pillow keeps the high byte, which is never coded against a low one.
        above = b"\0" + pixels[-1].repeat(depth).tobytes()
        band = Image.fromarray(pixels[1:])
        band.info = image.info
        yield band
    image.load_end()
    image.tile = []
