"""Measures how many changes of shot are found, and how many are made up, in films joined from photos and in real video.

Settings are chosen with ``--train``, which uses other photos and other seeds, and leaves out the real video.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.support.clips import RATE, Change, Film, encode, matched
from benchmarks.support.harness import CACHE, at_least, at_most, data_folder, finish, show_table
from gpu_hcp.decode.video import find_shots

ENCODINGS = {
    "key frames at cuts": {},
    "key frames every second": {"g": "30", "sc_threshold": "0", "b": "300k"},
    "key frames every 8 s, no B-frames": {"g": "240", "sc_threshold": "0", "bf": "0"},
    "key frames every 2 s, constant rate": {
        "g": "60",
        "sc_threshold": "0",
        "b": "200k",
        "maxrate": "200k",
        "bufsize": "100k",
    },
    "only key frames": {"g": "1"},
}
SHOTS, SIZE = 61, (320, 180)
BIKES = [Change("cut", frame, 0) for frame in (30, 76, 137, 187, 242)]


def films(split: str) -> Iterator[tuple[str, Path, list[Change]]]:
    """Yield a film for each encoding. One shot in ten lasts under a second, and the others up to six."""
    for seed, (name, options) in enumerate(ENCODINGS.items(), {"train": 0, "test": 100}[split]):
        random = np.random.default_rng(seed)
        seconds = np.where(random.random(SHOTS) < 0.1, random.uniform(0.3, 1, SHOTS), random.uniform(1, 6, SHOTS))
        film, path = Film(split, seed, list(seconds), SIZE), CACHE / "videos" / f"{split}-{seed}.mp4"
        if not path.exists():
            encode(path, film.frames(), options)
        yield name, path, film.changes


def counts_of(path: Path, changes: list[Change], rate: float = RATE) -> Counter:
    with path.open("rb") as stream:
        starts = [shot.start for shot in find_shots(stream)[1:]]
    found = matched(changes, starts, rate)
    counts = Counter(changes=len(changes), found=sum(found), extra=len(starts) - sum(found))
    for change, is_found in zip(changes, found, strict=True):
        counts.update({f"{change.kind}s": 1, f"{change.kind}s_found": int(is_found)})
    return counts


def main() -> None:
    split = "train" if "--train" in sys.argv else "test"
    figures, joined = {name: counts_of(path, changes) for name, path, changes in films(split)}, Counter[str]()
    for counts in figures.values():
        joined.update(counts)
    totals = {"joined films": joined}
    if split == "test":
        totals["bikes.mp4"] = counts_of(data_folder() / "formats/video/bikes.mp4", BIKES, 25)
    figures |= totals
    show_table("Changes of shot", ["video", *joined], [[name, *(c[n] for n in joined)] for name, c in figures.items()])
    if split == "test":
        targets = [at_least(f"share found in {name}", c["found"] / c["changes"], 0.95) for name, c in totals.items()]
        targets += [at_most(f"share extra in {name}", c["extra"] / c["changes"], 0.1) for name, c in totals.items()]
        finish("shots", figures, targets, peers=("av",), quiet=True)


if __name__ == "__main__":
    main()
