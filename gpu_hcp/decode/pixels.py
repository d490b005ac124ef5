"""Brings a decoded picture of any mode, size and orientation to one form: an upright 8-bit RGB square."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.bands import bands_of
from gpu_hcp.decode.bit_depth import eight_bit, likely_range, scaled, stated_or_stretched
from gpu_hcp.decode.colour import conversion_of
from gpu_hcp.decode.metadata import UNKNOWN, Capture
from gpu_hcp_kernels.resize import REDUCING_GAP

BACKGROUND = "white"
# What turns each EXIF orientation upright. From 5 on, width and height change places.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Picture = Image.Image | np.ndarray
Size = tuple[int, int]
BILINEAR = int(Image.Resampling.BILINEAR)
LARGE_PIXELS = 64_000_000
_BAND_PIXELS = 2_000_000


class DecodeOptions(NamedTuple):
    """How photos are decoded. Every photo becomes an upright RGB square."""

    side: int
    resample: int = BILINEAR
    """Pillow's number of the resizing filter."""
    apply_icc: bool = True
    """Whether colour profiles are applied."""
    read_metadata: bool = False
    """Whether the date and position are read too and, for a batch, the files' hashes."""
    memory_lock: Callable[[], AbstractContextManager[None]] = nullcontext
    """It is held while a huge picture is decoded, so that memory does not grow with the number of workers."""

    def lock_for(self, size: Size) -> AbstractContextManager[None]:
        return self.memory_lock() if size[0] * size[1] > LARGE_PIXELS else nullcontext()


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [side, side, 3], upright.
    size: Size  # The photo's (width, height), upright.
    orientation: int  # The EXIF orientation that was undone.
    capture: Capture = UNKNOWN


def upright_size(stored: Size, orientation: int) -> Size:
    return (stored[1], stored[0]) if orientation >= 5 else stored


def square(
    picture: Picture,
    options: DecodeOptions,
    original: Size | None = None,
    extent: tuple[float, float] | None = None,
) -> Decoded:
    """Squashes the picture to a square.

    Where it is decoded at reduced size, ``original`` is its full size, and ``extent`` the width and height
    that it fills of the reduced size, which is rounded up.
    """
    side, resample, apply_icc = options.side, options.resample, options.apply_icc
    image = _from_array(picture) if isinstance(picture, np.ndarray) else picture
    # Pillow turns a TIFF upright as it loads, and then removes the tag. libheif turns a HEIC likewise.
    undone = exif_orientation(image) if image.format == "TIFF" else image.info.get("original_orientation")
    deep, reduced = image.mode == "F" or image.mode.startswith("I"), None
    convert = conversion_of(image) if apply_icc else None
    inks = convert is not None and image.mode == "CMYK"
    if image.width * image.height > LARGE_PIXELS and not deep and extent is None:
        reduced, extent = _reduced(image, side, inks)
    else:
        image.load()
    if 0 in image.size:
        raise InputError("the image has no pixels")
    orientation = exif_orientation(image)
    size = upright_size(original or image.size, orientation)
    if deep:
        values = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False, posinf=0, neginf=0)
        small = np.asarray(_resized(Image.fromarray(values), side, resample, extent))
        ends = (likely_range if apply_icc else stated_or_stretched)(small, 1.0 if image.mode == "F" else 65535.0)
        image = Image.fromarray(eight_bit(scaled(small, ends)))
    else:
        image = _resized(reduced or _opaque(image, inks), side, resample, extent)
    if convert:
        image = convert(image)
    if orientation in UPRIGHT:
        image = image.transpose(UPRIGHT[orientation])
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return Decoded(pixels, size, undone if undone in UPRIGHT else orientation)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(f"an array must be uint8 and HxW, HxWx3 or HxWx4, but this is {array.dtype} {array.shape}")
    return Image.fromarray(array)


def exif_orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(value) if value in UPRIGHT else 1
    except Exception:  # Damaged metadata raises errors of many types, and does not spoil the picture.
        return 1


def _opaque(image: Image.Image, inks: bool) -> Image.Image:
    """Returns mode L or RGB, unless it is to keep its ``inks``."""
    if inks:
        return image
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.new("RGB", image.size, BACKGROUND)
        image.paste(layer, mask=layer)
    if image.mode == "1":
        return image.convert("L")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _reduced(image: Image.Image, side: int, inks: bool) -> tuple[Image.Image, tuple[float, float]]:
    """The first of ``_resized``'s two steps, a band at a time: the result, and the extent that the picture fills."""
    if image.format == "TIFF":
        image.load()  # Which may turn it.
    across, down = (int(length / side / REDUCING_GAP) or 1 for length in image.size)
    rows = down * max(1, _BAND_PIXELS // (image.width * down))
    parts = [np.asarray(_opaque(band, inks).reduce((across, down))) for band in bands_of(image, rows)]
    return Image.fromarray(np.concatenate(parts), "CMYK" if inks else None), (image.width / across, image.height / down)


def _resized(image: Image.Image, side: int, resample: int, extent: tuple[float, float] | None) -> Image.Image:
    width, height = extent or image.size
    box = (0, 0, width, height)
    if box == (0, 0, side, side):
        return image
    # Pillow widens the filter with the scale, so this is antialiased.
    return image.resize((side, side), resample, box, reducing_gap=REDUCING_GAP)
