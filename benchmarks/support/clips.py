"""Films that are joined from photos, with pans, zooms, a moving object, grain, dissolves and fades."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from benchmarks.support.harness import data_folder

RATE = 30
TOLERANCE_SECONDS = 0.15


class Change(NamedTuple):
    """A ``cut``, a ``dissolve`` or a ``fade`` through black, and the frames that it lasts."""

    kind: str
    frame: int
    reach: int
    """Frames to either side of ``frame``."""

    def matches(self, seconds: float, rate: float = RATE) -> bool:
        return abs(seconds - self.frame / rate) <= self.reach / rate + TOLERANCE_SECONDS


class Take:
    """A hand-held camera that rests on a photo, pans over it or zooms in. In one take of three, something moves."""

    def __init__(self, photo: Path, size: tuple[int, int], frames: int, random: np.random.Generator) -> None:
        canvas = Image.open(photo).convert("RGB").resize((2 * size[0], 2 * size[1]), Image.Resampling.BICUBIC)
        # An enlarged photo lacks the fine detail that makes a camera's key frames large.
        detail = random.integers(-6, 7, (canvas.height, canvas.width, 1), np.int16)
        self._canvas = Image.fromarray((np.asarray(canvas) + detail).clip(0, 255).astype(np.uint8))
        self._size, self._frames, self._phases = size, frames, random.uniform(0, 6, 2)
        corner, travel = random.uniform(0.02, 0.48, 2), min(1, frames / RATE / 2)
        self._first, self._last = np.array(
            [
                [(0.05, 0.05, 0.9), (0.05, 0.05, 0.9)],
                [(0.02, corner[1], 0.5), (0.02 + 0.46 * travel, corner[0] * travel + corner[1] * (1 - travel), 0.5)],
                [(0.05, 0.05, 0.9), (*(0.05 + (corner - 0.05) * travel), 0.9 - 0.4 * travel)],
            ][random.integers(3)]
        )
        self._object = canvas.resize((size[0] // 5, size[1] // 2)) if random.random() < 1 / 3 else None

    def frame(self, number: int) -> Image.Image:
        progress = np.clip(number / self._frames, 0, 1)
        *corner, span = self._first + progress * (self._last - self._first)
        corner = np.array(corner) + 0.004 * np.sin(self._phases + number * np.array([0.11, 0.17]))
        box = np.concatenate([corner, corner + span]) * (self._canvas.size * 2)
        image = self._canvas.resize(self._size, Image.Resampling.BILINEAR, tuple(box))
        if self._object:
            image.paste(self._object, (int((1.2 * progress - 0.2) * image.width), image.height // 3))
        return image


class Film:
    """Shots of the given ``seconds``, from the photos of a split of ``everyday``. Some changes are gradual."""

    def __init__(self, split: str, seed: int, seconds: Sequence[float], size: tuple[int, int]) -> None:
        folder, self._size, self._seed = data_folder() / "everyday", size, seed
        names = [image["file_name"] for image in json.loads((folder / f"{split}.json").read_text())["images"]]
        random = np.random.default_rng(seed)
        self._photos = [folder / "images" / name for name in random.choice(names, len(seconds), replace=False)]
        self._lengths = np.rint(np.array(seconds) * RATE).astype(int)
        self.changes = []
        for shot, frame in enumerate(self._lengths.cumsum()[:-1]):
            has_room = self._lengths[shot : shot + 2].min() >= 2 * RATE
            kind = str(random.choice(["cut", "dissolve", "fade"], p=[0.6, 0.2, 0.2])) if has_room else "cut"
            self.changes.append(Change(kind, int(frame), 0 if kind == "cut" else int(random.integers(6, 23))))

    def frames(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng(self._seed)
        grain = random.integers(0, 4, (7, *self._size[::-1], 3), np.uint8)
        for number, image in enumerate(self._images(random)):
            yield np.minimum(np.asarray(image), 252) + grain[random.integers(7) if number % 2 else number % 7]

    def _images(self, random: np.random.Generator) -> Iterator[Image.Image]:
        takes = (Take(photo, self._size, n, random) for photo, n in zip(self._photos, self._lengths, strict=True))
        take, start, number, black = next(takes), 0, 0, Image.new("RGB", self._size)
        for change, following in zip(self.changes, takes, strict=True):
            for number in range(number, change.frame + change.reach):  # noqa: B020
                image, share = take.frame(number - start), (number - change.frame + 0.5) / (change.reach or 0.1)
                if share > -1:
                    other = following.frame(number - change.frame)
                    if change.kind == "fade":
                        image = Image.blend(black, image if share < 0 else other, abs(share))
                    else:
                        image = Image.blend(image, other, (share + 1) / 2)
                yield image
            take, start, number = following, change.frame, number + 1
        yield from map(take.frame, range(number - start, self._lengths[-1]))


def encode(path: Path, frames: Iterator[np.ndarray], options: dict[str, str]) -> None:
    """Write H.264 with x264's preset ``veryfast``, which uses B-frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(draft := path.with_stem("draft-" + path.stem)), "w") as container:
        track = container.add_stream("libx264", RATE, options={"preset": "veryfast", **options})
        track.codec_context.thread_count = 1
        for number, pixels in enumerate(frames):
            if not number:
                track.height, track.width = pixels.shape[:2]
            container.mux(track.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(track.encode(None))
    draft.rename(path)


def matched(changes: Sequence[Change], starts: Sequence[float], rate: float = RATE) -> list[bool]:
    """Return whether each change is found. A shot's start counts for one change at most."""
    left, found = list(starts), []
    for change in changes:
        start = next((start for start in left if change.matches(start, rate)), None)
        found.append(start is not None)
        if start is not None:
            left.remove(start)
    return found
