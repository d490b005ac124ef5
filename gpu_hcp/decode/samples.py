"""Squares an array of samples of any type, given what they mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.bit_depth import Range, eight_bit, likely_range, scaled, stated_or_stretched
from gpu_hcp.decode.colour import conversion, deep_to_srgb
from gpu_hcp.decode.pixels import UPRIGHT, Decoded, DecodeOptions, upright_size
from gpu_hcp_kernels.resize import REDUCING_GAP

_BAND_PIXELS = 500_000
_PAPER = {"L": [1.0], "RGB": [1.0], "CMYK": [0.0], **{mode: [1, 128 / 255, 128 / 255] for mode in ("LAB", "YCbCr")}}


class Samples(NamedTuple):
    planes: Sequence[np.ndarray]
    """[height, width] for each band of ``mode``."""
    mode: str
    white: float
    """The most that the type of a sample stands for."""
    ranges: Sequence[Range] | None = None
    """Of each plane, if the format leaves no doubt."""
    inverted: bool = False
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    profile: bytes | None = None


def square_samples(samples: Samples, orientation: int, options: DecodeOptions) -> Decoded:
    values, cover = _small(samples, options)
    profile, mode = samples.profile if options.apply_icc else None, samples.mode
    ranges = samples.ranges or [_range(values[cover[..., 0] >= cover.max() / 2], samples, options)] * values.shape[2]
    shares = np.dstack([scaled(values[..., band], ends) for band, ends in enumerate(ranges)])
    shares = (1 - shares if samples.inverted else shares) * cover + np.multiply(_PAPER[mode], 1 - cover)
    convert = profile and conversion(profile, "RGB" if mode == "YCbCr" else mode)
    if profile and convert and mode == "RGB" and samples.white != 255:
        shares, convert = deep_to_srgb(shares, profile), None
    image = Image.merge(mode, [Image.fromarray(band) for band in np.moveaxis(eight_bit(shares), 2, 0)])
    image = convert(image.convert("RGB") if mode == "YCbCr" else image) if convert else image
    image = image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image
    height, width = samples.planes[0].shape
    return Decoded(np.asarray(image.convert("RGB")), upright_size((width, height), orientation), orientation)


def _range(values: np.ndarray, samples: Samples, options: DecodeOptions) -> Range:
    if samples.planes[0].dtype in (np.uint8, bool):
        return 0, samples.white
    if samples.mode == "L" and not options.apply_icc:
        wide = samples.white > 65535 >= values.max()
        return stated_or_stretched(values, 65535 if wide else samples.white)
    if samples.profile or not options.apply_icc:
        return likely_range(values, samples.white, 1 / 16)
    return likely_range(values, samples.white, None if samples.mode == "L" else 1 / 4)


def _small(samples: Samples, options: DecodeOptions) -> tuple[np.ndarray, np.ndarray]:
    """The square's values [side, side, bands], and how opaque it is [side, side, 1]."""
    if not any(np.isfinite(row).any() for row in samples.planes[0]):
        raise InputError("none of its pixels is a number")
    # An alpha that hides everything is a spare channel.
    alpha = samples.alpha if samples.alpha is not None and samples.alpha.any() else None
    weight = None if samples.premultiplied else alpha
    values = np.dstack([_squashed(plane, weight, options) for plane in samples.planes])
    if alpha is None:
        return values, np.ones_like(values[..., :1])
    most, cover = float(np.nanmax(alpha)), _squashed(alpha, None, options)[..., None]
    # Like the colours, it may have another range than its type.
    opaque = 2 ** int(most).bit_length() - 1 if 255 <= most <= samples.white / 4 else max(most, samples.white)
    divisor = cover / opaque if samples.premultiplied else cover
    return np.divide(values, divisor, out=np.zeros_like(values), where=cover > 0), scaled(cover, (0, opaque))


def _squashed(plane: np.ndarray, weight: np.ndarray | None, options: DecodeOptions) -> np.ndarray:
    """As Pillow resizes in two steps, but with only a band of rows as floats at a time."""
    (height, width), side = plane.shape, options.side
    across, down = (int(length / side / REDUCING_GAP) or 1 for length in (width, height))
    rows, parts = down * max(1, _BAND_PIXELS // (width * down)), []
    for top in range(0, height, rows):
        band = plane[top : top + rows].astype(np.float32)
        if weight is not None:
            band *= weight[top : top + rows]
        if plane.dtype.kind == "f":
            # Maps mark missing values with the ends of the type.
            band[~(np.abs(band) < 1e30)] = 0
        parts.append(np.asarray(Image.fromarray(band).reduce((across, down))))
    reduced = Image.fromarray(np.concatenate(parts))
    return np.asarray(reduced.resize((side, side), options.resample, (0, 0, width / across, height / down)))
