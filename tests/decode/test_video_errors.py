"""Videos that are damaged, past a limit, or refer to other files."""

import errno
import io
import socket
import subprocess
import sys

import av
import numpy as np
import pytest

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video import container, find_shots, frame_jpeg, packets, sampling, shots
from tests.clips import picture, write_clip, write_frames

PICTURES = [picture(seed) for seed in range(4)]
FAST_START = {"container_options": {"movflags": "faststart"}}


def clip(tmp_path, name="a.mp4", **options):
    return write_clip(tmp_path / name, PICTURES, **options).read_bytes()


def refusal(data):
    with pytest.raises(InputError) as caught:
        find_shots(io.BytesIO(data))
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", FAST_START), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"}), ("a.wmv", {"codec": "wmv2"})],
)
def test_a_file_that_was_cut_is_refused(tmp_path, name, options):
    data = clip(tmp_path, name, **options)
    for share in (0, 0.01, 0.6, 0.8):
        assert "cut short" in refusal(data[: int(share * len(data))])


def test_a_download_whose_end_is_still_zeros_is_refused(tmp_path):
    for data in (clip(tmp_path, **FAST_START), clip(tmp_path, "a.mkv")):
        assert "damaged" in refusal(data[: len(data) * 2 // 3].ljust(len(data), b"\0"))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts", "a.avi"])
def test_random_damage_gives_shots_or_an_input_error(tmp_path, name):
    data, random, outcomes = np.frombuffer(clip(tmp_path, name), np.uint8), np.random.default_rng(0), []
    for _ in range(12):
        damaged = data.copy()
        damaged[random.integers(len(data), size=8)] = random.integers(256, size=8)
        try:
            stream = io.BytesIO(damaged.tobytes())
            outcomes += [frame_jpeg(stream, shot)[:2] == b"\xff\xd8" for shot in find_shots(stream)]
        except InputError as error:
            outcomes.append("video" in str(error))
    assert len(outcomes) >= 12
    assert all(outcomes)


def test_sound_alone_is_refused(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        track, frame = file.add_stream("aac", 8000), av.AudioFrame.from_ndarray(np.zeros((2, 8000), "f"), "fltp")
        frame.sample_rate = 8000
        file.mux(track.encode(frame) + track.encode(None))
    assert "sound but no video" in refusal((tmp_path / "a.mp4").read_bytes())


def test_other_codecs_and_formats_are_refused(tmp_path):
    assert "codec (qtrle)" in refusal(clip(tmp_path, "a.mov", codec="qtrle", pixel_format="rgb24"))
    assert "not a video" in refusal(clip(tmp_path, "a.nut"))


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    write_clip(tmp_path / "other.mts", PICTURES)
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for target in ("other.mts", f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"):
            for name, text in {
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{target}\n#EXT-X-ENDLIST\n",
                "a.mp4": f"ffconcat version 1.0\nfile {target}\n",
            }.items():
                (tmp_path / name).write_text(text)
                with open(name, "rb") as stream, pytest.raises(InputError, match="playlists are not"):
                    find_shots(stream)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (packets, "MAX_FRAMES", 30),
        (container, "MAX_PIXELS", 6000),
        (shots, "MAX_SHOTS", 3),
        (sampling, "MAX_GROUP_FRAMES", 10),
        (sampling, "MAX_GROUP_BYTES", 100),
        (sampling, "MAX_DECODED_PIXELS", -(10**12)),
    ],
)
def test_each_limit_is_enforced(tmp_path, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    assert "limit of" in refusal(clip(tmp_path, "a.mkv"))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_past_12_hours_is_refused(tmp_path, name):
    path = write_frames(tmp_path / name, PICTURES, rate=1, timestamps=[0, 15_000, 30_000, 45_000])
    assert "12 hours" in refusal(path.read_bytes())


@pytest.mark.parametrize("reads", [0, 2, 5])
def test_the_streams_own_error_passes(tmp_path, reads):
    class Failing(io.BytesIO):
        left = reads

        def read(self, count):
            self.left -= 1
            if self.left < 0:
                raise OSError(errno.EIO, "the disk failed")
            return super().read(min(count, 1000))

    with pytest.raises(OSError, match="the disk failed"):
        find_shots(Failing(clip(tmp_path, "a.mts")))


def test_importing_the_package_does_not_import_pyav():
    script = "import sys, gpu_hcp.decode.video; print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
