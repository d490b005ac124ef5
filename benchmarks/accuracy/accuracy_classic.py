"""Measures the classic features on OSR's test split: exemplar SVMs, the generative model, and retrieval."""

import numpy as np

from benchmarks.support import corpus, intervals
from benchmarks.support.harness import above, at_least, finish
from gpu_hcp.core.metrics import annotation_metrics, f05_gain, retrieval_metrics, same_category
from gpu_hcp.evaluation.retrieval import neighbours
from gpu_hcp.papers.feng_bhanu.context import WalkSettings
from gpu_hcp.search.distances import Points


def main() -> None:
    test = corpus.examples("osr", "classic", regional=True)[1]
    truth, figures = test.truth.numpy(), {}
    for method in ("generative", "exemplar-svm"):
        model = corpus.trained("osr", method, "classic")
        raw, context = corpus.raw_scores(model, test), model.context
        figures[method] = {how: annotation_metrics(context.refine(raw, how), truth) for how in context.refinements}
        figures[method] |= {"kept": model.record.refine, "validated_alpha": context.settings.alpha}
        figures[method]["learned_gain"] = f05_gain(context.refine(raw, "learned"), raw, truth)
        for weight in ("counts", "similarity"):
            walked = context.with_walk(WalkSettings(0.5, weight)).walk(raw)
            figures[method][f"gain_and_interval_at_alpha_0.5_by_{weight}"] = f05_gain(walked, raw, truth)
    figures["prior"] = annotation_metrics(np.broadcast_to(context.frequency, truth.shape), truth)

    ranked = {
        "emd": neighbours("emd", Points(context.refine(raw, "walk")), model.ground),
        "euclidean_raw": corpus.euclidean_neighbours(corpus.paper_features("test")),
        "euclidean_projected": corpus.euclidean_neighbours(test.features.whole),
    }
    categories = corpus.categories("osr", "test")
    relevance = same_category(categories)
    search = figures["retrieval"] = {name: retrieval_metrics(rows, relevance) for name, rows in ranked.items()}
    ours, theirs = (intervals.precision_by_query(ranked[name], categories) for name in ("emd", "euclidean_raw"))
    search["map_at_10_gain"] = intervals.mean_gain(ours - theirs)
    svm = figures["exemplar-svm"]
    targets = [
        at_least("HCP-Dis F0.5", svm["walk"]["f05"], 0.62),
        at_least("HCP-Dis mAP", svm["walk"]["map"], 0.42),
        at_least("the walk's gain in F0.5", svm["walk"]["f05"] - svm["none"]["f05"], 0),
        at_least("exemplar SVMs with the learned context, F0.5", svm["learned"]["f05"], 0.65),
        at_least("HCP-Gen F0.5", figures["generative"]["walk"]["f05"], 0.60),
        above("MAP@10 by EMD, over Baseline-I", search["emd"]["map_at_10"], search["euclidean_raw"]["map_at_10"]),
    ]
    finish("accuracy_classic", figures, targets)


if __name__ == "__main__":
    main()
