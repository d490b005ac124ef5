"""SigLIP 2 on the test splits: the default model, few labels, zero-shot tags, and the search metrics."""

import numpy as np
import torch

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.harness import above, at_least, finish
from gpu_hcp.core.metrics import annotation_metrics, retrieval_metrics, tag_overlap
from gpu_hcp.evaluation.retrieval import neighbours
from gpu_hcp.search.distances import Points

FEW_PHOTOS, DRAWS = 100, 3


def measure(model: gpu_hcp.Model, test, refine: str | None = None) -> dict[str, float]:
    return annotation_metrics(corpus.scores(model, test, refine), test.truth.numpy())


def embeddings(photos) -> np.ndarray:
    return photos.features.whole.half().numpy()


def main() -> None:
    figures = {}
    for collection in ("osr", "corel5k"):
        train, test = corpus.examples(collection, "siglip2")
        model = corpus.trained(collection, "linear", "siglip2")
        zero_shot = gpu_hcp.train(corpus.label_file(collection, "train"), method="zero-shot", device="cpu")
        draws = (torch.randperm(len(train), generator=torch.Generator().manual_seed(seed)) for seed in range(DRAWS))
        few = [measure(corpus.fitted(train[draw[:FEW_PHOTOS]], "linear", "siglip2"), test) for draw in draws]
        points = Points(corpus.scores(model, test), embeddings(test))
        relevance = tag_overlap(test.truth.numpy())
        figures[collection] = {
            "default": measure(model, test) | {"refine": model.record.refine},
            "100_photos": {name: np.mean([draw[name] for draw in few]) for name in ("f05", "map", "word_f1")},
            "zero_shot": {how: measure(zero_shot, test, how) for how in ("none", "walk")},
            "ndcg_at_10": {
                metric: retrieval_metrics(neighbours(metric, points, model.ground), relevance)["ndcg_at_10"]
                for metric in ("emd", "cosine", "fused")
            },
        }
    osr, corel = figures["osr"], figures["corel5k"]
    walk, none = (corel["zero_shot"][how]["f05"] for how in ("walk", "none"))
    ndcg = corel["ndcg_at_10"]
    targets = [
        at_least("default, Corel5k, F0.5", corel["default"]["f05"], 0.60),
        at_least("default, Corel5k, word F1", corel["default"]["word_f1"], 0.59),
        at_least("default, OSR, mAP", osr["default"]["map"], 0.80),
        at_least("default, OSR, F0.5", osr["default"]["f05"], 0.73),
        at_least("100 Corel5k photos, F0.5", corel["100_photos"]["f05"], 0.49),
        at_least("zero-shot with the walk, Corel5k, F0.5", walk, 0.46),
        at_least("its gain over no context", walk - none, 0.10),
        above("fused nDCG@10, over EMD and cosine", ndcg["fused"], max(ndcg["emd"], ndcg["cosine"])),
    ]
    finish("accuracy_backbone", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
