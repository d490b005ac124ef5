"""Measures the peak memory of training from labels, indexing and searching, at the limit of 20,000 concepts.

Each concept is a made-up word on one photo, so only the memory means anything. The methods run side by side, which
needs about 8 GB in all.
"""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.support.harness import at_most, check, data_folder, finish, run_command

CONCEPTS, PHOTOS, INDEXED = 20_000, 200, 64
METHODS = ("apriori-conf", "generative", "exemplar-svm")
"""``apriori-dd`` differs from ``apriori-conf`` in one formula."""


def peaks_of(labels: Path, photos: list[Path], method: str) -> dict[str, int]:
    """Return the peak resident bytes of each command."""
    model, index = labels.with_name(f"{method}.h5"), labels.with_name(f"{method}.idx")
    runs = {
        "train": run_command("train", labels, "--method", method, "--out", model),
        "index": run_command("index", *photos, "--model", model, "--out", index),
        "search": run_command("search", index, "--like", photos[7]),
    }
    check(json.loads(runs["train"].out)["concepts"] == CONCEPTS, "every concept")
    check(json.loads(runs["search"].out.splitlines()[0])["distance"] < 1e-3, "the query or its equal to come first")
    return {command: run.peak_bytes for command, run in runs.items()}


def main() -> None:
    photos = sorted((data_folder() / "everyday/images").iterdir())[:PHOTOS]
    words = [f"word {number}" for number in range(CONCEPTS)]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(METHODS)) as pool:
        labels = Path(folder, "labels.csv")
        rows = (f"{photo},{';'.join(words[row::PHOTOS])}\n" for row, photo in enumerate(photos))
        labels.write_text("image,tags\n" + "".join(rows))
        peaks = dict(zip(METHODS, pool.map(partial(peaks_of, labels, photos[:INDEXED]), METHODS), strict=True))
    targets = [at_most(f"GB, {method}", max(each.values()) / 1e9, 2.5) for method, each in peaks.items()]
    finish("many_labelled_concepts", {"peak_bytes": peaks}, targets)


if __name__ == "__main__":
    main()
