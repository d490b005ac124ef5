import io

import numpy as np
import pytest
import tifffile
from PIL import Image, IptcImagePlugin
from skimage import color

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode import formats
from gpu_hcp.decode.decoder import decode, open_header
from gpu_hcp.decode.pixels import DecodeOptions
from sample_pictures import (
    CLEAR_LEFT,
    DATE,
    GREY,
    ON_WHITE,
    PROPHOTO,
    RGB,
    STORED,
    TAKEN,
    coded,
    error,
    levels,
    rgb_profile,
)

DEEP, JUNK = RGB.astype("u2") * 257, np.random.default_rng(0).integers(256, size=GREY.shape, dtype=np.uint8)
DEPTHS = {
    "8": lambda a: a,
    "16": lambda a: a.astype("u2") * 257,
    "10 in 16": lambda a: a.astype("u2") * 4,
    "12 in 16": lambda a: a.astype("u2") * 16,
    "14 in 16": lambda a: a.astype("u2") * 64,
    "32": lambda a: a.astype("u4") << 24,
    "64": lambda a: a.astype("u8") << 56,
    "16 in 32": lambda a: a.astype("i4") * 257,
    "signed 8": lambda a: (a.astype(int) - 128).astype("i1"),
    "signed 16": lambda a: (a.astype(int) * 257 - 32768).astype("i2"),
    "positive 16": lambda a: a.astype("i2") * 128,
    "half": lambda a: (a / 255).astype("f2"),
    "float": lambda a: (a / 255).astype("f4"),
    "double": lambda a: a / 255,
    "float to 255": lambda a: a.astype("f4"),
    "float to 65535": lambda a: a.astype("f4") * 257,
    "float about 0": lambda a: a.astype("f4") / 127.5 - 1,
}


def page(array, **options):
    return {"data": array, "photometric": "rgb" if array.ndim == 3 else "minisblack", "metadata": None} | options


def pages(*written, **options):
    with tifffile.TiffWriter(stream := io.BytesIO(), **options) as writer:
        for each in written:
            writer.write(**each)
    return stream.getvalue()


def tiff(array, **options):
    return pages(page(array, **options))


@pytest.mark.parametrize("depth", DEPTHS)
def test_any_depth_and_range(depth):
    assert error(tiff(DEPTHS[depth](RGB)), RGB) < 1.5
    assert error(tiff(DEPTHS[depth](GREY)), GREY) < 1.5
    assert error(tiff(DEPTHS[depth](255 - GREY), photometric="miniswhite"), GREY) < 1.5


@pytest.mark.parametrize("bits", [1, 2, 4, 6, 12])
def test_packed_samples(bits):
    top = 2**bits - 1
    stored = np.rint(GREY / 255 * top).astype("u1" if bits < 8 else "u2")
    for kind, values in (("minisblack", stored), ("miniswhite", top - stored)):
        data = tiff(values.astype(bool), photometric=kind) if bits == 1 else None
        assert error(data or tiff(values, photometric=kind, bitspersample=bits), stored / top * 255) < 2


@pytest.mark.parametrize("picture", [RGB, DEEP], ids=["8", "16"])
@pytest.mark.parametrize(
    "options",
    [{"tile": (32, 48)}, {"rowsperstrip": 7}, {"compression": "lzw", "predictor": True}]
    + [{"compression": name} for name in ("zlib", "zstd", "lzma", "packbits", "jpeg2000", "jpegxl", "png")],
    ids=str,
)
def test_any_layout(picture, options):
    assert error(tiff(picture, **options), RGB) < 1.5
    planar = page(np.moveaxis(picture, 2, 0), planarconfig="separate", **options)
    assert error(pages(planar), RGB) < 1.5


@pytest.mark.parametrize("order", "<>")
def test_bigtiff_and_predicted_floats(order):
    assert error(pages(page(RGB), bigtiff=True, byteorder=order), RGB) < 1.5
    assert error(pages(page(RGB.astype("u2") * 256), byteorder=order), RGB) < 1.5
    floats = page((GREY / 255).astype("f4"), compression="zlib", predictor=True)
    assert error(pages(floats, byteorder=order), GREY) < 1.5


@pytest.mark.parametrize("depth", ["8", "16", "12 in 16", "float"])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_extra_channels(depth, planar):
    def written(planes, extras, kind="rgb"):
        array = np.moveaxis(DEPTHS[depth](np.dstack(planes)), 2, 0 if planar == "separate" else 2)
        return tiff(array, photometric=kind, extrasamples=extras, planarconfig=planar)

    assert error(written([RGB, CLEAR_LEFT], [2]), ON_WHITE) < 2
    assert error(written([RGB, JUNK, CLEAR_LEFT], [0, 2]), ON_WHITE) < 2
    assert error(written([RGB // 2, np.full_like(GREY, 128)], [1]), RGB / 2 + 127) < 2
    assert error(written([RGB, JUNK], [0]), RGB) < 1.5
    assert error(written([GREY, JUNK, JUNK], [0, 0], "minisblack"), GREY) < 1.5
    assert error(written([GREY, JUNK], [0], "minisblack"), GREY) < 1.5
    assert error(written([255 - GREY, CLEAR_LEFT], [2], "miniswhite"), np.where(CLEAR_LEFT, GREY, 255)) < 2


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_other_colour_models(dtype):
    top, step = np.iinfo(dtype).max, 256 if dtype == "u2" else 1
    lab = color.rgb2lab(RGB, illuminant="D65")
    # Bradford's adaptation from D65 to D50, which TIFF's Lab is under.
    adapted = np.array([[1.0478, 0.0229, -0.0501], [0.0295, 0.9905, -0.0170], [-0.0092, 0.0150, 0.7521]])
    lab = color.xyz2lab(color.lab2xyz(lab) @ adapted.T, illuminant="D50") * (top / 100, step, step)
    assert error(tiff(np.rint(lab).astype(int).astype(dtype), photometric="cielab"), RGB) < 2.5
    assert error(tiff(np.rint(lab + np.multiply((0, 128, 128), step)).astype(dtype), photometric="icclab"), RGB) < 2.5
    assert error(tiff(levels(np.dstack([1 - RGB / 255, 0 * GREY]), dtype), photometric="separated"), RGB) < 1.5


@pytest.mark.parametrize("compression", [None, "lzw", "jpeg"])
def test_ycbcr(compression):
    stored = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
    for orientation in (1, 3, 6):
        options = {"subsampling": (1, 1), "compression": compression, "extratags": [(274, "H", 1, orientation)]}
        assert error(tiff(STORED[orientation](stored), photometric="ycbcr", **options), RGB) < 2.5


@pytest.mark.parametrize(("dtype", "gain"), [("u1", 257), ("u1", 1), ("u2", 257)])
def test_palettes(dtype, gain):
    table = np.zeros((3, np.iinfo(dtype).max + 1), "u2")
    table[:, :256] = [np.arange(256), np.arange(256)[::-1], np.full(256, 99)]
    data = tiff(GREY.astype(dtype), photometric="palette", colormap=table * gain)
    assert error(data, np.moveaxis(table[:, GREY], 0, 2)) < 1.5


@pytest.mark.parametrize("picture", [RGB, DEEP], ids=["8", "16"])
def test_the_picture_is_found_among_the_pages(picture):
    small, other = 255 - RGB[::8, ::8], picture[::-1]
    for written in (
        [page(small, subfiletype=1), page(picture)],
        [page(small), page(picture)],
        [page(small, subfiletype=1, subifds=1), page(picture)],
        [page(picture, subifds=1), page(small, subfiletype=1)],
        [page(picture), page(other), page(small, subfiletype=1)],
        [page(picture, subfiletype=1)],
    ):
        assert error(pages(*written), RGB) < 1.5


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {"volumetric": True, "tile": (2, 32, 32)}])
@pytest.mark.parametrize("depth", ["8", "16"])
def test_a_stack_shows_its_first_plane(options, depth):
    tifffile.imwrite(stream := io.BytesIO(), DEPTHS[depth](np.stack([GREY, JUNK])), **options)
    assert error(stream.getvalue(), GREY) < 1.5


@pytest.mark.parametrize("orientation", STORED)
def test_orientation_and_metadata(orientation):
    xmp, iptc = b"<x:xmpmeta/>", b"\x1c\x02\x19\0\3sea"
    tags = [(274, "H", 1, orientation), (700, "B", len(xmp), xmp), (33723, 7, 8, iptc), (36867, "s", 0, DATE)]
    data = tiff(STORED[orientation](DEEP / 65535), extratags=tags)
    assert error(data, RGB) < 1.5
    assert decode(data, DecodeOptions(8, read_metadata=True))[2:4] == (orientation, (TAKEN, None))
    header = open_header(io.BytesIO(data))
    assert (header.format, header.info["xmp"], IptcImagePlugin.getiptcinfo(header)) == ("TIFF", xmp, {(2, 25): b"sea"})


def test_a_developers_linear_file_keeps_its_shadows_and_survives_its_highlights():
    profile, linear = rgb_profile(PROPHOTO, 1.0), coded(PROPHOTO, 1.0)
    assert error(tiff(levels(linear, np.uint16), iccprofile=profile), RGB) < 1.2
    linear[:2, :30], linear[5, 5], linear[6, 6] = 9, np.nan, -0.1
    assert error(tiff(linear.astype("f4"), iccprofile=profile), RGB) < 4


def test_a_foggy_photo_is_not_stretched():
    fog = RGB // 8 + 150
    assert error(tiff(fog.astype("u2") * 257), fog) < 1


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (tiff(DEEP)[:-999], "truncated"),
        (tiff(DEEP, compression="zlib", tile=(32, 32))[:-99], "truncated"),
        (tiff(GREY.astype("c8")), "not read"),
        (tiff(np.full((9, 9), np.nan)), "number"),
        (tiff(np.dstack([DEEP, GREY]), photometric="separated", extratags=[(332, "H", 1, 2)]), "inks"),
    ],
    ids=range(5),
)
def test_what_cannot_be_shown_fails(data, reason):
    with pytest.raises(InputError, match=reason):
        decode(data, DecodeOptions(8))


def test_the_limit_is_that_of_the_picture_behind_a_thumbnail(monkeypatch):
    monkeypatch.setattr(formats, "MAX_PIXELS", 5000)
    with pytest.raises(InputError, match="128x96 is over the limit"):
        open_header(io.BytesIO(pages(page(RGB[::8, ::8], subfiletype=1), page(RGB))))
