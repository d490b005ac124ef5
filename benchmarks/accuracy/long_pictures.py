"""Measures the default model's tags on very long pictures, which are joined from the test photos.

It compares squashing each picture whole, the product's windows, and the tags that ``rescore`` gives from the stored
embedding and patch code if the picture's file is gone.
"""

from collections import Counter, defaultdict

import numpy as np
from PIL import Image

import gpu_hcp
from benchmarks.support.harness import above, data_folder, finish
from benchmarks.support.joined_pictures import Labelled, joined
from gpu_hcp.features.names import REGIONS
from gpu_hcp.readers import Finder

PICTURES = {3: 4, 4: 4, 6: 3, 9: 3, 16: 2, 25: 2}
"""For each aspect ratio, the number of pictures of each kind."""
KINDS = "screenshot", "strip", "panorama", "banner"
LONGEST_BANNER = 6
STRIPES = {"fence", "metal", "pattern"}
"""The words that squashing brings about. No label says whether a photo shows them, so some such tags are right."""


def scores_of(image: Image.Image, model: gpu_hcp.Model) -> dict[str, np.ndarray]:
    """Return one picture's scores by each method."""
    side = model.record.decode_options.side
    inputs = Finder([image.resize((side, side), Image.Resampling.BILINEAR), image])
    (batch,) = model.score_batches(inputs, regions=REGIONS)
    rescored = model.score_embeddings(batch.embedding[1:], codes=batch.code[1:])["scores"]
    return {"squashed": batch.scores[0], "windows": batch.scores[1], "rescored": rescored[0]}


def counts_of(tags: set[str], picture: Labelled, known: set[str], labelled: set[str]) -> dict[str, int]:
    """Count one picture's confident ``tags``. The model has the words ``known``, and its labels cover ``labelled``."""
    return {
        "pictures": 1,
        "shown": len(picture.prominent & known),
        "found": len(picture.prominent & tags),
        "absent_things": len(tags & labelled - picture.present),
        "stripes": len(tags & STRIPES - picture.present),
        "tags": len(tags),
        "labelled_things": len(tags & labelled),
    }


def main() -> None:
    model, random = gpu_hcp.train(method="zero-shot", device="cpu"), np.random.default_rng(0)
    words, things = np.array(model.concepts), set((data_folder() / "everyday/words.txt").read_text().splitlines())
    totals: dict[str, dict[str, Counter]] = defaultdict(lambda: defaultdict(Counter))
    for ratio, count in PICTURES.items():
        for kind in (KINDS if ratio <= LONGEST_BANNER else KINDS[:-1]) * count:
            picture = joined(kind, ratio, "test", random)
            for method, scores in scores_of(picture.image, model).items():
                tags = set(words[scores >= model.thresholds].tolist())
                counts = counts_of(tags, picture, set(model.concepts), set() if kind == "panorama" else things)
                for group in ("all", f"ratio {ratio}", kind):
                    totals[group][method].update(counts)
    figures = {
        group: {method: {"recall": counts["found"] / counts["shown"], **counts} for method, counts in methods.items()}
        for group, methods in totals.items()
    }
    report(figures)


def report(figures: dict) -> None:
    ours, squashed = figures["all"]["windows"], figures["all"]["squashed"]
    targets = [above("recall of the windows, against squashing", ours["recall"], squashed["recall"])]
    finish("long_pictures", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
