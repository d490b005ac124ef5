"""A JPEG or RAW file whose image data is incomplete fails as truncated, and a whole one never does."""

import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.jpeg import END
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.decode.raw_ending import is_cut_short
from sample_pictures import RGB, raw, saved

OPTIONS = DecodeOptions(32)
NOISY = RGB + np.random.default_rng(0).integers(12, size=RGB.shape, dtype=np.uint8)
PHOTO = NOISY.repeat(3, 0).repeat(3, 1)
THUMBNAIL = b"Exif\0\0" + saved(RGB[:16, :16], "JPEG")
KINDS = {"baseline": {}, "restarts": {"restart_marker_rows": 1}, "progressive": {"progressive": True}}


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_jpeg_with_an_end_marker(kind, mode):
    data = saved(Image.fromarray(NOISY).convert(mode), "JPEG", exif=THUMBNAIL, quality=90, **KINDS[kind])
    first, last = data.index(b"\xff\xda", 30 + len(THUMBNAIL)), data.rindex(b"\xff\xda")
    end = last if kind == "progressive" else len(data) - 150
    cuts = np.linspace(first + 30, end - 100, 8, dtype=int).tolist()
    if kind == "restarts":
        cuts.append(data.rindex(b"\xff\xd2"))
    for cut in cuts:
        for trailer in (b"", b"a motion photo's video"):
            with pytest.raises(OSError, match=r"truncated|broken"):
                decode(data[:cut] + END + trailer, OPTIONS)


@settings(max_examples=40, derandomize=True)
@given(st.integers(1, 96), st.integers(1, 128), st.sampled_from(list(KINDS)), st.sampled_from([b"", END, b"more"]))
def test_a_whole_jpeg_that_ends_in_grey(height, width, kind, trailer):
    picture = NOISY[:height, :width].copy()
    picture[height // 3 :] = 128
    data = saved(picture, "JPEG", exif=THUMBNAIL, **KINDS[kind])
    assert decode(data + trailer, OPTIONS).size == (width, height)


def test_a_progressive_jpeg_may_leave_out_whole_scans():
    data = saved(NOISY, "JPEG", progressive=True)
    assert decode(data[: data.rindex(b"\xff\xc4")] + END, OPTIONS).size == (128, 96)


RAW_FILES = {
    "strips": lambda: raw(PHOTO),
    "a preview": lambda: raw(PHOTO, PHOTO, compression="jpeg"),
    "tiles": lambda: raw(PHOTO, PHOTO, compression="jpeg", sensor={"tile": (96, 96)}),
    "a maker's own": lambda: raw(PHOTO, PHOTO[::3, ::3], marks=[], make="NIKON CORPORATION"),
}


@pytest.mark.parametrize("name", RAW_FILES)
def test_a_raw_file_that_is_cut_or_ends_in_zeros(name):
    data = RAW_FILES[name]()
    assert decode(data, OPTIONS).size == decode(data + bytes(100_000), OPTIONS).size == (384, 288)
    for cut in np.random.default_rng(0).integers(600, 0.95 * len(data), 25).tolist():
        for damaged in (data[:cut], data[:cut].ljust(len(data), b"\0"), data[:-1]):
            with pytest.raises(Exception, match="truncated"):
                decode(damaged, OPTIONS)


def test_a_black_foreground_is_no_missing_data():
    fading = PHOTO * np.linspace(1, -1, len(PHOTO)).clip(0)[:, None, None]
    for picture in (fading, PHOTO * (np.arange(len(PHOTO)) < 150)[:, None, None]):
        assert decode(raw(picture.astype(np.uint8)), OPTIONS).size == (384, 288)


SENSOR = np.random.default_rng(0).bytes(32_000)


def directory(magic, tags):
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (magic + struct.pack("<IH", 8, len(tags)) + entries).ljust(200, b"\0")


@pytest.mark.parametrize(
    "header",
    [
        b"FUJIFILMCCD-RAW ".ljust(84) + struct.pack(">6I", 108, 0, 108, 0, 108, len(SENSOR)),
        b"\0\0\0\x0cftypcrx \0\0\0\x08moov" + struct.pack(">I4sQ", 1, b"mdat", 16 + len(SENSOR)),
        b"\0MRM\0\0\0\x20\0PRD\0\0\0\x18" + struct.pack(">8x2H4xB7x", 100, 160, 16),
        directory(b"IIRO", {256: 200, 257: 140, 259: 1, 273: 200, 279: len(SENSOR)}),
        directory(b"IIU\0", {2: 200, 3: 140, 0x2D: 4, 273: 0xFFFFFFFF, 279: 1, 0x118: 200}),
    ],
    ids=["RAF", "CR3", "MRW", "ORF", "RW2"],
)
def test_each_makers_layout(header):
    data = header + SENSOR
    assert not is_cut_short(io.BytesIO(data))
    assert not is_cut_short(io.BytesIO(data + bytes(9999)))
    for cut in (*range(1, len(header), 7), 20_001, len(data) - 1):
        assert is_cut_short(io.BytesIO(data[:cut]))
    assert is_cut_short(io.BytesIO(data[:20_001].ljust(len(data), b"\0")))
