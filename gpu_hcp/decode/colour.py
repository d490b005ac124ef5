"""Converts a picture from its ICC profile to sRGB.

Colour spaces that are given as code points of ITU-T H.273, as in HEIC, AVIF and PNG.
"""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageFile

Conversion = Callable[[Image.Image], Image.Image]
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_SPACES = {**dict.fromkeys(("1", "L", "LA", "La", "I", "F"), "L"), "CMYK": "CMYK", "LAB": "LAB"}
# The many profiles of sRGB differ from each other by up to this many levels.
_SAME = 3


def conversion_of(image: Image.Image) -> Conversion | None:
    profile = image.info.get("icc_profile")
    if nclx := image.info.get("nclx_profile"):
        profile = profile or profile_of_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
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


BT_709, LINEAR = 1, 8
_D65 = (0.3127, 0.329)
_P3 = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
_SRGB = (_D65, (0.64, 0.33), (0.3, 0.6), (0.15, 0.06))
# White, red, green and blue. Television's other primaries are close to sRGB's.
_PRIMARIES = {9: (_D65, (0.708, 0.292), (0.17, 0.797), (0.131, 0.046)), 11: ((0.314, 0.351), *_P3), 12: (_D65, *_P3)}
_PAPER_NITS, _KNEE = 203, 0.75
_HEADER_BYTES = 1 << 14


def _srgb(coded: np.ndarray) -> np.ndarray:
    return np.where(coded <= 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4)


def _pq(coded: np.ndarray) -> np.ndarray:
    root = coded ** (1 / 78.84375)
    return _rolled_off(10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610))


def _hlg(coded: np.ndarray) -> np.ndarray:
    scene = np.where(coded <= 0.5, coded**2 / 3, (np.exp((coded - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return _rolled_off(1000 * scene**1.2)


def _rolled_off(nits: np.ndarray) -> np.ndarray:
    light = nits / _PAPER_NITS
    return np.where(light < _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))


# Screens show television's other curves as they show sRGB's.
_CURVES: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    5: lambda coded: coded**2.8,
    LINEAR: lambda coded: coded,
    16: _pq,
    17: lambda coded: coded**2.6,
    18: _hlg,
}


@lru_cache(maxsize=32)
def profile_of_code_points(primaries: int, transfer: int) -> bytes | None:
    """As an ICC profile, or None for sRGB."""
    if primaries not in _PRIMARIES and transfer not in _CURVES:
        return None
    import imagecodecs

    white, *corners = _PRIMARIES.get(primaries, _SRGB)
    curve = np.rint(_CURVES.get(transfer, _srgb)(np.linspace(0, 1, 1024)) * 65535).astype(np.uint16)
    flat = [part for corner in corners for part in (*corner, 1)]
    return imagecodecs.cms_profile("rgb", whitepoint=(*white, 1), primaries=flat, transferfunction=curve)


def note(image: ImageFile.ImageFile, data: bytes) -> None:
    """Pillow passes over the code points of a PNG and an AVIF. This gives the picture their profile."""
    if image.format == "PNG" and image.tile:
        # They outrank a PNG's ICC profile, which is only there for older readers.
        if (at := data.find(b"\0\0\0\4cICP", 0, image.tile[0].offset)) >= 0:
            image.info["icc_profile"] = profile_of_code_points(data[at + 8], data[at + 9])
    elif image.format == "AVIF" and (at := data.find(b"\0\0\0\x13colrnclx", 0, _HEADER_BYTES)) >= 0:
        image.info["icc_profile"] = image.info.get("icc_profile") or profile_of_code_points(
            data[at + 13], data[at + 15]
        )
