"""``duplicates`` at its default on all of Corel5k and OSR, with one copy planted of each of their test photos.

The method was tuned on copies of training photos. It does not depend on the model, so a tiny one makes the index.
"""

import json
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

import gpu_hcp
from benchmarks.support import corpus, stand_ins
from benchmarks.support.harness import at_least, data_folder, finish, run_command


def half(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2))


def cropped(image: Image.Image, *shares: float) -> Image.Image:
    left, top, right, bottom = np.rint(np.tile(image.size, 2) * shares).astype(int)
    return image.crop((left, top, image.width - right, image.height - bottom))


KINDS = {
    "half size": (half, 85),
    "quality 40": (lambda image: image, 40),
    "5% off each side": (lambda image: cropped(image, *[0.05] * 4), 85),
    "5% off two sides": (lambda image: cropped(image, 0.05, 0.05, 0, 0), 85),
    "all three at once": (lambda image: half(cropped(image, *[0.05] * 4)), 40),
    "brightened by 20%": (lambda image: ImageEnhance.Brightness(image).enhance(1.2), 85),
}
NO_TARGET = "brightened by 20%"


def main() -> None:
    sets = [data_folder() / name / "images" for name in corpus.FILES]
    originals = [image.path for name in corpus.FILES for image in corpus.labels(name, "test").images]
    with tempfile.TemporaryDirectory() as name:
        folder, planted = Path(name), {}
        (folder / "copies").mkdir()
        for number, original in enumerate(originals):
            kind, copy = list(KINDS)[number % len(KINDS)], folder / f"copies/{number}.jpg"
            KINDS[kind][0](Image.open(original)).save(copy, quality=KINDS[kind][1])
            planted[frozenset([str(original), str(copy)])] = kind
        tiny = stand_ins.write_backbone(folder / "backbone", "tiny siglip")
        model = gpu_hcp.train(method="zero-shot", features=tiny, vocabulary=["sea"])
        rows = gpu_hcp.Index.create(folder / "index", model, regions=0).update([*sets, folder / "copies"]).indexed
        done, groups = run_command("duplicates", folder / "index"), defaultdict(list)
    for record in map(json.loads, done.out.splitlines()):
        groups[record["group"]].append(record["image"])
    pairs = {frozenset(pair) for group in groups.values() for pair in combinations(group, 2)}
    source = {copy: original for original, copy in (sorted(pair, key=lambda each: name in each) for pair in planted)}
    own = {frozenset(Path(source.get(image, image)).name for image in pair) for pair in pairs - planted.keys()}
    found = {kind: np.mean([pair in pairs for pair in planted if planted[pair] == kind]) for kind in KINDS}
    figures = {
        "rows": rows,
        "seconds": done.seconds,
        "found": found,
        "pairs": {"planted": len(planted), "reported": len(pairs), "not_planted": len(pairs - planted.keys())},
        "pairs_of_the_sets": sorted(" ".join(sorted(pair)) for pair in own),
    }
    targets = [
        at_least("copies found", np.mean([share for kind, share in found.items() if kind != NO_TARGET]), 0.98),
        at_least("reported pairs that were planted", len(pairs & planted.keys()) / len(pairs), 0.98),
    ]
    finish("duplicates", figures, targets)


if __name__ == "__main__":
    main()
