"""Dates and positions, as cameras and photo managers write them."""

import io
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gpu_hcp.decode.decoder import decode, jpeg_capture
from gpu_hcp.decode.pixels import DecodeOptions
from needs import program

EXIF = ["-EXIF:DateTimeOriginal=2024:06:30 18:05:09", "-EXIF:OffsetTimeOriginal=+05:30"]
GPS = ["-GPS:GPSLatitude=33.5", "-GPS:GPSLatitudeRef=S", "-GPS:GPSLongitude=70.25", "-GPS:GPSLongitudeRef=W"]
XMP = ["-XMP:DateTimeOriginal=2001:02:03 04:05:06.78Z", "-XMP:GPSLatitude=-1.5", "-XMP:GPSLongitude=2.25"]


def written(path, *tags):
    if path.suffix == ".heic":
        __import__("pillow_heif").from_pillow(Image.new("RGB", (64, 48), "teal")).save(path)
    else:
        Image.new("RGB", (64, 48), "teal").save(path)
    subprocess.run([program("exiftool"), "-q", "-n", "-overwrite_original", *tags, path], check=True)
    return path.read_bytes()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [(EXIF + GPS + XMP, ("2024-06-30T18:05:09+05:30", (-33.5, -70.25))), (XMP, ("2001-02-03T04:05:06Z", (-1.5, 2.25)))],
)
def test_every_format_gives_them(suffix, tags, expected, tmp_path):
    data = written(tmp_path / f"a.{suffix}", *tags)
    assert (decode(data, DecodeOptions(8, read_metadata=True)).capture, decode(data, DecodeOptions(8)).capture) == (
        expected,
        (None, None),
    )


@pytest.mark.parametrize(
    ("tags", "taken"),
    [
        (["-IPTC:DateCreated=1999:12:31", "-IPTC:TimeCreated=23:59:58-04:00"], "1999-12-31T23:59:58-04:00"),
        (["-IPTC:DateCreated=1999:12:31"], "1999-12-31"),
        (["-IPTC:TimeCreated=14:30:00+00:00"], None),
        (["-XMP:DateCreated=1952", "-EXIF:CreateDate=2020:01:01 00:00:00"], "1952"),
        (["-XMP:CreateDate=2020:01:02 03:04"], "2020-01-02T03:04:00"),
        (["-EXIF:DateTimeOriginal=0000:00:00 00:00:00", "-EXIF:CreateDate=2020:01:02 03:04:05"], "2020-01-02T03:04:05"),
        (["-EXIF:DateTimeOriginal=    :  :     :  :  "], None),
        (["-EXIF:DateTimeOriginal=2023:02:30 10:00:00"], None),
        (["-EXIF:DateTimeOriginal=2023/02/03 10:00:00", "-EXIF:OffsetTimeOriginal=   :  "], "2023-02-03T10:00:00"),
        (["-EXIF:ModifyDate=2020:01:02 03:04:05"], None),
        (["-GPS:GPSDateStamp=2022:01:10", "-GPS:GPSTimeStamp=21:15:33.5"], "2022-01-10T21:15:33Z"),
        (["-GPS:GPSLatitude=0", "-GPS:GPSLongitude=0"], None),
        (["-GPS:GPSLatitude=95", "-GPS:GPSLongitude=10"], None),
        (["-GPS:GPSLatitude=45"], None),
    ],
)
def test_what_is_partial_blank_or_impossible(tags, taken, tmp_path):
    data = written(tmp_path / "a.jpg", *tags)
    assert decode(data, DecodeOptions(8, read_metadata=True)).capture == jpeg_capture(data) == (taken, None)


def test_real_files(data):
    files = sorted((data / "formats/metadata").iterdir())
    found = {file.stem: decode(file.read_bytes(), DecodeOptions(8, read_metadata=True)).capture for file in files}
    assert found == {
        "datetimeoriginal-gps": ("2025-12-01T11:30:00", (39, -108)),
        "gps-datetime": ("2023-11-15T12:30:00Z", pytest.approx((37.7749, -122.4194))),
        "thompson-springs": ("2022-01-10T15:15:44", pytest.approx((39.115, -108.40097))),
        "time-created": (None, None),
    }


@given(st.lists(st.tuples(st.integers(14, 200), st.integers(0, 255)), min_size=1, max_size=6))
def test_damaged_metadata_never_costs_the_photo(changes):
    exif = Image.Exif()
    exif[0x8769], exif[0x8825] = {0x9003: "2024:06:30 18:05:09"}, {1: "S", 2: (33, 30, 0), 3: "E", 4: (151, 15, 0)}
    block = bytearray(exif.tobytes())
    for at, value in changes:
        block[at % (len(block) - 14) + 14] = value
    Image.new("RGB", (16, 16)).save(stream := io.BytesIO(), "JPEG", exif=bytes(block))
    taken, position = decode(stream.getvalue(), DecodeOptions(8, read_metadata=True)).capture
    assert len(taken or "") <= 25
    assert position is None or abs(position[0]) <= 90
