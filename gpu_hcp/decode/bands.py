"""Splits a huge image into bands of rows, so that it is never converted whole, and a PNG is not even decoded whole."""

import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

_READ_BYTES = 1 << 16


def bands_of(image: Image.Image, rows: int) -> Iterator[Image.Image]:
    """Yield bands of up to ``rows`` rows. After the last, any metadata that follows the pixels has been read too."""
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
    """Return whether to decode it band by band: its rows come in order, and Pillow would need four bytes a pixel."""
    if not image.tile or image.mode not in ("RGB", "RGBA", "LA") or image.info.get("interlace") or image.is_animated:
        return False
    return image.tile[0].args in (image.mode, f"{image.mode};16B")


def _png_bands(image: PngImageFile, rows: int) -> Iterator[Image.Image]:
    """Decode a PNG band by band. Rows are filtered against the row above, so each band gets that row prepended."""
    (*_, offset, raw_mode), (width, height) = image.tile[0], image.size
    depth = 1 if raw_mode == image.mode else 2
    row_bytes = 1 + width * len(image.mode) * depth
    assert image.fp is not None
    image.fp.seek(offset)
    image.load_prepare()
    inflater, above = zlib.decompressobj(), bytes(row_bytes)
    for top in range(0, height, rows):
        count, lines = min(rows, height - top), bytearray(above)
        while missing := (count + 1) * row_bytes - len(lines):
            compressed = inflater.unconsumed_tail or image.load_read(_READ_BYTES)
            lines += (more := inflater.decompress(compressed, missing))
            if not more and (inflater.eof or not compressed):
                raise OSError("image file is truncated")
        band = Image.frombytes(image.mode, (width, count + 1), zlib.compress(lines, 0), "zip", raw_mode)
        pixels = np.asarray(band)
        # Pillow keeps only the high byte of 16 bits. That is enough, as filters never mix high and low bytes.
        above = b"\0" + pixels[-1].repeat(depth).tobytes()
        band = Image.fromarray(pixels[1:])
        band.info = image.info
        yield band
    image.load_end()
    image.tile = []
