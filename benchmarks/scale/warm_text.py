"""Times text queries of an open index of 1,000,000 rows, beside a flat scan of its embeddings as float32 in NumPy.

The flat scan is given the text's embedding, so each query's time is also reported without that of encoding its text.
"""

import statistics
import time
from functools import partial
from unittest import mock

import numpy as np

import gpu_hcp
from benchmarks.support.harness import at_most, check, finish, race
from benchmarks.support.large_index import large_index
from gpu_hcp.core.arrays import unit
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.search import bounded

ROWS, TOP = 1_000_000, 10
TEXTS = "a red boat", "a red car", "dog", "pizza", "toothbrush", "a mountain lake", "a man in a blue shirt"
TEXTS += "two children playing football in a park", "a plate of food on a wooden table"
ABSENT = "an armadillo"
"""A text that no photo shows rules out no row, so every patch code is read."""


def stored_embeddings(folder) -> tuple[list[str], np.ndarray]:
    names, embeddings = [], np.empty((ROWS, 768), np.float32)
    for numbers, rows in Snapshot.latest(folder).scan([*PLACE, "embedding"], Kind.PHOTOS):
        names += rows.images()
        embeddings[numbers] = unit(rows.embedding.astype(np.float32))
    return names, embeddings


def flat_scan(embeddings: np.ndarray, query: np.ndarray) -> np.ndarray:
    return np.argpartition(embeddings @ query, -TOP)[-TOP:]


def timed(index: gpu_hcp.Index, text: str, metric: str) -> dict[str, float]:
    """Return the median seconds of a query, and of what is left of it after its text is encoded."""
    encoding, embed = [], gpu_hcp.Model.embed_text

    def embed_text(*arguments: object) -> np.ndarray:
        start, embedded = time.perf_counter(), embed(*arguments)
        encoding.append(time.perf_counter() - start)
        return embedded

    with mock.patch.object(gpu_hcp.Model, "embed_text", embed_text):
        whole = race({"query": partial(index.search, text=text, metric=metric)}, 3)["query"]["median"]
    return {"query": whole, "after_encoding": whole - statistics.median(encoding)}


def main() -> None:
    index, (names, embeddings) = gpu_hcp.Index.open(folder := large_index(ROWS)[0]), stored_embeddings(folder)
    for text in TEXTS:
        found = {hit.image for hit in index.search(text=text, metric="cosine")}
        check(
            found == {names[row] for row in flat_scan(embeddings, index.model.embed_text([text])[0])}, "the scan's hits"
        )
    for text in TEXTS[::4]:
        with mock.patch.object(bounded, "margin", return_value=10):  # This bound rules out nothing.
            expected = [hit.image for hit in index.search(text=text)]
        check([hit.image for hit in index.search(text=text)] == expected, "the hits of measuring every row")
    scan = partial(flat_scan, embeddings, index.model.embed_text([ABSENT])[0])
    figures, targets = {"flat_scan_seconds": race({"scan": scan}, 9)["scan"]["median"]}, []
    time.sleep(1)  # The scan's BLAS threads spin for a while.
    for metric in ("regions", "cosine"):
        each = {text: timed(index, text, metric) for text in TEXTS}
        medians = {part: statistics.median(times[part] for times in each.values()) for part in each[TEXTS[0]]}
        figures[metric] = {"median_seconds": medians, "by_text": each, "absent_text": timed(index, ABSENT, metric)}
        for part, seconds in medians.items():
            targets.append(
                at_most(f"{metric}, {part}: time beside the scan's", seconds / figures["flat_scan_seconds"], 1)
            )
    finish("warm_text", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
