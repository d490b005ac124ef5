"""A shot's frame as a photo: its orientation, shape, colours, date and position. Also Live Photos."""

import io
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from gpu_hcp.decode.metadata import Capture, capture_of
from gpu_hcp.decode.video import find_shots, frame_jpeg, is_live_photo_clip
from gpu_hcp.decode.video.metadata import position_of
from tests.clips import picture, write_clip, write_frames, write_live_photo_clip

PICTURE = picture(0)
APPLE_DATE, APPLE_POSITION = "com.apple.quicktime.creationdate", "com.apple.quicktime.location.ISO6709"


def photo_of(path):
    with path.open("rb") as stream:
        shot = find_shots(stream)[0]
        data = frame_jpeg(stream, shot)
        assert data == frame_jpeg(stream, shot)
    return Image.open(io.BytesIO(data))


def marked(**properties):
    def prepare(track):
        for name, value in properties.items():
            setattr(track.codec_context, name, value)

    return prepare


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix_is_applied(tmp_path, turns, is_mirrored):
    path = write_clip(
        tmp_path / "a.mov", [PICTURE], 0.3, prepare=lambda track: track.set_display_rotation(90 * turns, is_mirrored)
    )
    expected = np.rot90(PICTURE, turns)[:, :: -1 if is_mirrored else 1]
    assert np.abs(np.asarray(photo_of(path), float) - expected).mean() < 12


def test_pixels_are_made_square_before_turning(tmp_path):
    def prepare(track):
        track.codec_context.sample_aspect_ratio = Fraction(4, 3)
        track.set_display_rotation(90)

    assert photo_of(write_clip(tmp_path / "a.mp4", [PICTURE], 0.3, prepare=prepare)).size == (64, 128)


@pytest.mark.parametrize(
    ("size", "matrix", "properties"),
    [
        ((96, 64), "ITU601", {}),
        ((1280, 64), "ITU709", {}),
        ((1280, 64), "ITU601", {"colorspace": 6}),
        ((96, 64), "ITU709", {"colorspace": 1, "color_range": 1}),
        ((96, 64), "ITU709", {"colorspace": 1, "color_range": 2}),
        ((96, 64), "BT2020", {"colorspace": 9}),
    ],
)
def test_the_matrix_and_the_range_are_respected(tmp_path, size, matrix, properties):
    plain = Image.new("RGB", size, (30, 200, 60))
    path = write_clip(tmp_path / "a.mp4", [plain], 0.2, matrix=matrix, prepare=marked(**properties))
    assert photo_of(path).getpixel((40, 30)) == pytest.approx((30, 200, 60), abs=4)


@pytest.mark.parametrize(("transfer", "grey", "white"), [(18, 0.38, 0.75), (16, 0.38, 0.58)])
def test_hdr_is_tone_mapped(tmp_path, transfer, grey, white):
    """The signal levels are those of a grey card and of diffuse white in ITU-R BT.2408."""
    levels = np.full((64, 96, 3), round(255 * grey), np.uint8)
    levels[:, 48:] = round(255 * white)
    prepare = marked(colorspace=9, color_primaries=9, color_trc=transfer)
    path = write_clip(tmp_path / "a.mov", [levels], 0.2, pixel_format="yuv420p10le", matrix="BT2020", prepare=prepare)
    photo = photo_of(path)
    assert photo.getpixel((20, 30)) == pytest.approx((101,) * 3, abs=5)
    assert photo.getpixel((70, 30)) == pytest.approx((248,) * 3, abs=5)


def test_an_interlaced_frame_has_no_combs(tmp_path):
    fields = np.tile(np.uint8([(220,) * 3, (40,) * 3])[:, None], (32, 96, 1))
    photo = photo_of(write_frames(tmp_path / "a.mts", [fields] * 6, options={"flags": "+ildct+ilme"}))
    assert photo.size == (96, 64)
    assert np.asarray(photo).std() < 3


@pytest.mark.parametrize(
    ("name", "metadata", "expected"),
    [
        (
            "apple.mov",
            {
                APPLE_DATE: "2021-03-04T23:30:00-0330",
                "creation_time": "2021-03-05T03:00:09Z",
                APPLE_POSITION: "-33.8568+151.2153+005.100/",
            },
            Capture("2021-03-04T23:30:00-03:30", (-33.8568, 151.2153)),
        ),
        (
            "android.mp4",
            {"creation_time": "2021-03-05T03:00:09Z", "location": "+48.8584-002.2945/"},
            Capture("2021-03-05T03:00:09+00:00", (48.8584, -2.2945)),
        ),
        ("a.mkv", {"creation_time": "2021-03-05T03:00:09Z", "date": "1999"}, Capture("2021-03-05T03:00:09+00:00")),
        ("unset.mp4", {"creation_time": "1970-01-01T00:00:07Z", "location": "+00.0000+000.0000/"}, Capture()),
        ("apple-unset.mov", {APPLE_DATE: "1904-01-01T00:00:00Z", APPLE_POSITION: "nowhere"}, Capture()),
    ],
)
def test_date_and_position_become_exif(tmp_path, name, metadata, expected):
    flags = {"movflags": "use_metadata_tags"} if name.startswith("apple") else {}
    capture = capture_of(
        photo_of(write_clip(tmp_path / name, [PICTURE], 0.2, metadata=metadata, container_options=flags))
    )
    assert capture.taken == expected.taken
    assert capture.position == (expected.position and pytest.approx(expected.position, abs=1e-4))


@pytest.mark.parametrize("text", ["+40.5-075.25/", "+4030-07515/", "+403000.0-0751500.0+12CRSWGS_84/", "+40.5-75.25"])
def test_each_form_of_iso_6709_is_read(text):
    assert position_of(text) == (40.5, -75.25)


def test_a_garbled_position_is_valid_or_none():
    random = np.random.default_rng(0)
    texts = ["+{}{}-{}{}".format(*("".join(random.choice(list("0159.+"), 2)) for _ in range(4))) for _ in range(2000)]
    positions = np.abs(list(filter(None, map(position_of, texts))))
    assert len(positions)
    assert (positions <= (90, 180)).all()
    assert [position_of(text) for text in ("+91.0+010.0/", "+4075-07515/", "+405-07515/", "")] == [None] * 4


@pytest.mark.parametrize(
    ("write", "name", "seconds", "expected"),
    [
        (write_live_photo_clip, "a.mov", 5, True),
        (write_clip, "a.mp4", 3, True),
        (write_clip, "a.mov", 5, False),
        (write_clip, "a.avi", 3, False),
    ],
)
def test_a_live_photos_clip_is_recognised(tmp_path, write, name, seconds, expected):
    assert is_live_photo_clip(io.BytesIO(write(tmp_path / name, [PICTURE], seconds).read_bytes())) is expected
