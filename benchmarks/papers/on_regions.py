"""Measures both papers' scorers on the default preset's regions, trained from an index, with and without context."""

import time

import gpu_hcp
from benchmarks.support import corpus, intervals
from benchmarks.support.harness import at_least, finish

METHODS = "apriori-conf", "apriori-dd", "generative", "exemplar-svm"


def main() -> None:
    figures = {}
    for collection in ("corel5k", "osr"):
        test, index = corpus.held(collection, "test"), corpus.indexed(collection)
        for method in METHODS:
            start = time.perf_counter()
            model = gpu_hcp.train(corpus.label_file(collection, "train"), index=index, method=method, device="cpu")
            seconds, (ours, plain) = (
                time.perf_counter() - start,
                (corpus.scores(model, test, how) for how in (None, "none")),
            )
            figures.setdefault(collection, {})[method] = {
                "alone": corpus.metrics(model, test, "none"),
                model.record.refine: corpus.metrics(model, test),
                "f05_gain": intervals.f05_gain([ours], [plain], test.truth.numpy()),
                "seconds": seconds,
            }
    word_f1 = figures["corel5k"]["apriori-conf"]["alone"]["word_f1"]
    finish("on_regions", figures, [at_least("Apriori's word F1 on Corel5k", word_f1, 0.30)])


if __name__ == "__main__":
    main()
