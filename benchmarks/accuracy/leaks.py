"""``duplicates --against --similar``, with altered copies of test photos planted among the training photos.

The method was tuned with copies of training photos and another seed. A tiny model makes the indexes, as sketches need
none. A pair that was not planted counts as real only if the judge of ``duplicates.py`` says so, in some orientation.
"""

import json
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import gpu_hcp
from benchmarks.accuracy.duplicates import cropped, is_one_picture
from benchmarks.support import corpus, stand_ins
from benchmarks.support.harness import at_least, finish, run_command

SEED = 2
Random = np.random.Generator


def mirrored(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(image) if random.random() < 0.75 else ImageOps.flip(image)


def turned(image: Image.Image, random: Random) -> Image.Image:
    return image.rotate(90 * int(random.integers(1, 4)), expand=True)


def _fill(random: Random) -> tuple[int, ...]:
    return [(0, 0, 0), (255, 255, 255), (114, 114, 114), tuple(random.integers(0, 256, 3).tolist())][random.integers(4)]


def bordered(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.expand(image, round(random.uniform(0.03, 0.15) * min(image.size)), _fill(random))


def letterboxed(image: Image.Image, random: Random) -> Image.Image:
    """Pad to a square, or to 4:3 if it is nearly square already."""
    side = max(image.size)
    return ImageOps.pad(image, (side if side > 1.1 * min(image.size) else side * 4 // 3, side), color=_fill(random))


def cropped_by_a_tenth(image: Image.Image, random: Random) -> Image.Image:
    """Cut a tenth of the width and of the height, divided at random between the sides."""
    left, top = random.uniform(0, 0.1, 2)
    return cropped(image, left, top, 0.1 - left, 0.1 - top)


KINDS = {
    "mirrored": mirrored,
    "turned": turned,
    "padded with a border": bordered,
    "letterboxed": letterboxed,
    "cropped by a tenth": cropped_by_a_tenth,
    "a tenth off each side": lambda image, _: cropped(image, *[0.1] * 4),
    "mirrored and cropped": lambda image, random: mirrored(cropped_by_a_tenth(image, random), random),
}


def plant(originals: list[Path], folder: Path, seed: int) -> dict[str, tuple[str, str]]:
    """Write an altered, resized and recompressed copy of each photo. Return each copy's original and kind."""
    random, planted = np.random.default_rng(seed), {}
    folder.mkdir()
    for number, original in enumerate(originals):
        kind, copy = list(KINDS)[number % len(KINDS)], folder / f"{number}.jpg"
        image = KINDS[kind](Image.open(original).convert("RGB"), random)
        ImageOps.scale(image, random.uniform(0.5, 1)).save(copy, quality=int(random.integers(50, 91)))
        planted[str(copy)] = str(original), kind
    return planted


def is_real(first: str, second: str, scratch: Path) -> bool:
    """Whether the judge finds one picture in the two files, in any orientation."""
    for turn in (None, *Image.Transpose):
        image = Image.open(second).convert("RGB")
        (image if turn is None else image.transpose(turn)).save(scratch)
        if is_one_picture(first, str(scratch)):
            return True
    return False


def main() -> None:
    train, test = (
        [image.path for name in corpus.FILES for image in corpus.labels(name, split).images]
        for split in ("train", "test")
    )
    with tempfile.TemporaryDirectory() as name:
        folder, groups = Path(name), defaultdict(lambda: ([], []))
        planted = plant(test, folder / "copies", SEED)
        tiny = stand_ins.write_backbone(folder / "backbone", "tiny siglip")
        model = gpu_hcp.train(method="zero-shot", features=tiny, vocabulary=["sea"])
        rows = {
            part: gpu_hcp.Index.create(folder / part, model, regions=0).update(photos).indexed
            for part, photos in (("train", [*train, folder / "copies"]), ("test", test))
        }
        done = run_command("duplicates", folder / "train", "--against", folder / "test", "--similar")
        for record in map(json.loads, done.out.splitlines()):
            groups[record["group"]][record["index"] == str(folder / "test")].append(record["image"])
        pairs = {pair for sides in groups.values() for pair in product(*sides)}
        sources = [(planted.get(ours, [ours])[0], theirs) for ours, theirs in pairs]
        others = [pair for pair in sources if pair[0] != pair[1]]
        false = [pair for pair in others if not is_real(*pair, folder / "turned.png")]
    found = defaultdict(list)
    for copy, (original, kind) in planted.items():
        found[kind].append((copy, original) in pairs)
    figures = {
        "rows": rows,
        "seconds": done.seconds,
        "found": {kind: np.mean(hits) for kind, hits in found.items()},
        "pairs": {"planted": len(planted), "reported": len(pairs), "not_planted": len(others), "false": len(false)},
        "false_pairs": sorted({" ".join(Path(image).name for image in pair) for pair in false}),
    }
    targets = [
        at_least("leaked copies found", np.concatenate(list(found.values())).mean(), 0.95),
        at_least("reported pairs that are real", 1 - len(false) / len(pairs), 0.98),
    ]
    finish("leaks", figures, targets)


if __name__ == "__main__":
    main()
