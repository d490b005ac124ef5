"""Times one search of 10,000 and of 1,000,000 rows, from start to exit, with a warm file cache."""

import json

import numpy as np

import gpu_hcp
from benchmarks.support.harness import at_most, check, data_folder, finish, private_peak, race, run_python
from benchmarks.support.large_index import large_index
from gpu_hcp.core.arrays import unit
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot

SIZES = (10_000, 1_000_000)
TEXT = "a red boat"
FROM_PYTHON = (
    "import sys, numpy, gpu_hcp; index = gpu_hcp.Index.open(sys.argv[1]); "
    "index.search(signature=numpy.random.default_rng(0).random(len(index.model.concepts)))"
)


def commands(index) -> dict[str, list]:
    search, photo = ["-m", "gpu_hcp", "search", index, "--quiet"], data_folder() / "corel5k/images/1000.jpg"
    return {
        "photo, emd": [*search, "--like", photo],
        "photo, cosine": [*search, "--like", photo, "--metric", "cosine"],
        "text, cosine": [*search, "--text", TEXT, "--metric", "cosine"],
        "text, regions": [*search, "--text", TEXT],
        "scores from Python, emd": ["-c", FROM_PYTHON, index],
    }


def check_cosine(index) -> None:
    """Compare the cosine search with brute force. ``search_scale.py`` does the same for EMD."""
    query, names, cosines = gpu_hcp.Index.open(index).model.embed_text([TEXT])[0], [], []
    for _, rows in Snapshot.latest(index).scan([*PLACE, "embedding"], Kind.PHOTOS):
        names += rows.images()
        cosines.append(unit(rows.embedding.astype(np.float32)) @ query)
    found = [json.loads(line)["image"] for line in run_python(*commands(index)["text, cosine"]).out.splitlines()]
    check(set(found) == {names[row] for row in np.argsort(-np.concatenate(cosines))[:10]}, "brute force's top 10")


def main() -> None:
    indexes, figures, targets = {size: large_index(size)[0] for size in SIZES}, {}, []
    check_cosine(indexes[max(SIZES)])
    for name in commands(None):
        words = {size: commands(index)[name] for size, index in indexes.items()}
        memory = {size: private_peak(*each) for size, each in words.items()}
        seconds = race({size: lambda each=each: run_python(*each) for size, each in words.items()})
        figures[name] = {"seconds": seconds, "private_bytes": memory}
        few, many = (seconds[size]["median"] for size in SIZES)
        targets += [
            at_most(f"{name}: time", many / few, 1.3 if name.startswith("text") else 1.5),
            at_most(f"{name}: MB", memory[max(SIZES)] / 1e6, 600),
        ]
    finish("one_search", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
