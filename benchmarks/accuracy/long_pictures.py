"""Measures the default model's tags on very long pictures, which are joined from the test photos.

It compares squashing a picture whole, the product's grid of four windows, and an upper bound that costs many passes:
each word's highest score over windows that cover the picture and are scored separately.
"""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
from PIL import Image

import gpu_hcp
from benchmarks.support.harness import above, at_most, data_folder, finish
from benchmarks.support.joined_pictures import Labelled, joined

PICTURES = {3: 4, 4: 4, 6: 3, 9: 3, 16: 2, 25: 2}
"""For each aspect ratio, the number of pictures of each kind."""
KINDS = "screenshot", "strip", "panorama", "banner"
LONGEST_BANNER = 6
SEPARATE_RATIO = 1.5
"""The aspect ratio of the windows that are scored separately."""
STRIPES = {"fence", "metal", "pattern"}
"""The words that squashing brings about. No label says whether a photo shows them, so some such tags are right."""


def inputs_of(image: Image.Image, side: int) -> dict[str, list[Image.Image]]:
    """Return what the model is given for one picture, by each method."""
    count = round(max(image.size) / min(image.size) / SEPARATE_RATIO)
    spans = pairwise(np.linspace(0, max(image.size), count + 1).round().astype(int).tolist())
    is_tall = image.height > image.width
    boxes = [(0, start, image.width, end) if is_tall else (start, 0, end, image.height) for start, end in spans]
    return {
        "squashed": [image.resize((side, side), Image.Resampling.BILINEAR)],
        "grid": [image],
        "separate": list(map(image.crop, boxes)),
    }


def counts_of(tags: set[str], picture: Labelled, known: set[str], labelled: set[str]) -> dict[str, int]:
    """Count one picture's confident ``tags``. The model has the words ``known``, and its labels cover ``labelled``."""
    return {
        "pictures": 1,
        "shown": len(picture.prominent & known),
        "found": len(picture.prominent & tags),
        "absent_things": len(tags & labelled - picture.present),
        "stripes": len(tags & STRIPES - picture.present),
        "collage": "collage" in tags,
    }


def main() -> None:
    model, random = gpu_hcp.train(method="zero-shot", device="cpu"), np.random.default_rng(0)
    words, things = np.array(model.concepts), set((data_folder() / "everyday/words.txt").read_text().splitlines())
    totals: dict[str, dict[str, Counter]] = defaultdict(lambda: defaultdict(Counter))
    for ratio, count in PICTURES.items():
        for kind in (KINDS if ratio <= LONGEST_BANNER else KINDS[:-1]) * count:
            picture = joined(kind, ratio, "test", random)
            inputs = inputs_of(picture.image, model.record.decode_options.side)
            _, scores = model.scores([image for images in inputs.values() for image in images], workers=1)
            parts = np.split(scores, np.cumsum([len(images) for images in inputs.values()])[:-1])
            for method, part in zip(inputs, parts, strict=True):
                tags = set(words[part.max(0) >= model.thresholds].tolist())
                counts = counts_of(tags, picture, set(model.concepts), set() if kind == "panorama" else things)
                for group in ("all", f"ratio {ratio}", kind):
                    totals[group][method].update(counts | {"passes": len(part)})
    figures = {
        group: {method: {"recall": counts["found"] / counts["shown"], **counts} for method, counts in methods.items()}
        for group, methods in totals.items()
    }
    report(figures)


def report(figures: dict) -> None:
    grid, squashed = figures["all"]["grid"], figures["all"]["squashed"]
    targets = [
        above("recall of the grid, against squashing", grid["recall"], squashed["recall"]),
        at_most("tags of absent things, against squashing", grid["absent_things"], squashed["absent_things"]),
    ]
    finish("long_pictures", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
