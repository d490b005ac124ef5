"""Times ``gpu-hcp index --videos`` on ten minutes of 1080p H.264 with 100 shots, beside ffmpeg decoding the clip.

A clip is ten copies of a film of one minute and ten shots, at 6 Mbit/s with B-frames. One has x264's default key
frames, at cuts and at least every 250 frames. The other has one every second and none at cuts, as a phone's has.
"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import gpu_hcp
from benchmarks.support.clips import RATE, Change, Film, encode, matched
from benchmarks.support.harness import CACHE, at_most, check, finish, race, run_command
from gpu_hcp.decode.video import find_shots, frame_jpeg

SECONDS, COPIES = (4.3, 8.1, 2.6, 6.5, 11.2, 3.4, 5.7, 7.9, 4.8, 5.5), 10
KEY_FRAMES = {"at_cuts": {}, "every_second": {"g": str(RATE), "sc_threshold": "0"}}
FFMPEG = ("ffmpeg", "-nostdin", "-loglevel", "error")


def clip_with(key_frames: str) -> tuple[Path, list[Change]]:
    """Return the clip, which is made on first use, and its changes of shot."""
    film, clip = Film("test", 2, SECONDS, (1920, 1080)), CACHE / "videos" / f"{key_frames}.mp4"
    if not clip.exists():
        encode(minute := clip.with_stem(f"{key_frames}-minute"), film.frames(), {"b": "6M", **KEY_FRAMES[key_frames]})
        draft = clip.with_stem(f"draft-{key_frames}")
        subprocess.run([*FFMPEG, "-y", "-stream_loop", str(COPIES - 1), "-i", minute, "-c", "copy", draft], check=True)
        draft.rename(clip)
        minute.unlink()
    changes = [
        change._replace(frame=change.frame + copy * 60 * RATE)
        for copy in range(COPIES)
        for change in (Change("cut", 0, 0), *film.changes)
    ]
    return clip, changes


def cpu_seconds(clip: Path, changes: list[Change]) -> dict[str, float]:
    """Check the shots, and return their number and the CPU time of finding them and of making their JPEGs."""
    with clip.open("rb") as stream:
        start = time.process_time()
        shots = find_shots(stream)
        middle = time.process_time()
        for shot in shots:
            frame_jpeg(stream, shot)
    found = sum(matched(changes, [shot.start for shot in shots]))
    check(found >= 95 and len(shots) - found < 10, "95 of the 100 shots, and under 10 others")
    return {"shots": len(shots), "find_shots_cpu": middle - start, "frame_jpeg_cpu": time.process_time() - middle}


def measure(key_frames: str, out: Path) -> dict:
    clip, changes = clip_with(key_frames)
    parts = cpu_seconds(clip, changes)

    def index() -> None:
        shutil.rmtree(out, ignore_errors=True)
        run_command("index", clip, "--videos", "--out", out, "--device", "cpu")

    def decode() -> None:
        subprocess.run([*FFMPEG, "-i", clip, "-f", "null", "-"], check=True)

    index()
    check(len(gpu_hcp.Index.open(out, "cpu")) == parts["shots"], "a row for each shot")
    return {**parts, "megabytes": clip.stat().st_size / 1e6, **race({"index": index, "ffmpeg": decode}, rounds=3)}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        figures = {name: measure(name, Path(folder, "clip.idx")) for name in KEY_FRAMES}
    targets = [
        at_most(f"time over ffmpeg's, key frames {name}", times["index"]["median"] / times["ffmpeg"]["median"], 1)
        for name, times in figures.items()
    ]
    finish("videos", figures, targets, peers=("av",))


if __name__ == "__main__":
    main()
