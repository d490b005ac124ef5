"""Dates and positions as phones and editors write them."""

import io
import random
import re
from datetime import datetime, timedelta

import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from gpu_hcp.decode.coordinates import parse_position
from gpu_hcp.decode.decoder import jpeg_capture
from gpu_hcp.decode.timestamps import parse_timestamp, repeats
from sidecar_files import packet

ISO = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)?)?)?)?", re.ASCII)
WRITTEN = {
    "2024-06-03T08:05:09": (
        *("2024:06:03 08:05:09", "2024:6:3 8:05:09", "2024: 6: 3  8: 5: 9", "2024/06/03 08:05:09"),
        *("2024.06.03 08.05.09", "2024:06:03:08:05:09", "2024:06:03 08:05:09.123", "2024:06:03 08:05:09:123"),
        *("20240603080509", "20240603 080509", "20240603_080509", "03.06.2024 08:05:09", " 2024:06:03 08:05:09\0"),
        *("Mon Jun  3 08:05:09 2024", "2024:06:03 8:05:09 AM", "2024:06:03 08:05:09+99:00", "2024:06:03 08:05:09 DST"),
    ),
    "2024-06-03T20:05:09": ("2024:06:03 08:05:09 PM", "2024:06:03 08:05:09下午", "2024:06:03 오후 8:05:09"),
    "2024-06-03T08:05:09+02:00": (
        *("2024-06-03T08:05:09.5+02:00", "2024-06-03T08:05:09+02", "20240603 080509+0200", "2024:06:03 08:05:09+2:00"),
        *("Mon, 03 Jun 2024 08:05:09 +0200", "2024:06:03 08:05:09 GMT+02:00"),
    ),
    "2024-06-03T08:05:09Z": ("2024-06-03T08:05:09Z", "2024-06-03 08:05:09 UTC", "1717401909000", "1717401909"),
    "2024-06-03T08:05:00-04:00": ("2024-06-03T08:05-04:00",),
    "2015-09-10T00:20:30": ("2015:09:10 24:20:30", "2015-09-10T24:20:30"),
    "2015-09-10T00:00:00": ("2015:09:10 24:00:00", "2015-09-09T24:00:00", "2015:09:10 12:00:00 AM"),
    "2016-12-31T23:59:59": ("2016:12:31 23:59:60",),
    "2024-06-30": ("2024:06:30", "2024:06:30   :  :  ", "20240630", "30/06/2024", "6/30/2024", "2024:06:30 25:61:00"),
    "1985-06": ("19850600", "1985-06", "1985:06:00 00:00:00", "198506"),
    "1985": ("19850000", "19850000 000000+0000", "1985", "1985:00:00 00:00:00", "1985:  :     :  :  "),
    None: (
        *("", "0000:00:00 00:00:00", "    :  :     :  :  ", "2023:02:30 10:00:00", "2024:13:01 10:00:00", "03/06/2024"),
        *("0001:01:01 00:00:00", "1601:01:01 00:00:00", "4501:01:01 00:00:00", "9999:99:99 99:99:99", "unknown"),
        *("2024063", "202406031"),
    ),
}
UNSET = (
    *("1970:01:01 00:00:00", "1970:01:01 01:00:00", "1970:01:01 00:03:12", "1969:12:31 19:00:00"),
    *("1904:01:01 00:00:00", "1980:01:01 00:00:00", "2000:01:01 00:00:00", "2002:12:08 12:00:00"),
    *("1899:12:30 00:00:00", "2036:01:01 23:59:59", "0000:00:00 00:00:00"),
)


def capture(tags=None, gps=None, **options):
    exif, stream = Image.Exif(), io.BytesIO()
    exif.update({IFD.Exif: tags or {}, IFD.GPSInfo: gps or {}})
    Image.new("RGB", (8, 8)).save(stream, "JPEG", exif=exif, **options)
    return jpeg_capture(stream.getvalue())


@pytest.mark.parametrize("expected", WRITTEN)
def test_timestamps_are_read_as_they_are_written(expected):
    assert {text: parse_timestamp(text) for text in WRITTEN[expected]} == dict.fromkeys(WRITTEN[expected], expected)


def test_random_moments_survive_every_notation():
    rng = random.Random(0)
    for _ in range(200):
        moment = datetime(1900, 1, 1) + timedelta(seconds=rng.randrange(4 * 10**9))
        for form in ("%Y:%m:%d %H:%M:%S", "%Y:%-m:%-d %-H:%-M:%-S", "%Y%m%dT%H%M%S", "%Y/%m/%d %I:%M:%S %p"):
            assert parse_timestamp(moment.strftime(form)) == moment.isoformat()


def test_damaged_texts_give_a_valid_value_or_none():
    rng, texts = random.Random(0), [text for texts in WRITTEN.values() for text in texts] + ["33,30.5S", "1/3 2e9 3"]
    for _ in range(5000):
        letters = list(rng.choice(texts) or " ")
        for _ in range(rng.randrange(1, 4)):
            letters[rng.randrange(len(letters))] = rng.choice([*"0123456789:-+ TZ/.,e\0٣", ""])
        taken, position = parse_timestamp("".join(letters)), parse_position("".join(letters), "1")
        assert taken is None or (ISO.fullmatch(taken) and repeats(taken, taken))
        assert position is None or abs(position[0]) <= 90


@pytest.mark.parametrize("unset", UNSET)
def test_an_unset_clock_gives_way_to_the_next_date(unset):
    assert capture({Base.DateTimeOriginal: unset}).taken is None
    both = {Base.DateTimeOriginal: unset, Base.DateTimeDigitized: "2015:09:10 24:20:30"}
    assert capture(both).taken == "2015-09-10T00:20:30"


def test_exif_dates_with_their_offsets():
    def taken(moment, offset):
        return capture({Base.DateTimeOriginal: moment, Base.OffsetTimeOriginal: offset}).taken

    assert taken("2024:6:3 8:05:09", "-04:00") == "2024-06-03T08:05:09-04:00"
    assert taken("2024:06:03 08:05:09", "   :  ") == "2024-06-03T08:05:09"
    assert taken("2024:06:03   :  :  ", "-04:00") == "2024-06-03"
    assert taken("2024:06:03 08:05:09下午".encode(), "") == "2024-06-03T20:05:09"
    assert taken("2000:01:01 00:00:07", "") == "2000-01-01T00:00:07"


@pytest.mark.parametrize(
    "coordinates",
    [
        ("33,30.0S", "70,45.0W"),
        ("33,30,0S", "70,45,0W"),
        ("-33.5", "-70.75"),
        ("33.5S", "70.75 w"),
        ("S 33.5", "W70.75"),
        ("-33.5S", "-70,45W"),
        ("33.5", "70.75", "S", "West"),
        ("33,500000S", "-70,750000"),
        ("33,30,000S", "70,45,000W"),
        ("33 deg 30' 0.00\" S", "70°45'0\" West"),
        ("33/1 30/1 0/0", "70/1 4500/100 0/1", "S", "W"),
    ],
)
def test_coordinates_are_read_as_they_are_written(coordinates):
    assert parse_position(*coordinates) == (-33.5, -70.75)


@pytest.mark.parametrize(
    "coordinates",
    [("0,0.0N", "0,0.0E"), ("91", "0"), ("1", "181"), ("nan", "nan"), ("33,30E", "70,45N"), ("33.5", ""), ("1/0", "2")],
)
def test_impossible_coordinates_are_unknown(coordinates):
    assert parse_position(*coordinates) is None


def test_exif_positions_with_zero_denominators():
    def position(latitude):
        rationals = [tuple(IFDRational(*part) for part in parts) for parts in (latitude, [(70, 1), (45, 1), (0, 0)])]
        return capture(gps={GPS.GPSLatitude: rationals[0], GPS.GPSLongitude: rationals[1], 1: "s", 3: "W"}).position

    assert position([(335, 10), (0, 0), (0, 0)]) == (-33.5, -70.75)
    assert position([(2**32 - 33, 1), (30, 1), (0, 1)]) == (-33.5, -70.75)
    assert position([(0, 0), (0, 0), (0, 0)]) is None
    assert position([(33, 1), (30, 0), (0, 1)]) is None
    assert position([(17056881, 1), (51, 1), (12, 1)]) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_embedded_xmp_with_other_prefixes_and_encodings(encoding):
    placed = "<own:Pantry><rdf:Bag><rdf:li xmp:CreateDate='2020-01-02'/></rdf:Bag></own:Pantry>"
    place = "<exif:GPSLatitude>33°30'S</exif:GPSLatitude><exif:GPSLongitude>\n -70.75\n</exif:GPSLongitude>"
    text = packet("", f"{placed}<xmp:CreateDate>1987-06-05</xmp:CreateDate>{place}").decode()
    text = re.sub(r"\bexif(?=[:=])", "ns1", re.sub(r"\bxmp(?=[:=])", "xap", text))
    assert capture(xmp=text.encode(encoding)) == ("1987-06-05", (-33.5, -70.75))
