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
from gpu_hcp.decode.ground import on_best_ground
from gpu_hcp.decode.metadata import UNKNOWN, Capture
from gpu_hcp.decode.windows import Windows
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
    long_as_windows: bool = False
    """Whether a very long picture also gives its ``windows``."""

    def windows_of(self, size: Size) -> Windows | None:
        """Return the windows to cut from a picture of this size, if any."""
        return Windows.of(size) if self.long_as_windows else None

    def resized_size(self, size: Size) -> Size:
        """Return the width and height to which a whole picture of this size is resized."""
        windows = self.windows_of(size)
        return windows.decoded_size(self.side) if windows else (self.side, self.side)

    def lock_for(self, size: Size) -> AbstractContextManager[None]:
        """Return the lock to hold while an image of this size is decoded. It does nothing unless the image is huge."""
        return self.memory_lock() if size[0] * size[1] > LARGE_PIXELS else nullcontext()


class Decoded(NamedTuple):
    """A photo as the model takes it, with what is known about the original."""

    pixels: np.ndarray  # uint8 [side, side, 3], upright.
    size: Size  # The photo's (width, height), upright.
    orientation: int  # The EXIF orientation that was undone.
    capture: Capture = UNKNOWN
    windows: np.ndarray | None = None  # uint8 [k, side, side, 3]: the parts of a very long picture, in order.


class _Layers(NamedTuple):
    """An image composited onto white, and its alpha channel if it had one."""

    on_white: Image.Image
    alpha: Image.Image | None = None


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
    image = _from_array(picture) if isinstance(picture, np.ndarray) else picture
    # Pillow turns a TIFF upright as it loads, and then removes the tag. libheif turns a HEIC likewise.
    applied_orientation = exif_orientation(image) if image.format == "TIFF" else image.info.get("original_orientation")
    is_deep = image.mode == "F" or image.mode.startswith("I")
    convert = conversion_of(image) if options.apply_icc else None
    keep_cmyk = convert is not None and image.mode == "CMYK"
    _narrow_colour_key(image)
    is_huge = image.width * image.height > LARGE_PIXELS and not is_deep and extent is None
    if not is_huge or image.format == "TIFF":  # Loading may rotate a TIFF, which changes its size.
        image.load()
    if 0 in image.size:
        raise InputError("the image has no pixels")
    stored = original or image.size
    target = options.resized_size(stored)
    if is_deep:
        small, alpha = _resized_deep(image, target, options, extent)
    else:
        layers, extent = _reduced(image, target, keep_cmyk) if is_huge else (_on_white(image, keep_cmyk), extent)
        small = _resized(layers.on_white, target, options.resample, extent)
        alpha = layers.alpha and _resized(layers.alpha, target, options.resample, extent)
    orientation = exif_orientation(image)
    decoded = finished(convert(small) if convert else small, alpha, stored, orientation, options)
    return decoded._replace(orientation=applied_orientation) if applied_orientation in UPRIGHT else decoded


def finished(
    on_white: Image.Image, alpha: Image.Image | None, stored: Size, orientation: int, options: DecodeOptions
) -> Decoded:
    """Do the last steps for a resized image in sRGB: choose its ground, turn it upright, and cut any windows."""
    image = on_best_ground(on_white if on_white.mode == "RGB" else on_white.convert("RGB"), alpha)
    if orientation in UPRIGHT:
        image = image.transpose(UPRIGHT[orientation])
    size = upright_size(stored, orientation)
    if windows := options.windows_of(size):
        whole = _resized(image, (options.side, options.side), options.resample, None)
        return Decoded(
            np.asarray(whole), size, orientation, windows=windows.cut_from(image, options.side, options.resample)
        )
    return Decoded(np.asarray(image), size, orientation)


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


def _narrow_colour_key(image: Image.Image) -> None:
    """Reduce the transparent colour of a 16-bit PNG to its high bytes, which are all that Pillow keeps of pixels."""
    if "transparency" in image.info and any(tile.args == "RGB;16B" for tile in getattr(image, "tile", ())):
        image.info["transparency"] = tuple(level >> 8 for level in image.info["transparency"])


def _on_white(image: Image.Image, keep_cmyk: bool) -> _Layers:
    """Composite any transparency onto white, in mode L or RGB. With ``keep_cmyk`` the image stays as it is."""
    if keep_cmyk:
        return _Layers(image)
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.new("RGB", image.size, BACKGROUND)
        image.paste(layer, mask=layer)
        return _Layers(image, layer.getchannel("A"))
    if image.mode == "1":
        return _Layers(image.convert("L"))
    return _Layers(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _reduced(image: Image.Image, target: Size, keep_cmyk: bool) -> tuple[_Layers, tuple[float, float]]:
    """Do the first step of ``_resized``, a reduction by integer factors, band by band. Also return its extent."""
    across, down = factors = reducing_factors(image.size, target)
    rows = down * max(1, _BAND_PIXELS // (image.width * down))
    bands = [
        [np.asarray(layer.reduce(factors)) for layer in _on_white(band, keep_cmyk) if layer]
        for band in bands_of(image, rows)
    ]
    colours, *alpha = map(np.concatenate, zip(*bands, strict=True))
    layers = _Layers(Image.fromarray(colours, "CMYK" if keep_cmyk else None), *map(Image.fromarray, alpha))
    return layers, (image.width / across, image.height / down)


def reducing_factors(size: Size, target: Size) -> Size:
    """Return the whole factors by which Pillow reduces an image's width and height before it resamples them."""
    across, down = (int(length / wanted / REDUCING_GAP) or 1 for length, wanted in zip(size, target, strict=True))
    return across, down


def _resized_deep(
    image: Image.Image, target: Size, options: DecodeOptions, extent: tuple[float, float] | None
) -> _Layers:
    """Resize a grey image of more than 8 bits, which may have a transparent level, and scale it to 8 bits."""

    def resized(plane: np.ndarray) -> np.ndarray:
        return np.asarray(_resized(Image.fromarray(plane), target, options.resample, extent))

    def in_range(small: np.ndarray, visible: np.ndarray) -> np.ndarray:
        range_of = likely_range if options.apply_icc else stated_or_stretched
        return scaled(small, range_of(visible, 1.0 if image.mode == "F" else 65535.0))

    values = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False, posinf=0, neginf=0)
    if not isinstance(key := image.info.get("transparency"), int):
        small = resized(values)
        return _Layers(Image.fromarray(eight_bit(in_range(small, small))))
    opaque = (values != key).astype(np.float32)
    small, opacity = resized(values * opaque), resized(opaque)
    small, opacity = np.divide(small, opacity, out=np.zeros_like(small), where=opacity > 0), opacity.clip(0, 1)
    on_white = 1 - opacity * (1 - in_range(small, small[opacity >= opacity.max() / 2]))
    return _Layers(Image.fromarray(eight_bit(on_white)), Image.fromarray(eight_bit(opacity)))


def _resized(image: Image.Image, target: Size, resample: int, extent: tuple[float, float] | None) -> Image.Image:
    width, height = extent or image.size
    if (width, height) == target:
        return image
    # Pillow widens the filter with the scale, so this is antialiased.
    return image.resize(target, resample, (0, 0, width, height), reducing_gap=REDUCING_GAP)
