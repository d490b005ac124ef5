import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode import formats
from gpu_hcp.decode.decoder import decode, open_header
from gpu_hcp.decode.pixels import DecodeOptions
from sample_pictures import (
    CLEAR_LEFT,
    GREY,
    ON_WHITE,
    PROPHOTO,
    RGB,
    STORED,
    TAKEN,
    coded,
    error,
    exif,
    levels,
    light,
    rgb_profile,
    saved,
)

CAPTURE, XMP = (TAKEN, (48.5, -2.25)), b"<x:xmpmeta/>"


def jxl(array, **options):
    return bytes(imagecodecs.jpegxl_encode(array, effort=1, **options))


def box(kind, content):
    return struct.pack(">I4s", 8 + len(content), kind) + content


@pytest.mark.parametrize("options", [{}, {"usecontainer": True}, {"distance": 0.5, "lossless": False}], ids=str)
def test_jpeg_xl(options):
    assert error(jxl(RGB, **options), RGB) < 2
    assert error(jxl(GREY, **options), GREY) < 2
    assert error(jxl(np.dstack([RGB, CLEAR_LEFT]), **options), ON_WHITE) < 2
    assert error(jxl(np.dstack([GREY, CLEAR_LEFT]), **options), np.where(CLEAR_LEFT, GREY, 255)) < 2
    assert error(jxl(np.stack([RGB, 255 - RGB]), **options), RGB) < 2


def test_deep_jpeg_xl():
    """imagecodecs declares what has over 8 bits as linear light."""
    assert error(jxl(levels(light(RGB), np.uint16)), RGB) < 1.5
    assert error(jxl(np.rint(light(RGB) * 4095).astype("u2"), bitspersample=12), RGB) < 1.5
    assert error(jxl(light(RGB).astype("f4")), RGB, apply_icc=False) < 1.5
    assert error(jxl(light(GREY).astype("f2")), GREY) < 1.5
    assert error(jxl(levels(np.dstack([light(RGB), CLEAR_LEFT / 255]), np.uint16)), ON_WHITE) < 2


@pytest.mark.parametrize("orientation", STORED)
def test_a_recompressed_jpeg_keeps_its_orientation_profile_and_date(orientation):
    stored, profile = STORED[orientation](levels(coded(PROPHOTO, 1.8))), rgb_profile(PROPHOTO, 1.8)
    jpeg = saved(stored, "JPEG", quality=98, exif=exif(orientation), icc_profile=profile)
    data = bytes(imagecodecs.jpegxl_encode_jpeg(jpeg))
    assert error(data, RGB) < 2.5
    assert decode(data, DecodeOptions(8, read_metadata=True))[2:] == (orientation, CAPTURE)


def test_the_xmp_of_a_jpeg_xl():
    for extra in (box(b"xml ", XMP), box(b"brob", b"xml " + imagecodecs.brotli_encode(XMP))):
        assert open_header(io.BytesIO(jxl(RGB, usecontainer=True) + extra)).info["xmp"] == XMP


def psd(array, kind=3, version=1, packed=True, layers=0, resources=(), palette=b"", bits=None):
    def sized(content, size=4):
        return len(content).to_bytes(size) + content

    planes = np.moveaxis(np.atleast_3d(array), 2, 0).astype(array.dtype.newbyteorder(">"))
    head = struct.pack(">4sH6xHIIHH", b"8BPS", version, *planes.shape, bits or 8 * array.itemsize, kind)
    named = b"".join(b"8BIM" + n.to_bytes(2) + b"\2ab\0" + sized(c) + bytes(len(c) % 2) for n, c in resources)
    layered = sized(struct.pack(">h", layers), 4 * version) if layers else b""
    rows = [(np.packbits(row) if bits == 1 else row).tobytes() for plane in planes for row in plane]
    if packed:
        rows = [imagecodecs.packbits_encode(row) for row in rows]
        rows = [len(row).to_bytes(2 * version) for row in rows] + rows
    return head + sized(palette) + sized(named) + sized(layered, 4 * version) + packed.to_bytes(2) + b"".join(rows)


def test_pillow_reads_the_files_that_these_tests_write():
    with Image.open(io.BytesIO(psd(RGB, resources=[(1060, XMP + b" ")]))) as image:
        np.testing.assert_array_equal(image, RGB)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("packed", [False, True])
def test_photoshops_composite(version, packed):
    def shown(expected, array, kind=3, **options):
        return error(psd(array, kind, version, packed, **options), expected) < 2.5

    assert shown(RGB, RGB)
    assert shown(RGB, RGB.astype("u2") * 257)
    assert shown(RGB, light(RGB).astype("f4"))
    assert shown(RGB, np.dstack([RGB, CLEAR_LEFT, GREY]), layers=2)
    assert shown(ON_WHITE, np.dstack([RGB, CLEAR_LEFT]), layers=-2)
    assert shown(GREY, GREY, 1)
    assert shown(CLEAR_LEFT, (CLEAR_LEFT == 0).astype("u1"), 0, bits=1)
    assert shown(255 - GREY, GREY, 2, palette=bytes(range(255, -1, -1)) * 3)
    assert shown(RGB, np.dstack([RGB, np.full_like(GREY, 255)]), 4)
    assert shown(RGB, np.dstack(Image.fromarray(RGB).convert("LAB").split()), 9)
    assert shown(RGB, levels(coded(PROPHOTO, 1.8), np.uint16), resources=[(1039, rgb_profile(PROPHOTO, 1.8))])


def test_photoshops_metadata():
    data = psd(RGB, resources=[(1058, exif(6)[6:]), (1060, XMP)])
    assert decode(data, DecodeOptions(8, read_metadata=True))[1:] == ((128, 96), 1, CAPTURE)
    assert open_header(io.BytesIO(data)).info["xmp"] == XMP


def test_a_photoshop_file_with_no_composite_fails():
    with pytest.raises(InputError, match="Maximize Compatibility"):
        decode(psd(np.full_like(RGB, 255), resources=[(1057, b"\0\0\0\1\0")]), DecodeOptions(8))


@pytest.mark.parametrize(
    "data", [jxl(RGB), jxl(RGB, usecontainer=True), psd(RGB), psd(RGB, packed=False)], ids=range(4)
)
def test_cut_and_oversized_files_fail(data, monkeypatch, capfd):
    for length in (20, len(data) // 2, len(data) - 9):
        with pytest.raises(Exception, match=r"truncated|damaged|unpack"):
            decode(data[:length], DecodeOptions(8))
    monkeypatch.setattr(formats, "MAX_PIXELS", 5000)
    with pytest.raises(InputError, match="128x96 is over the limit"):
        open_header(io.BytesIO(data))
    assert capfd.readouterr() == ("", "")
