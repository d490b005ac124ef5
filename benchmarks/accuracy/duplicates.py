"""``duplicates`` at its default on Corel5k, OSR and the everyday photos, with a planted copy of each test photo.

The method was tuned on copies of training photos. It does not depend on the model, so a tiny one makes the index.
The copies have no metadata and no telling names, so the pixels alone must show which file is the original.
A pair that was not planted counts as real only if a judge that shares nothing with the method says so.
"""

import json
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageEnhance

import gpu_hcp
from benchmarks.support import corpus, stand_ins
from benchmarks.support.harness import at_least, check, data_folder, finish, run_command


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
LEAST_CORRELATION = 0.8


def is_one_picture(first: str, second: str) -> bool:
    """Whether their finest detail agrees at full size, once OpenCV has aligned them by SIFT points."""
    a, b = (cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in (first, second))
    (points, looks), (others, other_looks) = (
        cv2.SIFT_create(contrastThreshold=0.01).detectAndCompute(each, None) for each in (a, b)
    )
    matches = cv2.BFMatcher(crossCheck=True).match(looks, other_looks)
    ends = np.float32([(points[match.queryIdx].pt, others[match.trainIdx].pt) for match in matches])
    warp = cv2.estimateAffine2D(ends[:, 0].copy(), ends[:, 1].copy(), ransacReprojThreshold=1.5)[0]
    if warp is None:
        return False
    moved, inside = (cv2.warpAffine(each, warp, b.shape[::-1]) for each in (a, np.ones_like(a)))
    inside = cv2.erode(inside, np.ones((21, 21)), borderValue=0) > 0
    fine = [
        np.subtract(*(cv2.GaussianBlur(np.float32(each), (0, 0), sigma) for sigma in (1, 2))) for each in (moved, b)
    ]
    return inside.mean() > 0.5 and np.corrcoef(fine[0][inside], fine[1][inside])[0, 1] >= LEAST_CORRELATION


def main() -> None:
    sets = [data_folder() / name / "images" for name in corpus.FILES]
    originals = [image.path for name in corpus.FILES for image in corpus.labels(name, "test").images]
    check(sum(map(is_one_picture, map(str, originals[::5]), map(str, originals[1::5]))) < 3, "a judge that can say no")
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
    offered = set()
    for record in map(json.loads, done.out.splitlines()):
        groups[record["group"]].append(record["image"])
        if record["keep"] is False:
            offered.add(record["image"])
    pairs = {frozenset(pair) for group in groups.values() for pair in combinations(group, 2)}
    source = {copy: original for original, copy in (sorted(pair, key=lambda each: name in each) for pair in planted)}
    others = [sorted(source.get(image, image) for image in pair) for pair in pairs - planted.keys()]
    false = [pair for pair in others if not is_one_picture(*pair)]
    found = {kind: np.mean([pair in pairs for pair in planted if planted[pair] == kind]) for kind in KINDS}
    with_copies = [group for group in groups.values() if source.keys() & group]
    # Some photos are in the collections twice, and either of them will do.
    original_kept = np.mean([group[0] not in source for group in with_copies])
    figures = {
        "rows": rows,
        "seconds": done.seconds,
        "found": found,
        "copies_offered": len(offered & source.keys()) / len(source),
        "groups": {"with_a_planted_copy": len(with_copies), "original_kept": original_kept},
        "pairs": {"planted": len(planted), "reported": len(pairs), "not_planted": len(others), "false": len(false)},
        "false_pairs": sorted({" ".join(Path(image).name for image in pair) for pair in false}),
    }
    targets = [
        at_least("copies found", np.mean([share for kind, share in found.items() if kind != NO_TARGET]), 0.98),
        at_least("groups that keep the original", original_kept, 0.98),
        at_least("reported pairs that are real", 1 - len(false) / len(pairs), 0.98),
    ]
    finish("duplicates", figures, targets)


if __name__ == "__main__":
    main()
