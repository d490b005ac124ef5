"""Shots, and the frames that stand for them."""

import io
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from gpu_hcp.decode.video import find_shots, frame_jpeg, packets
from tests.clips import picture, write_clip, write_frames

PICTURES = [picture(seed) for seed in range(4)]


@pytest.fixture
def decoded(monkeypatch):
    """Collect what the decoder is given."""
    calls, decode = [], packets.decode
    monkeypatch.setattr(packets, "decode", lambda *arguments: calls.append(arguments) or decode(*arguments))
    return calls


def read(path):
    """Return the starts and the end, and which picture each shot's frame is, or None."""
    stream = io.BytesIO(path.read_bytes())
    shots = find_shots(stream)
    assert shots[0].start == 0
    assert all(one.end == other.start > one.start + 0.01 for one, other in pairwise(shots))
    assert all(0 <= shot.frame < 2**62 for shot in shots)
    frames = [np.asarray(Image.open(io.BytesIO(frame_jpeg(stream, shot))), float) for shot in shots]
    shown = [next((n for n, p in enumerate(PICTURES) if np.abs(frame - p).mean() < 20), None) for frame in frames]
    return [shot.start for shot in shots] + [shots[-1].end], shown


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("scene-cuts.mp4", {"key_interval": 250, "options": {"sc_threshold": "40"}}),
        ("one-key-frame.mov", {"key_interval": 250}),
        ("open-groups.mp4", {"options": {"x264-params": "open-gop=1"}}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov+delay_moov"}}),
        ("hevc.mp4", {"codec": "libx265", "options": {"x265-params": "log-level=none:pools=none"}}),
        ("a.mkv", {}),
        ("a.m2ts", {}),
        ("a.flv", {}),
        ("a.avi", {}),
        ("a.3gp", {"codec": "mpeg4"}),
        ("a.webm", {"codec": "libvpx-vp9", "options": {"deadline": "realtime"}}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.mpg", {"codec": "mpeg2video", "rate": 25, "options": {"bf": "2"}}),
        ("intra.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
        ("intra.mov", {"codec": "prores", "pixel_format": "yuv422p10le"}),
    ],
)
def test_shots_are_found_in_each_format(tmp_path, name, options):
    times, shown = read(write_clip(tmp_path / name, PICTURES, [1.6, 2.2, 0.6, 1.6], **options))
    assert shown == [0, 1, 2, 3]
    assert times == pytest.approx([0, 1.6, 3.8, 4.4, 6], abs=0.21)


@pytest.mark.parametrize("seed", range(6))
def test_cuts_are_found_wherever_the_key_frames_are(tmp_path, seed):
    random = np.random.default_rng(seed)
    seconds, order = random.integers(4, 25, 4) / 10, list(random.permutation(4))
    path = write_clip(tmp_path / "a.mp4", [PICTURES[n] for n in order], seconds, key_interval=random.integers(1, 40))
    assert read(path) == (pytest.approx([0, *seconds.cumsum()], abs=0.11), order)


@pytest.mark.parametrize("key_interval", [1, 60])
def test_a_brief_shot_between_like_key_frames_is_found_but_a_flash_is_not(tmp_path, key_interval):
    pictures = [PICTURES[0], PICTURES[1], PICTURES[0], PICTURES[2], PICTURES[0]]
    path = write_clip(tmp_path / "a.mp4", pictures, [0.7, 0.4, 1.4, 1 / 15, 1.7], rate=30, key_interval=key_interval)
    assert read(path)[1] == [0, 1, 0]


def test_fades_and_dissolves_divide_shots_and_are_not_their_frames(tmp_path):
    black, frames = np.zeros_like(PICTURES[0]), []
    for one, other in pairwise([black, black, *[PICTURES[0]] * 3, *[PICTURES[1]] * 3, black, *[PICTURES[2]] * 3]):
        frames += [np.uint8(one * (1 - share) + other * share) for share in np.arange(10) / 10]
    times, shown = read(write_frames(tmp_path / "a.mp4", frames))
    assert shown == [0, 1, 2]
    assert times == pytest.approx([0, 4.5, 8, 11], abs=0.3)


def test_a_pan_is_one_shot(tmp_path):
    wide = np.hstack(PICTURES)
    assert len(read(write_frames(tmp_path / "a.mp4", [wide[:, x : x + 96] for x in range(0, 280, 4)]))[1]) == 1


@pytest.mark.parametrize("key_interval", [40, 250])
def test_cuts_at_key_frames_are_found_without_decoding_whole_groups(tmp_path, decoded, key_interval):
    path = write_clip(tmp_path / "a.mp4", PICTURES, 4, key_interval=key_interval, options={"sc_threshold": "40"})
    assert [shot.start for shot in find_shots(io.BytesIO(path.read_bytes()))] == [0, 4, 8, 12]
    assert len(decoded) < 130


def test_plain_colours_are_shots_and_a_black_video_has_one(tmp_path):
    colours = [np.full((64, 96, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255), (0, 0, 0))]
    assert read(write_clip(tmp_path / "a.mp4", colours[:2]))[0] == pytest.approx([0, 1, 2], abs=0.11)
    assert read(write_clip(tmp_path / "b.mp4", colours[2:]))[0] == [0, 1]


@pytest.mark.parametrize("key_interval", [10, 1000])
def test_a_long_shot_is_divided_evenly(tmp_path, key_interval):
    path = write_clip(tmp_path / "a.mp4", PICTURES[:1], 45, rate=2, key_interval=key_interval)
    assert read(path) == ([0, 15, 30, 45], [0, 0, 0])
    with path.open("rb") as stream:
        assert len({frame_jpeg(stream, shot) for shot in find_shots(stream)}) == 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
def test_times_follow_a_variable_rate_and_count_from_the_first_frame(tmp_path, name):
    stamps = [*range(500, 510), *range(510, 540, 5), *range(540, 550)]
    path = write_frames(tmp_path / name, np.repeat(PICTURES[:3], [10, 6, 10], 0), timestamps=stamps)
    assert read(path) == (pytest.approx([0, 1, 4, 5], abs=0.11), [0, 1, 2])


def test_what_an_edit_list_leaves_out_has_no_shot(tmp_path):
    path = write_frames(tmp_path / "a.mp4", np.repeat(PICTURES[:3], 10, 0), timestamps=range(-13, 17), key_interval=25)
    assert read(path) == (pytest.approx([0, 0.7, 1.7]), [1, 2])


def test_time_runs_on_where_recordings_were_joined(tmp_path):
    halves = [write_clip(tmp_path / "a.mts", half, 2).read_bytes() for half in (PICTURES[:2], PICTURES[2:])]
    (tmp_path / "a.mts").write_bytes(b"".join(halves))
    assert read(tmp_path / "a.mts") == (pytest.approx([0, 2, 4, 6, 8], abs=0.11), [0, 1, 2, 3])


def test_few_frames_are_decoded_and_progress_is_reported(tmp_path, decoded):
    path, calls = write_clip(tmp_path / "a.mp4", PICTURES[:2], 10.5), []
    assert len(find_shots(io.BytesIO(path.read_bytes()), lambda: calls.append(1))) == 2
    assert len(decoded) < 50
    assert len(calls) >= 210
