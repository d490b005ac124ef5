"""Decodes a TIFF page with tifffile, and interprets its samples."""

from typing import IO, Any

import numpy as np
from PIL.ExifTags import IFD, Base

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.bit_depth import Range
from gpu_hcp.decode.formats import MAX_DECODED_BYTES, Tagged
from gpu_hcp.decode.pixels import UPRIGHT, Decoded, DecodeOptions, Size, exif_orientation
from gpu_hcp.decode.samples import Samples, square_samples

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _SEPARATED, _YCBCR, _CIE_LAB, _ICC_LAB = 0, 1, 2, 3, 5, 6, 8, 9
_MODES = {
    0: "L",
    1: "L",
    _RGB: "RGB",
    _PALETTE: "L",
    _SEPARATED: "CMYK",
    _YCBCR: "YCbCr",
    _CIE_LAB: "LAB",
    _ICC_LAB: "LAB",
}
_BANDS = {"L": 1, "CMYK": 4}
_PREMULTIPLIED, _STRAIGHT = 1, 2
_JPEG = (6, 7, 33007, 34892)


class TiffPageFile(Tagged):
    """One page of a TIFF that Pillow would not decode correctly."""

    format = "TIFF"

    def __init__(self, stream: IO[bytes], page: Any) -> None:
        self._page = page
        super().__init__(stream)

    def read_header(self) -> Size:
        page = self._page
        # If the first page is a thumbnail, either directory may hold the metadata.
        has_metadata = any(tag in page.tags for tag in (IFD.Exif, Base.XMLPacket))
        self.read_tags(page.offset if has_metadata else None)
        return page.imagewidth, page.imagelength

    def decoded(self, options: DecodeOptions) -> Decoded:
        page = self._page
        photometric = _photometric(page)
        if page.nbytes > MAX_DECODED_BYTES:
            raise InputError(f"its samples take over {MAX_DECODED_BYTES >> 30} GiB; save a copy with fewer channels")
        # tifffile would leave the missing parts black.
        ends = np.add(page.dataoffsets, page.databytecounts[: len(page.dataoffsets)], dtype=float)
        if not any(page.databytecounts) or ends.max() > page.parent.filehandle.size:
            raise InputError("the file is truncated")
        stated = page.tags.valueof(Base.Orientation)
        orientation = int(stated) if stated in UPRIGHT else exif_orientation(self)
        with options.lock_for(self.size):
            stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            planes = [plane[..., sample] for plane in stored for sample in range(stored.shape[-1])]
            return square_samples(_samples(page, photometric, planes), orientation, options)


def _photometric(page: Any) -> int:
    """Return the photometric interpretation of the samples that tifffile returns. Raises InputError if unsupported."""
    photometric = page.photometric
    if Base.PhotometricInterpretation not in page.tags and page.bitspersample != 1:
        photometric = _RGB if page.samplesperpixel >= 3 else _BLACK_IS_ZERO
    elif photometric == _YCBCR and page.compression in _JPEG and page.planarconfig == 1:
        photometric = _RGB
    if photometric not in _MODES or page.dtype is None or page.dtype.kind == "c":
        raise InputError(
            f"its samples ({getattr(photometric, 'name', photometric)}, {page.dtype}) are not read; save it as RGB"
        )
    if page.samplesperpixel < _BANDS.get(_MODES[photometric], 3):
        if photometric in (_SEPARATED, _RGB):
            raise InputError("it has too few channels for its colours; save it as RGB")
        return _BLACK_IS_ZERO
    if photometric == _SEPARATED and page.tags.valueof(Base.InkSet, 1) != 1:
        raise InputError("its inks are not CMYK; save it as RGB")
    return photometric


def _samples(page: Any, photometric: int, planes: list[np.ndarray]) -> Samples:
    """Describe the decoded planes: their colour mode, levels, alpha channel and profile."""
    mode, dtype = _MODES[photometric], planes[0].dtype
    count = _BANDS.get(mode, 3)
    # tifffile widens samples of unequal depths to their type.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * dtype.itemsize
    white = 1.0 if dtype.kind == "f" else 2.0 ** (bits - (dtype.kind == "i")) - 1
    extra_types = page.extrasamples
    if not extra_types and mode == "RGB" and len(planes) == 4:
        extra_types = [_STRAIGHT]
    extras = zip(extra_types or (), planes[count:], strict=False)
    alphas = (extra for extra in extras if extra[0] in (_PREMULTIPLIED, _STRAIGHT))
    alpha_type, alpha = next(alphas, (0, None))
    samples = Samples(
        planes[:count], mode, white, None, photometric == _WHITE_IS_ZERO, alpha, alpha_type == _PREMULTIPLIED
    )
    samples = samples._replace(profile=page.iccprofile or page.parent.pages.first.iccprofile)
    if photometric == _PALETTE:
        # Some writers fill only the low byte.
        table = (page.colormap >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        return samples._replace(planes=[row[planes[0].astype(np.uint16)] for row in table], mode="RGB", white=255)
    if photometric == _CIE_LAB and dtype.kind in "ui":
        lightness, signed = planes[0].view(f"u{dtype.itemsize}"), f"i{dtype.itemsize}"
        samples = samples._replace(planes=[lightness, *(plane.view(signed) for plane in planes[1:3])])
    return samples._replace(ranges=_ranges(page, photometric, white, 2.0**bits))


def _ranges(page: Any, photometric: int, white: float, levels: float) -> list[Range] | None:
    """Return each channel's range where TIFF defines it, or None if it has to be estimated."""
    step = levels / 256
    if photometric in (_CIE_LAB, _ICC_LAB) and page.dtype.kind == "f":
        return [(0, 100), (-128, 127), (-128, 127)]
    if photometric == _CIE_LAB:
        return [(0, levels - 1), *[(-128 * step, 127 * step)] * 2]
    if photometric == _YCBCR and (stated := page.tags.valueof(Base.ReferenceBlackWhite)):
        black, top, *chroma = np.divide(stated[::2], stated[1::2]) if len(stated) == 12 else stated
        zeros_and_tops = zip(chroma[::2], chroma[1::2], strict=True)
        return [(black, top), *((zero - (most - zero) * 128 / 127, most) for zero, most in zeros_and_tops)]
    return [(0, white)] * _BANDS.get(_MODES[photometric], 3) if photometric in (_ICC_LAB, _YCBCR, _SEPARATED) else None
