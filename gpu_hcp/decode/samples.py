"""Converts raw samples of any type and colour mode to an upright 8-bit RGB square."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.bit_depth import Range, eight_bit, likely_range, scaled, stated_or_stretched
from gpu_hcp.decode.colour import conversion, deep_to_srgb
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, finished, reducing_factors

_BAND_PIXELS = 500_000
_WHITE_BACKGROUND = {
    "L": [1.0],
    "RGB": [1.0],
    "CMYK": [0.0],
    **{mode: [1, 128 / 255, 128 / 255] for mode in ("LAB", "YCbCr")},
}


class Samples(NamedTuple):
    """An image's raw channels, and how to interpret them."""

    planes: Sequence[np.ndarray]
    """One array [height, width] for each channel of ``mode``, which is a Pillow mode."""
    mode: str
    white: float
    """The nominal maximum of the samples' type, such as 255, 65535 or 1.0."""
    ranges: Sequence[Range] | None = None
    """The black and white levels of each plane, if the format defines them. Otherwise they are estimated."""
    inverted: bool = False
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    profile: bytes | None = None


def square_samples(samples: Samples, orientation: int, options: DecodeOptions) -> Decoded:
    """Resize the samples, make them opaque, convert them to sRGB, and undo the EXIF ``orientation``."""
    values, opacity = _resized_samples(samples, options)
    profile, mode = samples.profile if options.apply_icc else None, samples.mode
    ranges = samples.ranges
    if not ranges:
        visible = values[opacity[..., 0] >= opacity.max() / 2]
        ranges = [_range(visible, samples, options)] * values.shape[2]
    colours = np.dstack([scaled(values[..., band], levels) for band, levels in enumerate(ranges)])
    colours = (1 - colours if samples.inverted else colours) * opacity + np.multiply(
        _WHITE_BACKGROUND[mode], 1 - opacity
    )
    convert = conversion(profile, "RGB" if mode == "YCbCr" else mode) if profile else None
    if profile and convert and mode == "RGB" and samples.white != 255:
        colours, convert = deep_to_srgb(colours, profile), None
    image = Image.merge(mode, [Image.fromarray(band) for band in np.moveaxis(eight_bit(colours), 2, 0)])
    if convert:
        image = convert(image.convert("RGB") if mode == "YCbCr" else image)
    alpha = None if samples.alpha is None else Image.fromarray(eight_bit(opacity[..., 0]))
    height, width = samples.planes[0].shape
    return finished(image, alpha, (width, height), orientation, options)


def _range(values: np.ndarray, samples: Samples, options: DecodeOptions) -> Range:
    """Estimate the black and white levels that all channels share, from the visible ``values``."""
    if samples.planes[0].dtype in (np.uint8, bool):
        return 0, samples.white
    if samples.mode == "L" and not options.apply_icc:
        wide = samples.white > 65535 >= values.max()
        return stated_or_stretched(values, 65535 if wide else samples.white)
    if samples.profile or not options.apply_icc:
        return likely_range(values, samples.white, 1 / 16)
    return likely_range(values, samples.white, None if samples.mode == "L" else 1 / 4)


def _resized_samples(samples: Samples, options: DecodeOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return the resized values [height, width, channels], not premultiplied, and their opacity [height, width, 1]."""
    if not any(np.isfinite(row).any() for row in samples.planes[0]):
        raise InputError("none of its pixels is a number")
    # An alpha channel that is zero everywhere is taken to be unused.
    alpha = samples.alpha if samples.alpha is not None and samples.alpha.any() else None
    weight = None if samples.premultiplied else alpha
    values = np.dstack([_resized_plane(plane, weight, options) for plane in samples.planes])
    if alpha is None:
        return values, np.ones_like(values[..., :1])
    max_alpha, opacity = float(np.nanmax(alpha)), _resized_plane(alpha, None, options)[..., None]
    # Like the colours, alpha may use a smaller range than its type has.
    opaque = (
        2 ** int(max_alpha).bit_length() - 1 if 255 <= max_alpha <= samples.white / 4 else max(max_alpha, samples.white)
    )
    divisor = opacity / opaque if samples.premultiplied else opacity
    return np.divide(values, divisor, out=np.zeros_like(values), where=opacity > 0), scaled(opacity, (0, opaque))


def _resized_plane(plane: np.ndarray, weight: np.ndarray | None, options: DecodeOptions) -> np.ndarray:
    """Resize ``plane * weight`` in Pillow's two steps, converting only one band of rows to floats at a time."""
    height, width = plane.shape
    target = options.resized_size((width, height))
    across, down = reducing_factors((width, height), target)
    rows, parts = down * max(1, _BAND_PIXELS // (width * down)), []
    for top in range(0, height, rows):
        band = plane[top : top + rows].astype(np.float32)
        if weight is not None:
            band *= weight[top : top + rows]
        if plane.dtype.kind == "f":
            # Geographic rasters mark missing values with the extremes of the type.
            band[~(np.abs(band) < 1e30)] = 0
        parts.append(np.asarray(Image.fromarray(band).reduce((across, down))))
    reduced = Image.fromarray(np.concatenate(parts))
    return np.asarray(reduced.resize(target, options.resample, (0, 0, width / across, height / down)))
