"""A TIFF's page as tifffile reads it, and what its samples mean."""

from typing import IO, Any

import numpy as np
from PIL.ExifTags import IFD, Base

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.bit_depth import Range
from gpu_hcp.decode.formats import MAX_DECODED_BYTES, Tagged
from gpu_hcp.decode.pixels import UPRIGHT, Decoded, DecodeOptions, Size, exif_orientation
from gpu_hcp.decode.samples import Samples, square_samples

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _INKS, _YCBCR, _CIE_LAB, _ICC_LAB = 0, 1, 2, 3, 5, 6, 8, 9
_MODES = {0: "L", 1: "L", _RGB: "RGB", _PALETTE: "L", _INKS: "CMYK", _YCBCR: "YCbCr", _CIE_LAB: "LAB", _ICC_LAB: "LAB"}
_BANDS = {"L": 1, "CMYK": 4}
_PREMULTIPLIED, _STRAIGHT = 1, 2
_JPEG = (6, 7, 33007, 34892)


class TiffPageFile(Tagged):
    format = "TIFF"

    def __init__(self, stream: IO[bytes], page: Any) -> None:
        self._page = page
        super().__init__(stream)

    def read_header(self) -> Size:
        page = self._page
        # Behind a thumbnail, either directory may hold the metadata.
        described = any(tag in page.tags for tag in (IFD.Exif, Base.XMLPacket))
        self.read_tags(page.offset if described else None)
        return page.imagewidth, page.imagelength

    def decoded(self, options: DecodeOptions) -> Decoded:
        page = self._page
        kind = _kind(page)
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
            return square_samples(_meaning(page, kind, planes), orientation, options)


def _kind(page: Any) -> int:
    """The photometric interpretation of what tifffile gives."""
    kind = page.photometric
    if Base.PhotometricInterpretation not in page.tags and page.bitspersample != 1:
        kind = _RGB if page.samplesperpixel >= 3 else _BLACK_IS_ZERO
    elif kind == _YCBCR and page.compression in _JPEG and page.planarconfig == 1:
        kind = _RGB
    if kind not in _MODES or page.dtype is None or page.dtype.kind == "c":
        raise InputError(f"its samples ({getattr(kind, 'name', kind)}, {page.dtype}) are not read; save it as RGB")
    if page.samplesperpixel < _BANDS.get(_MODES[kind], 3):
        if kind in (_INKS, _RGB):
            raise InputError("it has too few channels for its colours; save it as RGB")
        return _BLACK_IS_ZERO
    if kind == _INKS and page.tags.valueof(Base.InkSet, 1) != 1:
        raise InputError("its inks are not CMYK; save it as RGB")
    return kind


def _meaning(page: Any, kind: int, planes: list[np.ndarray]) -> Samples:
    mode, dtype = _MODES[kind], planes[0].dtype
    count = _BANDS.get(mode, 3)
    # tifffile widens samples of unequal depths to their type.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * dtype.itemsize
    white = 1.0 if dtype.kind == "f" else 2.0 ** (bits - (dtype.kind == "i")) - 1
    extras = zip(page.extrasamples or [_STRAIGHT] * (mode == "RGB" and len(planes) == 4), planes[count:], strict=False)
    use, alpha = next(((use, plane) for use, plane in extras if use in (_PREMULTIPLIED, _STRAIGHT)), (0, None))
    samples = Samples(planes[:count], mode, white, None, kind == _WHITE_IS_ZERO, alpha, use == _PREMULTIPLIED)
    samples = samples._replace(profile=page.iccprofile or page.parent.pages.first.iccprofile)
    if kind == _PALETTE:
        # Some writers fill only the low byte.
        table = (page.colormap >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        return samples._replace(planes=[row[planes[0].astype(np.uint16)] for row in table], mode="RGB", white=255)
    if kind == _CIE_LAB and dtype.kind in "ui":
        lightness, signed = planes[0].view(f"u{dtype.itemsize}"), f"i{dtype.itemsize}"
        samples = samples._replace(planes=[lightness, *(plane.view(signed) for plane in planes[1:3])])
    return samples._replace(ranges=_ranges(page, kind, white, 2.0**bits))


def _ranges(page: Any, kind: int, white: float, levels: float) -> list[Range] | None:
    step = levels / 256
    if kind in (_CIE_LAB, _ICC_LAB) and page.dtype.kind == "f":
        return [(0, 100), (-128, 127), (-128, 127)]
    if kind == _CIE_LAB:
        return [(0, levels - 1), *[(-128 * step, 127 * step)] * 2]
    if kind == _YCBCR and (stated := page.tags.valueof(Base.ReferenceBlackWhite)):
        black, top, *chroma = np.divide(stated[::2], stated[1::2]) if len(stated) == 12 else stated
        zeros_and_tops = zip(chroma[::2], chroma[1::2], strict=True)
        return [(black, top), *((zero - (most - zero) * 128 / 127, most) for zero, most in zeros_and_tops)]
    return [(0, white)] * _BANDS.get(_MODES[kind], 3) if kind in (_ICC_LAB, _YCBCR, _INKS) else None
