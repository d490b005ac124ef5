"""Converts a picture from its ICC profile to sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from gpu_hcp.io.images import cicp

Conversion = Callable[[Image.Image], Image.Image]
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_SPACES = {**dict.fromkeys(("1", "L", "LA", "La", "I", "F"), "L"), "CMYK": "CMYK", "LAB": "LAB"}
# The many profiles of sRGB differ from each other by up to this many levels.
_SAME = 3


def conversion_of(image: Image.Image) -> Conversion | None:
    profile = image.info.get("icc_profile")
    if nclx := image.info.get("nclx_profile"):
        profile = profile or cicp.profile(nclx["color_primaries"], nclx["transfer_characteristics"])
    if not profile or not isinstance(profile, bytes):
        return None
    return conversion(profile, _SPACES.get(image.mode.partition(";")[0], "RGB"))


@lru_cache(maxsize=32)
def conversion(profile: bytes, mode: str) -> Conversion | None:
    """None if the profile is sRGB's. As in a browser, also if it is damaged or not for pictures of ``mode``."""
    if _MODES.get(profile[16:20]) != mode:
        return None
    from PIL import ImageCms

    # An optimised transform of grey is coarse in the shadows, and a table of 256 levels needs no optimising.
    flags = ImageCms.Flags.BLACKPOINTCOMPENSATION | (ImageCms.Flags.NOOPTIMIZE if mode == "L" else 0)
    intent, srgb = ImageCms.Intent.RELATIVE_COLORIMETRIC, ImageCms.createProfile("sRGB")
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", intent, ImageCms.Flags(flags))
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform.apply
    levels = np.arange(256, dtype=np.uint8)
    probe = levels[None] if mode == "L" else np.stack(np.meshgrid(*[levels[::17]] * 3), -1).reshape(1, -1, 3)
    shown = np.asarray(transform.apply(Image.fromarray(probe)))
    if np.abs(shown - np.atleast_3d(probe).astype(int)).max() <= _SAME:
        return None
    if mode == "RGB":
        return transform.apply
    table = shown[0, :, 1].tolist()
    return lambda image: image.convert("L").point(table)


def deep_to_srgb(values: np.ndarray, profile: bytes) -> np.ndarray:
    """For RGB from 0 to 1. Pillow converts only 8 bits, in which linear light has no shadows left."""
    import imagecodecs

    deep, srgb = np.rint(values * 65535).astype(np.uint16, order="C"), imagecodecs.cms_profile("srgb")
    flags = imagecodecs.CMS.FLAGS.BLACKPOINTCOMPENSATION | imagecodecs.CMS.FLAGS.NOOPTIMIZE
    intent = imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC
    shown = imagecodecs.cms_transform(
        deep, profile, srgb, colorspace="rgb", outcolorspace="rgb", intent=intent, flags=flags
    )
    return shown / 65535
