"""Measures SigLIP 2 on the test splits: the default model, zero-shot tags, and retrieval."""

import numpy as np

import gpu_hcp
from benchmarks.support import corpus, intervals
from benchmarks.support.harness import above, at_least, finish
from gpu_hcp.evaluation.retrieval import neighbours
from gpu_hcp.search.distances import Points


def embeddings(photos) -> np.ndarray:
    return photos.features.whole.half().numpy()


def main() -> None:
    figures = {}
    for collection in ("osr", "corel5k"):
        test = corpus.held(collection, "test")
        model = corpus.trained(collection, "linear", "siglip2")
        zero_shot = gpu_hcp.train(corpus.label_file(collection, "train"), method="zero-shot", device="cpu")
        points = Points(corpus.scores(model, test), embeddings(test))
        truth = test.truth.numpy()
        ndcg = {
            m: intervals.ndcg_by_query(neighbours(m, points, model.ground), truth) for m in ("emd", "cosine", "fused")
        }
        walked, plain = ([corpus.scores(zero_shot, test, how)] for how in ("walk", "none"))
        figures[collection] = {
            "default": corpus.metrics(model, test) | {"refine": model.record.refine},
            "zero_shot": {how: corpus.metrics(zero_shot, test, how) for how in ("none", "walk")},
            "walk_gain": intervals.f05_gain(walked, plain, truth),
            "ndcg_at_10": {metric: each.mean() for metric, each in ndcg.items()},
            "fused_gain": intervals.mean_gain(ndcg["fused"] - ndcg["emd"]),
            "emd_gain": intervals.mean_gain(ndcg["emd"] - ndcg["cosine"]),
        }
    osr, corel = figures["osr"], figures["corel5k"]
    walk, none = (corel["zero_shot"][how]["f05"] for how in ("walk", "none"))
    ndcg = corel["ndcg_at_10"]
    targets = [
        at_least("default, Corel5k, F0.5", corel["default"]["f05"], 0.60),
        at_least("default, Corel5k, word F1", corel["default"]["word_f1"], 0.59),
        at_least("default, OSR, mAP", osr["default"]["map"], 0.80),
        at_least("default, OSR, F0.5", osr["default"]["f05"], 0.73),
        at_least("zero-shot with the walk, Corel5k, F0.5", walk, 0.46),
        at_least("its gain over no context", walk - none, 0.10),
        above("fused nDCG@10, over EMD and cosine", ndcg["fused"], max(ndcg["emd"], ndcg["cosine"])),
    ]
    finish("accuracy_backbone", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
