"""Parses the image header of a JPEG XL codestream (ISO/IEC 18181-1).

imagecodecs decodes the pixels, but it reports neither their size beforehand nor their colour space.
"""

from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode import colour
from gpu_hcp.decode.jxl_bits import BitReader, require
from gpu_hcp.decode.jxl_icc import read_icc_profile
from gpu_hcp.decode.pixels import Size

_SIGNATURE = b"\xff\x0a"
_ASPECT_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_ALPHA, _SPOT_COLOUR, _BLACK, _COLOUR_FILTER = 0, 2, 4, 5  # Types of extra channel.
_RGB, _GREY = 0, 1  # Colour spaces.
_CUSTOM = 2
_WHITE_POINTS = {1: colour.D65, 10: (1 / 3, 1 / 3), 11: colour.DCI_WHITE}
_PRIMARIES = {1: colour.SRGB_PRIMARIES, 9: colour.BT_2020_PRIMARIES, 11: colour.P3_PRIMARIES}


class Header(NamedTuple):
    """What is needed to interpret the samples that libjxl returns. The defaults are the format's own."""

    size: Size
    """Width and height as stored, before the orientation is applied."""
    orientation: int = 1
    bits: int = 8
    is_grey: bool = False
    is_cmyk: bool = False
    has_alpha: bool = False
    is_premultiplied: bool = False
    profile: bytes | None = None
    """The ICC profile of the decoded samples, or None for sRGB."""


class _ColourEncoding(NamedTuple):
    is_grey: bool = False
    has_icc: bool = False
    """Whether an ICC profile follows the header, in place of the fields below."""
    white: colour.Chromaticity = colour.D65
    primaries: tuple[colour.Chromaticity, ...] = colour.SRGB_PRIMARIES
    transfer: int = colour.SRGB_TRANSFER
    gamma: float | None = None


def parse_header(codestream: bytes) -> Header:
    """Raise OSError if the header is truncated or invalid, and InputError if its colour space is unsupported."""
    reader = BitReader(codestream)
    require(reader.bits(16).to_bytes(2, "little") == _SIGNATURE)
    size = _size(reader)
    if reader.flag():  # All other fields have their defaults.
        return Header(size)
    orientation = 1
    if has_extra_fields := reader.flag():
        orientation += reader.bits(3)
        _skip_display_fields(reader)
    bits = _bit_depth(reader)
    reader.flag()  # Whether 16-bit buffers suffice.
    channels = [_extra_channel(reader) for _ in range(reader.u32((0, 0), (1, 0), (2, 4), (1, 12)))]
    alphas = [is_premultiplied for kind, is_premultiplied in channels if kind == _ALPHA]
    is_cmyk = any(kind == _BLACK for kind, _ in channels)
    is_xyb, encoding = reader.flag(), _colour_encoding(reader)

    profile: bytes | None
    if is_xyb and (encoding.has_icc or (encoding.is_grey and encoding.white != colour.D65)):
        # libjxl cannot convert its lossy XYB samples to these spaces, and returns linear sRGB instead.
        profile = _profile_of(_ColourEncoding(encoding.is_grey, transfer=colour.LINEAR))
    elif not encoding.has_icc:
        profile = _profile_of(encoding)
    elif is_cmyk:
        profile = None
    else:
        _skip_to_icc_profile(reader, has_extra_fields)
        profile = read_icc_profile(reader)
        is_cmyk = profile[16:20] == b"CMYK"
    return Header(size, orientation, bits, encoding.is_grey, is_cmyk, bool(alphas), any(alphas[:1]), profile)


def _size(reader: BitReader) -> Size:
    is_small = reader.flag()

    def length() -> int:
        return 8 * (reader.bits(5) + 1) if is_small else reader.u32((1, 9), (1, 13), (1, 18), (1, 30))

    height = length()
    if not (ratio := reader.bits(3)):
        return length(), height
    across, down = _ASPECT_RATIOS[ratio - 1]
    return height * across // down, height


def _skip_display_fields(reader: BitReader) -> None:
    if reader.flag():  # The size at which to display it.
        _size(reader)
    if reader.flag():  # A preview: its height, and then an aspect ratio or its width.
        forms = ((16, 0), (32, 0), (1, 5), (33, 9)) if reader.flag() else ((1, 6), (65, 8), (321, 10), (1345, 12))
        reader.u32(*forms)
        if not reader.bits(3):
            reader.u32(*forms)
    if reader.flag():  # An animation: its rate as a fraction, its number of loops, and whether it has time codes.
        reader.u32((100, 0), (1000, 0), (1, 10), (1, 30))
        reader.u32((1, 0), (1001, 0), (1, 8), (1, 10))
        reader.u32((0, 0), (0, 3), (0, 16), (0, 32))
        reader.flag()


def _bit_depth(reader: BitReader) -> int:
    if not reader.flag():
        return reader.u32((8, 0), (10, 0), (12, 0), (1, 6))
    bits = reader.u32((32, 0), (16, 0), (24, 0), (1, 6))
    reader.skip(4)  # The width of a float's exponent.
    return bits


def _extra_channel(reader: BitReader) -> tuple[int, bool]:
    """Return the channel's type, and whether it is an alpha channel by which the colours are premultiplied."""
    if reader.flag():
        return _ALPHA, False
    kind = reader.enum()
    _bit_depth(reader)
    reader.u32((0, 0), (3, 0), (4, 0), (1, 3))  # Its downsampling.
    reader.skip(8 * reader.u32((0, 0), (0, 4), (16, 5), (48, 10)))  # Its name.
    if kind == _ALPHA:
        return kind, reader.flag()
    if kind == _SPOT_COLOUR:
        reader.skip(4 * 16)
    elif kind == _COLOUR_FILTER:
        reader.u32((1, 0), (0, 2), (3, 4), (19, 8))
    return kind, False


def _colour_encoding(reader: BitReader) -> _ColourEncoding:
    if reader.flag():
        return _ColourEncoding()
    has_icc, space = reader.flag(), reader.enum()
    if has_icc:
        return _ColourEncoding(space == _GREY, has_icc)
    if space not in (_RGB, _GREY):
        raise _unsupported_colours()
    code = reader.enum()
    require(code == _CUSTOM or code in _WHITE_POINTS)
    white = _WHITE_POINTS.get(code) or _chromaticity(reader)
    code = reader.enum() if space == _RGB else 1
    require(code == _CUSTOM or code in _PRIMARIES)
    primaries = _PRIMARIES.get(code) or tuple(_chromaticity(reader) for _ in "RGB")
    transfer, gamma = colour.LINEAR, None
    if reader.flag():
        inverse_gamma = reader.bits(24) / 1e7
        require(0 < inverse_gamma <= 1)
        gamma = 1 / inverse_gamma
    elif (transfer := reader.enum()) not in colour.TRANSFER_CURVES:
        raise _unsupported_colours()
    reader.enum()  # The rendering intent.
    return _ColourEncoding(space == _GREY, has_icc, white, primaries, transfer, gamma)


def _chromaticity(reader: BitReader) -> colour.Chromaticity:
    def coordinate() -> float:
        zigzag = reader.u32((0, 19), (1 << 19, 19), (1 << 20, 20), (1 << 21, 21))
        return ((zigzag >> 1) ^ -(zigzag & 1)) / 1e6

    return coordinate(), coordinate()


def _skip_to_icc_profile(reader: BitReader, has_extra_fields: bool) -> None:
    """Skip the rest of the header of an image that is not coded in XYB."""
    if has_extra_fields and not reader.flag():  # Tone mapping: three half floats and a flag.
        reader.skip(3 * 16 + 1)
    extensions = reader.u64().bit_count()
    reader.skip(sum(reader.u64() for _ in range(extensions)))
    if not reader.flag():  # Custom weights, as half floats, for upsampling by 2, 4 and 8.
        reader.skip(16 * sum(weights for weights in (15, 55, 210) if reader.flag()))


def _profile_of(encoding: _ColourEncoding) -> bytes | None:
    if encoding == _ColourEncoding(encoding.is_grey):
        return None
    primaries = None if encoding.is_grey else encoding.primaries
    return colour.build_profile(encoding.white, primaries, encoding.transfer, encoding.gamma)


def _unsupported_colours() -> InputError:
    return InputError("its JPEG XL colour space is not read; save it as RGB")
