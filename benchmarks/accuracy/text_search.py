"""Measures text search on the test photos of ``everyday/``, for its words and captions, by regions and by cosine."""

import json
from pathlib import Path

import numpy as np

import gpu_hcp
from benchmarks.support.harness import at_least, data_folder, finish
from benchmarks.support.large_index import real_index
from gpu_hcp.core.metrics import mean_average_precision
from gpu_hcp.labels import read_labels, read_vocabulary

METRICS, DRAWS = ("regions", "cosine"), 1000


def main() -> None:
    folder, index = data_folder() / "everyday", gpu_hcp.Index.open(real_index())
    labels, words = read_labels(folder / "test.json"), read_vocabulary(folder / "words.txt").concepts
    rows = {image.path.name: row for row, image in enumerate(labels.images)}
    described = (json.loads(line) for line in (folder / "captions.jsonl").read_text().splitlines())
    captions = [(rows[each["image"]], text) for each in described if each["image"] in rows for text in each["captions"]]

    def closeness(texts: list[str], metric: str) -> np.ndarray:
        """Return similarities [test photos, texts]. The index's other photos are skipped."""
        similarities, columns = np.empty((len(rows), len(texts))), {text: [] for text in texts}
        for column, text in enumerate(texts):
            columns[text].append(column)
        for hit in index.search(text=list(columns), metric=metric, top=None, under=folder):
            if (name := Path(hit.image).name) in rows:
                similarities[rows[name], columns[hit.query]] = 2 - hit.distance
        return similarities

    truth, (owners, texts) = labels.matrix(words), map(list, zip(*captions, strict=True))
    scores = {metric: closeness(words, metric) for metric in METRICS}
    first = {metric: closeness(texts, metric).argmax(0) == owners for metric in METRICS}
    maps = {metric: mean_average_precision(each, truth) for metric, each in scores.items()}
    recalls = {metric: each.mean() for metric, each in first.items()}
    random, gained = np.random.default_rng(0), first["regions"].astype(int) - first["cosine"]
    draws = random.integers(len(rows), size=(DRAWS, len(rows)))
    gains = [np.subtract(*(mean_average_precision(scores[m][some], truth[some]) for m in METRICS)) for some in draws]
    sums, counts = (np.bincount(owners, each, len(rows))[draws].sum(1) for each in (gained, np.ones(len(owners))))
    figures = {
        "words_map": maps | {"gain_interval": np.percentile(gains, (2.5, 97.5))},
        "captions_recall_at_1": recalls | {"gain_interval": np.percentile(sums / counts, (2.5, 97.5))},
        "captions": len(texts),
    }
    targets = [
        at_least("words, mAP above cosine's", maps["regions"] - maps["cosine"], 0.05),
        at_least("captions, recall at 1 above cosine's", recalls["regions"] - recalls["cosine"], 0),
    ]
    finish("text_search", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
