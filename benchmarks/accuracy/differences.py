"""``report --against`` on random halves of Flickr8k, as they are and with the dogs on snow thinned out of one.

The captions say which photos show a dog on snow, so the tags play no part in planting the difference. It counts as
found if one of the first three differences is commoner in the whole half, and more than half of its photos there are
dogs on snow. It counts as named if that difference also has both ``snow`` and ``dog`` or a breed among its concepts.
"""

import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.support.corpus import indexed
from benchmarks.support.flickr import flickr_captions
from benchmarks.support.harness import at_least, at_most, finish
from benchmarks.support.partial_indexes import confident_scores, index_of_scores
from gpu_hcp import Index

PLANTED_SPLITS, RANDOM_SPLITS, FIRST = 20, 100, 3
KEPT = 0.1, 0.25, 0.5
"""The shares of one half's dogs on snow that stay. The target is for the first."""


def main() -> None:
    index = Index.open(indexed("flickr8k"), "cpu")
    model, (images, scores) = index.model, confident_scores(index)
    captions = flickr_captions("train") | flickr_captions("test")
    texts = [" ".join(captions[image]["en"]).lower() for image in images]
    planted = np.array([bool(re.search(r"\b(dogs?|pupp(y|ies))\b", text) and "snow" in text) for text in texts])
    dog = model.concepts.index("dog")
    dogs = {model.concepts[concept] for concept in (dog, *model.hierarchy.narrower(dog))}

    def differences(ours: np.ndarray, theirs: np.ndarray) -> list[dict]:
        with TemporaryDirectory() as folder:
            first, second = (
                index_of_scores(Path(folder, name), model, images[rows], scores[rows])
                for name, rows in (("ours", ours), ("theirs", theirs))
            )
            return first.report(against=second, duplicates=False)["differences"]

    def halves(seed: int) -> list[np.ndarray]:
        return np.array_split(np.random.default_rng(seed).permutation(len(images)), 2)

    def is_planted(difference: dict, rows: np.ndarray) -> bool:
        members = scores[rows][:, list(map(model.concepts.index, difference["concepts"]))].all(1)
        return difference["commoner_in"] == "index" and planted[rows][members].mean() > 0.5

    thinned = {}
    for kept in KEPT:
        found, named, reported, firsts = [], [], [], Counter[str]()
        for seed in range(PLANTED_SPLITS):
            ours, theirs = halves(seed)
            removed = theirs[planted[theirs]][round(kept * planted[theirs].sum()) :]
            listed = differences(ours, np.setdiff1d(theirs, removed))
            right = [set(each["concepts"]) for each in listed[:FIRST] if is_planted(each, ours)]
            found.append(bool(right))
            named.append(any("snow" in concepts and concepts & dogs for concepts in right))
            reported.append(len(listed))
            firsts.update(" + ".join(each["concepts"]) for each in listed[:1])
        thinned[kept] = {
            "found": np.mean(found),
            "named": np.mean(named),
            "mean_differences": np.mean(reported),
            "first_difference": dict(firsts.most_common()),
        }
    false_alarms = sum(bool(differences(*halves(1000 + seed))) for seed in range(RANDOM_SPLITS))
    figures = {
        "photos": len(images),
        "dogs_on_snow": planted.sum(),
        "planted_splits": PLANTED_SPLITS,
        "by_share_kept": thinned,
        "random_splits": RANDOM_SPLITS,
        "random_splits_with_a_difference": false_alarms,
    }
    targets = [
        at_least("splits with the planted difference in the first three", thinned[KEPT[0]]["found"], 1),
        at_most("random splits with any difference", false_alarms, 0),
    ]
    finish("differences", figures, targets, ("scipy",))


if __name__ == "__main__":
    main()
