"""The short reading of a JPEG's header that a GPU's decoder goes by, against Pillow's full one."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.gpu_decoder import reductions_for
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.pixels import DecodeOptions, upright_size


def jpeg(size=(40, 24), mode="RGB", **options):
    stream = io.BytesIO()
    Image.new(mode, size).save(stream, "JPEG", **options)
    return stream.getvalue()


def exif(order, orientation, kind=3):
    start = b"II*\0" if order == "<" else b"MM\0*"
    entries = struct.pack(order + "HHI4s", 0x010F, 2, 4, b"Cam\0") + struct.pack(order + "HHI", 0x0112, kind, 1)
    value = struct.pack(order + {3: "H2x", 4: "I"}[kind], orientation)
    return b"Exif\0\0" + start + struct.pack(order + "IH", 8, 2) + entries + value + bytes(4)


def assert_as_pillow_reads_it(data, side):
    width, height, orientation, has_metadata = plain_header(memoryview(data))
    decoded, opened = decode(data, DecodeOptions(side)), Image.open(io.BytesIO(data))
    assert (upright_size((width, height), orientation), orientation) == (decoded.size, decoded.orientation)
    assert has_metadata == any(name in ("APP1", "APP13") for name, _ in opened.applist)
    opened.draft(None, (side, side))
    assert reductions_for(np.array([[width, height]]), side).tolist() == [opened.decoderconfig[0]]


@given(
    st.tuples(st.integers(1, 300), st.integers(1, 300)).filter(lambda size: max(size) < 3 * min(size)),
    st.sampled_from(["L", "RGB"]),
    st.just(b"") | st.builds(exif, st.sampled_from("<>"), st.integers(0, 10)),
    st.fixed_dictionaries(
        {},
        optional={
            "restart_marker_rows": st.just(1),
            "icc_profile": st.just(b"\xff\xc0" * 40_000),
            "comment": st.just(b"\xff\xda"),
            "xmp": st.just(b"<x:xmpmeta/>"),
        },
    ),
    st.integers(4, 64),
)
@settings(max_examples=200)
def test_size_orientation_and_reduction(size, mode, tags, options, side):
    assert_as_pillow_reads_it(jpeg(size, mode, exif=tags, **options), side)


def test_real_files(data):
    for file in [*(data / "formats/orientation").glob("*.jpg"), *(data / "formats/images").glob("hopper*.jpg")]:
        assert_as_pillow_reads_it(file.read_bytes(), 64)


def test_an_orientation_in_exif_outranks_one_in_xmp():
    assert_as_pillow_reads_it(jpeg(exif=exif(">", 3), xmp=b'tiff:Orientation="6"'), 8)


def without_adobe_marker(data):
    return data.replace(b"\xff\xee", b"\xff\xfe", 1)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(jpeg(mode="CMYK"), id="CMYK"),
        pytest.param(jpeg(keep_rgb=True).replace(b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3"), id="RGB by its marker"),
        pytest.param(without_adobe_marker(jpeg(keep_rgb=True)), id="RGB by its channels' names"),
        pytest.param(jpeg().replace(b"\xff\xc0", b"\xff\xc9"), id="arithmetic"),
        pytest.param(jpeg().replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), id="12 bits"),
        pytest.param(jpeg().replace(b"\x08\0\x18\0\x28", b"\x08\0\0\0\x28"), id="no height"),
        pytest.param(jpeg().replace(b"\x08\0\x18\0\x28", b"\x08\xff\0\xff\0"), id="huge"),
        pytest.param(jpeg(xmp=b'tiff:Orientation="6"'), id="turned in XMP"),
        pytest.param(jpeg(exif=exif(">", 6, kind=4)), id="a long orientation"),
        pytest.param(jpeg(exif=exif("<", 6)[:-9]), id="cut EXIF"),
        pytest.param(jpeg(progressive=True), id="progressive"),
        pytest.param(jpeg().replace(b"\xff\xe0", b"\xff\xc0"), id="two frames"),
    ],
)
def test_the_unusual_is_left_to_the_cpu(data):
    assert plain_header(data) is None


@given(st.lists(st.tuples(st.integers(2, 260), st.integers(0, 255)), max_size=4), st.integers(0, 1000))
@settings(max_examples=500)
def test_a_damaged_header_gives_nothing_or_a_usable_answer(changes, length):
    data = bytearray(jpeg(exif=exif("<", 6)))
    for at, value in changes:
        data[at] = value
    width, height, orientation, _ = plain_header(memoryview(data[:length] + b"\xff\xd9")) or (1, 1, 1, 1)
    assert min(width, height) > 0
    assert 1 <= orientation <= 8
