"""What one ``teach --no`` costs the photos that do show the concept, on the test photos of ``everyday/``.

For each labelled thing, the no photo is one that lacks it but scores highest for it, or next highest. A right photo is
lost if the concept, under its own name, leaves its five tags or its confident ones. Both one of the model's concepts
and one that was taught from five photos are tried. Give ``train`` to measure on the training photos instead.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.harness import at_most, check, data_folder, finish
from gpu_hcp.io.labels import read_vocabulary

NO_PHOTOS, YES_PHOTOS, NEW_NAME = 2, 5, "type b"
KINDS = "five", "confident"


def tagged(index: gpu_hcp.Index, concept: str) -> dict[str, set[str]]:
    """Return the photos that have the concept among their five tags, and those that have it as a confident one."""
    return {
        kind: {photo.image for photo in index.annotations(confident=kind == "confident") if concept in dict(photo.tags)}
        for kind in KINDS
    }


def losses(index: gpu_hcp.Index, concept: str, right: set[str], wrong: set[str]) -> list[list[int]]:
    """For each no photo: the right photos that had the tag, and those that lost it, among five and among confident."""
    before, rows = tagged(index, concept), []
    candidates = [image for image in before["five"] | before["confident"] if image in wrong]
    scores = {photo.image: dict(photo.tags).get(concept, 0) for photo in index.annotations(16)}
    for image in sorted(candidates, key=lambda image: (-scores[image], image))[:NO_PHOTOS]:
        index.teach(concept, no=image)
        after = tagged(index, concept)
        check(image not in after["five"] | after["confident"], f"{image} to lose {concept}")
        had = [before[kind] & right for kind in KINDS]
        rows.append([*map(len, had), *(len(photos - after[kind]) for photos, kind in zip(had, KINDS, strict=True))])
        index.teach(concept, undo=image)
    return rows


def main(split: str = "test") -> None:
    words = read_vocabulary(data_folder() / "everyday/words.txt").concepts
    judged, train = corpus.labels("everyday", split), corpus.labels("everyday", "train")
    photos, pool = (np.array([str(image.path) for image in each.images]) for each in (judged, train))
    rows: dict[str, list[list[int]]] = {"the model's concept": [], "a taught concept": []}
    with tempfile.TemporaryDirectory() as scratch:
        index = gpu_hcp.Index.open(shutil.copytree(corpus.indexed("everyday"), Path(scratch, "index")))
        for word, truth, known in zip(words, judged.matrix(words).T, train.matrix(words).T, strict=True):
            right, wrong = set(photos[truth].tolist()), set(photos[~truth].tolist())
            if word in index.model.concepts:
                rows["the model's concept"] += losses(index, word, right, wrong)
            if known.sum() >= YES_PHOTOS:
                yes = np.random.default_rng(0).choice(pool[known], YES_PHOTOS, replace=False).tolist()
                index.teach(NEW_NAME, yes=yes)
                rows["a taught concept"] += losses(index, NEW_NAME, right - set(yes), wrong)
                index.teach(NEW_NAME, forget=True)
    figures, targets = {}, []
    for what, own in rows.items():
        had, lost = np.sum(own, 0).reshape(2, 2)
        figures[what] = {"corrections": len(own)} | {
            kind: {"right photos": had[place], "lost": lost[place]} for place, kind in enumerate(KINDS)
        }
        targets += [at_most(f"{what}, {kind}", lost[place] / had[place], 0.01) for place, kind in enumerate(KINDS)]
    finish("corrections" if split == "test" else f"corrections_{split}", figures, targets)


if __name__ == "__main__":
    main(*sys.argv[1:])
