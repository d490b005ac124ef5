"""Converts images to sRGB, from an ICC profile or from the ITU-T H.273 code points that HEIC, AVIF and PNG use."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageFile

Conversion = Callable[[Image.Image], Image.Image]
_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_SPACES = {**dict.fromkeys(("1", "L", "LA", "La", "I", "F"), "L"), "CMYK": "CMYK", "LAB": "LAB"}
# The many profiles of sRGB differ from each other by up to this many levels.
_SRGB_TOLERANCE = 3
_HEADER_BYTES = 1 << 14

Chromaticity = tuple[float, float]
D65, DCI_WHITE = (0.3127, 0.329), (0.314, 0.351)
SRGB_PRIMARIES = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06))
P3_PRIMARIES = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
BT_2020_PRIMARIES = ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046))
_GAMUTS = {9: (D65, BT_2020_PRIMARIES), 11: (DCI_WHITE, P3_PRIMARIES), 12: (D65, P3_PRIMARIES)}
"""White points and primaries by their H.273 codes. Television's other primaries are close to sRGB's."""
BT_709, LINEAR, SRGB_TRANSFER = 1, 8, 13
"""H.273 codes of transfer curves. BT.709's primaries, which are also sRGB's, have the code 1 too."""
_REFERENCE_WHITE_NITS, _KNEE = 203, 0.75


def conversion_of(image: Image.Image) -> Conversion | None:
    """Return the function that converts this image to sRGB, or None if it needs none."""
    profile = image.info.get("icc_profile")
    if nclx := image.info.get("nclx_profile"):
        profile = profile or profile_of_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
    if not profile or not isinstance(profile, bytes):
        return None
    return conversion(profile, _SPACES.get(image.mode.partition(";")[0], "RGB"))


@lru_cache(maxsize=32)
def conversion(profile: bytes, mode: str) -> Conversion | None:
    """Return the function that converts images of ``mode`` from this profile to sRGB, or None if it is sRGB.

    As in a browser, a profile that is damaged or made for another mode is ignored.
    """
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
    converted = np.asarray(transform.apply(Image.fromarray(probe)))
    if np.abs(converted - np.atleast_3d(probe).astype(int)).max() <= _SRGB_TOLERANCE:
        return None
    if mode == "RGB":
        return transform.apply
    table = converted[0, :, 1].tolist()
    return lambda image: image.convert("L").point(table)


def deep_to_srgb(values: np.ndarray, profile: bytes) -> np.ndarray:
    """Convert RGB [h, w, 3] from 0 to 1 in 16 bits. Pillow converts only 8, in which linear light loses its shadows."""
    import imagecodecs

    deep, srgb = np.rint(values * 65535).astype(np.uint16, order="C"), imagecodecs.cms_profile("srgb")
    flags = imagecodecs.CMS.FLAGS.BLACKPOINTCOMPENSATION | imagecodecs.CMS.FLAGS.NOOPTIMIZE
    intent = imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC
    converted = imagecodecs.cms_transform(
        deep, profile, srgb, colorspace="rgb", outcolorspace="rgb", intent=intent, flags=flags
    )
    return converted / 65535


def _srgb(coded: np.ndarray) -> np.ndarray:
    return np.where(coded <= 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4)


def _bt_709(coded: np.ndarray) -> np.ndarray:
    return np.where(coded < 0.081, coded / 4.5, ((coded + 0.099) / 1.099) ** (1 / 0.45))


def _pq(coded: np.ndarray) -> np.ndarray:
    root = coded ** (1 / 78.84375)
    return _rolled_off(10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610))


def _hlg(coded: np.ndarray) -> np.ndarray:
    scene = np.where(coded <= 0.5, coded**2 / 3, (np.exp((coded - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return _rolled_off(1000 * scene**1.2)


def _rolled_off(nits: np.ndarray) -> np.ndarray:
    """Tone-map HDR luminance to 0 to 1: linearly up to the knee, and with a soft shoulder above it."""
    light = nits / _REFERENCE_WHITE_NITS
    return np.where(light < _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))


TRANSFER_CURVES: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    BT_709: _bt_709,
    5: lambda coded: coded**2.8,
    LINEAR: lambda coded: coded,
    SRGB_TRANSFER: _srgb,
    16: _pq,
    17: lambda coded: coded**2.6,
    18: _hlg,
}
"""Functions from coded values to linear light, both from 0 to 1, by their H.273 codes."""


def profile_of_code_points(primaries: int, transfer: int) -> bytes | None:
    """Return the ICC profile for a pair of H.273 code points, or None for sRGB."""
    if transfer == BT_709 or transfer not in TRANSFER_CURVES:
        transfer = SRGB_TRANSFER  # Screens show television's curves as they show sRGB's.
    if primaries not in _GAMUTS and transfer == SRGB_TRANSFER:
        return None
    return build_profile(*_GAMUTS.get(primaries, (D65, SRGB_PRIMARIES)), transfer)


@lru_cache(maxsize=32)
def build_profile(
    white: Chromaticity, primaries: tuple[Chromaticity, ...] | None, transfer: int, gamma: float | None = None
) -> bytes:
    """Return an RGB profile, or a grey one if ``primaries`` is None. A ``gamma`` replaces the ``transfer`` curve."""
    import imagecodecs

    coded = np.linspace(0, 1, 1024)
    light = coded**gamma if gamma else TRANSFER_CURVES[transfer](coded)
    curve = np.rint(light * 65535).astype(np.uint16)
    if primaries is None:
        return imagecodecs.cms_profile("gray", whitepoint=(*white, 1), transferfunction=curve)
    xyy = [value for primary in primaries for value in (*primary, 1)]
    return imagecodecs.cms_profile("rgb", whitepoint=(*white, 1), primaries=xyy, transferfunction=curve)


def note(image: ImageFile.ImageFile, data: bytes) -> None:
    """Give a PNG or an AVIF the ICC profile for its code points, which Pillow ignores."""
    if image.format == "PNG" and image.tile:
        # They take precedence over a PNG's ICC profile, which is only there for older readers.
        if (offset := data.find(b"\0\0\0\4cICP", 0, image.tile[0].offset)) >= 0:
            image.info["icc_profile"] = profile_of_code_points(data[offset + 8], data[offset + 9])
    elif image.format == "AVIF" and (offset := data.find(b"\0\0\0\x13colrnclx", 0, _HEADER_BYTES)) >= 0:
        image.info["icc_profile"] = image.info.get("icc_profile") or profile_of_code_points(
            data[offset + 13], data[offset + 15]
        )
