"""Decoding JPEG XL and Photoshop files."""

import base64
import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode import formats, jxl_icc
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
    grey_profile,
    levels,
    light,
    psd,
    rgb_profile,
    saved,
)

CAPTURE, XMP = (TAKEN, (48.5, -2.25)), b"<x:xmpmeta/>"
FLAT_JXLS = {
    "display P3": ((190, 117, 72), "/wpDQEAmNwIIAgEAaABLGIsVANQXY4zxLt4FIgAYJAwAIBxAu4GEFw=="),
    "custom primaries": (
        (201, 125, 80),
        "/wpDQIAQMqNChpcgAOIEIiFA0Sy4agE+ST6cEDesKAIIAgEAaABLGIsVANQXY4zxLt4FIgAYJAwAIBxAu4GEFw==",
    ),
    "grey with a gamma": ((139, 139, 139), "/wpDQFBBjqkiCAIBADQASxiLFYAd4H8ACCRn4A=="),
    "lossless with a profile": (
        (239, 122, 89),
        "/wpDQAi9HpAwD4BMXWEMer+nEhPFptuFKcRGdikqlYcRl6YRmSg93IrCTrDRf4GfRrtW4j077QYy28Ik6li0kAPa+rMoZOC8exBh"
        "E76eAQgCAQBoAEsYixUA1BdjjPEu3gUiABgkDAAgHEC7gYQX",
    ),
    "lossy with a profile": (
        (239, 121, 92),
        "/wpDQAq9HpAwD4BMXWEMer+nEhPFptuFKcRGdikqlYcRl6YRmSg93IrCTrDRf4GfRrtW4j077QYy28Ik6li0kAPa+rMoZOC8exBh"
        "E76eAQASiAIA4ABd5RIAABUqo4wbvJzr+fJDh8W0jesMbbVtYUmiyDg2SSdwSBKrIPOGEEAAHODMC3AMK8XQFJUkAA==",
    ),
}
"""Files of one colour in spaces that imagecodecs cannot write: the sRGB value by libjxl's own profile, and base64."""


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
    """imagecodecs declares images of more than 8 bits to be in linear light."""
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
    assert decode(data, DecodeOptions(8, read_metadata=True))[2:4] == (orientation, CAPTURE)


@pytest.mark.parametrize("name", FLAT_JXLS)
def test_the_colour_space_of_a_jpeg_xl(name):
    expected, data = FLAT_JXLS[name]
    centre = decode(base64.b64decode(data), DecodeOptions(8)).pixels[4, 4]
    assert np.abs(centre - np.array(expected)).max() <= 1


@pytest.mark.parametrize("name", ["sRGB", "grey", "tables"])
def test_the_profile_in_a_jpeg_xl_is_recovered_exactly(name):
    curve = np.rint(np.linspace(0, 1, 1024) ** 2.3 * 65535).astype("u2")
    profile = {
        "sRGB": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        "grey": grey_profile(1.8),
        "tables": imagecodecs.cms_profile("gray", whitepoint=(0.3127, 0.329, 1), transferfunction=curve),
    }[name]
    jpeg = saved(RGB if name == "sRGB" else GREY, "JPEG", icc_profile=profile)
    assert open_header(io.BytesIO(imagecodecs.jpegxl_encode_jpeg(jpeg)))._header.profile == profile


def test_a_damaged_or_oversized_profile_in_a_jpeg_xl_fails(monkeypatch):
    data = base64.b64decode(FLAT_JXLS["lossless with a profile"][1])
    for damaged in (data[:40], data[:40] + bytes(20) + data[60:]):
        with pytest.raises(OSError, match=r"truncated|not valid"):
            open_header(io.BytesIO(damaged))
    monkeypatch.setattr(jxl_icc, "MAX_PROFILE_BYTES", 100)
    with pytest.raises(InputError, match="profile is over the limit"):
        open_header(io.BytesIO(data))


def test_the_xmp_of_a_jpeg_xl():
    for extra in (box(b"xml ", XMP), box(b"brob", b"xml " + imagecodecs.brotli_encode(XMP))):
        assert open_header(io.BytesIO(jxl(RGB, usecontainer=True) + extra)).info["xmp"] == XMP


def test_pillow_reads_the_files_that_these_tests_write():
    with Image.open(io.BytesIO(psd(RGB, resources=[(1060, XMP + b" ")]))) as image:
        np.testing.assert_array_equal(image, RGB)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("packed", [False, True])
def test_photoshops_composite(version, packed):
    def decodes_to(expected, array, kind=3, **options):
        return error(psd(array, kind, version, packed, **options), expected) < 2.5

    assert decodes_to(RGB, RGB)
    assert decodes_to(RGB, RGB.astype("u2") * 257)
    assert decodes_to(RGB, light(RGB).astype("f4"))
    assert decodes_to(RGB, np.dstack([RGB, CLEAR_LEFT, GREY]), layers=2)
    assert decodes_to(ON_WHITE, np.dstack([RGB, CLEAR_LEFT]), layers=-2)
    assert decodes_to(GREY, GREY, 1)
    assert decodes_to(CLEAR_LEFT, (CLEAR_LEFT == 0).astype("u1"), 0, bits=1)
    assert decodes_to(255 - GREY, GREY, 2, palette=bytes(range(255, -1, -1)) * 3)
    assert decodes_to(RGB, np.dstack([RGB, np.full_like(GREY, 255)]), 4)
    assert decodes_to(RGB, np.dstack(Image.fromarray(RGB).convert("LAB").split()), 9)
    assert decodes_to(RGB, levels(coded(PROPHOTO, 1.8), np.uint16), resources=[(1039, rgb_profile(PROPHOTO, 1.8))])


def test_photoshops_metadata():
    data = psd(RGB, resources=[(1058, exif(6)[6:]), (1060, XMP)])
    assert decode(data, DecodeOptions(8, read_metadata=True))[1:4] == ((128, 96), 1, CAPTURE)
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
