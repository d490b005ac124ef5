"""Measures context with no labels: self-training on an index's own tags, and a walk over a tag corpus.

The index holds all of a data set's photos, as a user's would. All scores come from its patch codes.
"""

import numpy as np

import gpu_hcp
from benchmarks.support import corpus, intervals
from benchmarks.support.harness import at_least, data_folder, finish
from gpu_hcp.core.metrics import annotation_metrics


def main() -> None:
    figures = {}
    for collection in corpus.FILES:
        test = corpus.held(collection, "test")
        sources = {
            "none": {},
            "own tags": {"index": corpus.indexed(collection)},
            "corpus": {"tag_corpus": data_folder() / "context/flickr-tags.txt"},
        }
        truth, scores, figures[collection] = test.truth.numpy(), {}, {}
        for name, source in sources.items():
            model = gpu_hcp.train(method="zero-shot", vocabulary=test.concepts, device="cpu", **source)
            scores[name] = corpus.scores(model, test)
            confident, measured = scores[name] >= model.thresholds, annotation_metrics(scores[name], truth)
            figures[collection][name] = {
                "map": measured["map"],
                "f05": measured["f05"],
                "confident_f1": 2 * (confident & truth).sum() / (confident.sum() + truth.sum()),
                "map_gain": None if name == "none" else intervals.map_gain(scores[name], scores["none"], truth),
            }
    gains = np.sort([each["own tags"]["map_gain"]["mean"] for each in figures.values()])
    finish(
        "no_labels", figures, [at_least("the second best gain", gains[-2], 0.01), at_least("the least", gains[0], 0)]
    )


if __name__ == "__main__":
    main()
