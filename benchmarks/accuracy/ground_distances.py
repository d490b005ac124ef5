"""Compares EMD under each ground distance with L1 on the same signatures, by nDCG@10 among the test photos.

``near`` is flat except between concepts that occur together. The target applies to ``near`` for a trained model and to
``text`` for the built-in words, which did best on training photos.
"""

import numpy as np

import gpu_hcp
from benchmarks.support import corpus, intervals
from benchmarks.support.harness import at_least, finish
from gpu_hcp.core.transport import Ground
from gpu_hcp.evaluation.retrieval import neighbours
from gpu_hcp.search.distances import Points

CHOSEN = {"trained": "near", "built-in words": "text"}


def main() -> None:
    figures, built_in = {}, gpu_hcp.train(method="zero-shot", device="cpu")
    for collection in corpus.FILES:
        test, trained = corpus.held(collection, "test"), corpus.trained(collection, "linear", "siglip2")
        # The Jaccard distance is a metric.
        near = 1 - trained.context.network.similarity.toarray() - np.eye(len(trained.concepts), dtype=np.float32)
        more = {"network": trained.context.ground, "near": Ground.of(near)}
        for name, model, grounds in (("trained", trained, more), ("built-in words", built_in, {})):
            points, grounds = Points(corpus.scores(model, test)), grounds | {"text": model.record.lexicon.angles()}
            plain = intervals.ndcg_by_query(neighbours("l1", points, model.ground), test.truth.numpy())
            result = figures.setdefault(name, {})[collection] = {"l1": plain.mean()}
            for kind, ground in grounds.items():
                ndcg = intervals.ndcg_by_query(neighbours("emd", points, ground), test.truth.numpy())
                result[kind] = intervals.mean_gain(ndcg - plain)
    second_best = [sorted(each[CHOSEN[name]]["mean"] for each in sets.values())[-2] for name, sets in figures.items()]
    finish("ground_distances", figures, [at_least("the gain on the second best set", max(second_best), 0.01)])


if __name__ == "__main__":
    main()
