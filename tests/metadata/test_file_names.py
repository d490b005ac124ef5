"""Dates in file names."""

import random
import uuid
from datetime import date, timedelta

import pytest

from gpu_hcp.metadata.file_names import date_in_name

NAMES = {
    "2020-03-14": (
        *("IMG-20200314-WA0003.jpg", "VID-20200314-WA0001.mp4", "2020-03-14.jpg", "2020-03-14_001.jpg"),
        *(
            "Screenshot 2020-03-14 at 25.61.00.png",
            "20200314 Birthday.jpg",
            "Scan_20200314.png",
            "party 2020.03.14.jpg",
        ),
        *("WP_20200314_001.jpg", "Screenshot_20200314_Maps.png", "IMG_20200314_0001.jpg", "2020-03-14-0042.jpg"),
    ),
    "2020-03-14T20:15:07": (
        *("Screenshot_20200314-201507.png", "Screenshot_20200314-201507_Chrome.jpg", "20200314_201507.jpg"),
        *("Screenshot_2020-03-14-20-15-07-123_com.android.chrome.jpg", "20200314_201507(0).jpg"),
        *("signal-2020-03-14-201507.jpg", "signal-2020-03-14-20-15-07-123.jpg", "signal-2020-03-14-201507_002.jpeg"),
        *("photo_2020-03-14_20-15-07.jpg", "photo_12@14-03-2020_20-15-07.jpg", "IMG_20200314_201507_123.jpg"),
        *("Screen Shot 2020-03-14 at 8.15.07 PM.png", "Screenshot 2020-03-14 at 8.15.07\u202fPM (2).png"),
        *("Bildschirmfoto 2020-03-14 um 20.15.07.png", "Capture d\u2019e\u0301cran 2020-03-14 a\u0300 20.15.07.png"),
        *("Captura de pantalla 2020-03-14 a las 8.15.07 p.\xa0m..png", "스크린샷 2020-03-14 오후 8.15.07.png"),
        *("Captura de Pantalla 2020-03-14 a la(s) 20.15.07.png", "截屏2020-03-14 下午8.15.07.png"),
        *("Screenshot 2020-03-14 201507.png", "Screenshot from 2020-03-14 20-15-07.png", "2020-03-14 20.15.07-1.jpg"),
        *("WhatsApp Image 2020-03-14 at 20.15.07 (1).jpeg", "WIN_20200314_20_15_07_Pro.jpg", "IMG20200314201507.jpg"),
        *("00100lrPORTRAIT_00100_BURST20200314201507123_COVER.jpg", "DJI_20200314201507_0001_D.JPG"),
        *(
            "MVIMG_20200314_201507.jpg",
            "20200314201507.jpg",
            "2020-03-14T20:15:07.jpg",
            "KakaoTalk_20200314_201507123.jpg",
        ),
    ),
    "2020-03-14T20:15:07Z": (
        *("PXL_20200314_201507123.MP.jpg", "20200314_201507123_iOS.heic", "2020-03-14_20-15-07_UTC.jpg"),
        *("FB_IMG_1584216907123.jpg", "mmexport1584216907123.jpg"),
    ),
    "1965-07-04": ("1965-07-04 picnic.tif",),
    None: (
        *("IMG_2020.jpg", "DSC20200314.jpg", "20200314.jpg", "000020200314.jpg", "COCO_val2014_000020100314.jpg"),
        *("2008_000123.jpg", "20100314_8f3a2b1c9d_o.jpg", "20100314_abcdefabcd.jpg", "2010031412_1234567890.jpg"),
        *("n02010314_20100314.JPEG", "ILSVRC2012_val_00010314.JPEG", "1584216907123.jpg", "frame_20100314.png"),
        *("a3f20200314201507bc9.jpg", "20100314-1234-4abc-8def-123456789012.jpg", "20100314_123456789012_n.jpg"),
        *("2020-02-30.jpg", "IMG-20201314-WA0003.jpg", "IMG_20990314_201507.jpg", "IMG_19700101_000012.jpg"),
        *("12020-03-14.jpg", "2020-03-145.jpg", "1920x1080.jpg", "2020-03.jpg", "14-03-20.jpg", "DSC_2020_03_1.jpg"),
    ),
}


@pytest.mark.parametrize("expected", NAMES)
def test_names_give_their_dates(expected):
    assert {name: date_in_name(name) for name in NAMES[expected]} == dict.fromkeys(NAMES[expected], expected)


def test_today_is_a_date_and_next_week_is_not():
    assert date_in_name(f"{date.today()}.jpg") == str(date.today())
    assert date_in_name(f"{date.today() + timedelta(days=7)}.jpg") is None


def test_identifiers_that_hold_a_date_by_chance_give_none():
    rng = random.Random(0)
    for _ in range(2000):
        day = f"{date(2000, 1, 1) + timedelta(days=rng.randrange(9000)):%Y%m%d}"
        digest, at = rng.randbytes(16).hex(), rng.randrange(24)
        digest = digest[:at] + day + digest[at + 8 :]
        for stem in (digest, uuid.UUID(digest), f"{day}_{rng.randbytes(5).hex()}_b", day.zfill(12), f"img_{day}"):
            assert date_in_name(f"{stem}.jpg") is None, stem
