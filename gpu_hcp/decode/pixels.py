"""Converts a decoded image of any mode, size and orientation to an upright 8-bit RGB square."""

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
# The transposition that undoes each EXIF orientation. From 5 on, it swaps width and height.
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
        """Return the lock to hold while an image of this size is decoded. It does nothing unless the image is huge."""
        return self.memory_lock() if size[0] * size[1] > LARGE_PIXELS else nullcontext()


class Decoded(NamedTuple):
    """A photo as the model takes it, with what is known about the original."""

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
    """Resize the image to a square, ignoring its aspect ratio, and make it upright, opaque and 8-bit RGB.

    If it was decoded at a reduced size, ``original`` is its full size, and ``extent`` is the fractional width and
    height that it covers within the reduced size, which is rounded up.
    """
    side, resample, apply_icc = options.side, options.resample, options.apply_icc
    image = _from_array(picture) if isinstance(picture, np.ndarray) else picture
    # Pillow turns a TIFF upright as it loads, and then removes the tag. libheif turns a HEIC likewise.
    applied_orientation = exif_orientation(image) if image.format == "TIFF" else image.info.get("original_orientation")
    is_deep, reduced = image.mode == "F" or image.mode.startswith("I"), None
    convert = conversion_of(image) if apply_icc else None
    keep_cmyk = convert is not None and image.mode == "CMYK"
    if image.width * image.height > LARGE_PIXELS and not is_deep and extent is None:
        reduced, extent = _reduced(image, side, keep_cmyk)
    else:
        image.load()
    if 0 in image.size:
        raise InputError("the image has no pixels")
    orientation = exif_orientation(image)
    size = upright_size(original or image.size, orientation)
    if is_deep:
        values = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False, posinf=0, neginf=0)
        small = np.asarray(_resized(Image.fromarray(values), side, resample, extent))
        levels = (likely_range if apply_icc else stated_or_stretched)(small, 1.0 if image.mode == "F" else 65535.0)
        image = Image.fromarray(eight_bit(scaled(small, levels)))
    else:
        image = _resized(reduced or _opaque(image, keep_cmyk), side, resample, extent)
    if convert:
        image = convert(image)
    if orientation in UPRIGHT:
        image = image.transpose(UPRIGHT[orientation])
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return Decoded(pixels, size, applied_orientation if applied_orientation in UPRIGHT else orientation)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(f"an array must be uint8 and HxW, HxWx3 or HxWx4, but this is {array.dtype} {array.shape}")
    return Image.fromarray(array)


def exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation from 1 to 8, or 1 if it is missing or invalid."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(value) if value in UPRIGHT else 1
    except Exception:  # Damaged metadata raises errors of many types, and does not spoil the picture.
        return 1


def _opaque(image: Image.Image, keep_cmyk: bool) -> Image.Image:
    """Composite any transparency onto white, and return mode L or RGB, or with ``keep_cmyk`` the image itself."""
    if keep_cmyk:
        return image
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.new("RGB", image.size, BACKGROUND)
        image.paste(layer, mask=layer)
    if image.mode == "1":
        return image.convert("L")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _reduced(image: Image.Image, side: int, keep_cmyk: bool) -> tuple[Image.Image, tuple[float, float]]:
    """Do the first step of ``_resized``, a reduction by integer factors, band by band. Also return its extent."""
    if image.format == "TIFF":
        image.load()  # Loading may rotate it, which changes its size.
    across, down = (int(length / side / REDUCING_GAP) or 1 for length in image.size)
    rows = down * max(1, _BAND_PIXELS // (image.width * down))
    parts = [np.asarray(_opaque(band, keep_cmyk).reduce((across, down))) for band in bands_of(image, rows)]
    return Image.fromarray(np.concatenate(parts), "CMYK" if keep_cmyk else None), (
        image.width / across,
        image.height / down,
    )


def _resized(image: Image.Image, side: int, resample: int, extent: tuple[float, float] | None) -> Image.Image:
    width, height = extent or image.size
    box = (0, 0, width, height)
    if box == (0, 0, side, side):
        return image
    # Pillow widens the filter with the scale, so this is antialiased.
    return image.resize((side, side), resample, box, reducing_gap=REDUCING_GAP)
