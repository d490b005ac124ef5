"""Measures what the hierarchy of patterns adds to the best context that does not use it.

Every setting, the best context of each type, and the scorer are chosen on held-out training photos. The test photos
are used only for the reported F0.5.
"""

from itertools import product

import numpy as np

from benchmarks.support import corpus, intervals
from benchmarks.support.harness import at_least, finish, show_table
from gpu_hcp.core.metrics import f_measure, image_precision_recall
from gpu_hcp.features.names import METHODS, scorer_class
from gpu_hcp.features.scorer import Options
from gpu_hcp.papers.feng_bhanu.context import Context, WalkSettings
from gpu_hcp.papers.feng_bhanu.context.learned import Learned
from gpu_hcp.papers.feng_bhanu.context.tuning import ALPHAS
from gpu_hcp.papers.feng_bhanu.context.walk import WEIGHTS
from gpu_hcp.training.validation import cross_validate

SCORERS = {"zero-shot": "siglip2", "linear": "siglip2", "apriori-conf": "blobs", "generative": "blobs"}
WITHOUT = ("none", "frequency", "pairwise walk", "learned, pairwise")
WITH = ("hierarchical walk", "learned, with patterns")
Tried = tuple[float, np.ndarray]
"""A context's F0.5 on held-out photos, and its scores for the test photos."""


def f05(scores: np.ndarray, truth: np.ndarray) -> float:
    return float(f_measure(*map(np.mean, image_precision_recall(scores, truth))))


def contexts(collection: str, method: str) -> dict:
    """Return each context's F0.5 on the test photos, and the gains from context and from the hierarchy."""
    train, test = corpus.examples(collection, SCORERS[method], METHODS[method].regional)
    kind = scorer_class(method)
    scorer, held = cross_validate(kind, kind.prepared(train, Options()) if method == "linear" else train, Options())
    tags, scores = train.truth.numpy(), scorer.score(test.features).numpy()
    truth, half = tags[held.rows], len(tags) // 2
    # Settings are tried on one half, with the other half's network, and then used with the whole network.
    tuning, final = (Context.fit(train.concepts, some, scores[:0], tags[:0]) for some in (truth[half:], tags))

    def best(apply, settings) -> Tried:
        tried = {each: f05(apply(tuning, each, held.scores[:half]), truth[:half]) for each in settings}
        chosen = max(tried, key=tried.get)
        return tried[chosen], apply(final, chosen, scores)

    def walks(*exponents: float) -> Tried:
        settings = [WalkSettings(*each) for each in product(ALPHAS, WEIGHTS, exponents)]
        return best(lambda context, each, values: context.with_walk(each).walk(values), settings)

    def learned(patterns: bool) -> Tried:
        fitted, validated = Learned.fit(held.scores, truth, final.hierarchy if patterns else None)
        return f05(validated[:half], truth[:half]), fitted.apply(scores, np)

    def frequency(*powers: float) -> Tried:
        return best(lambda context, power, values: values * (context.frequency + 1e-4) ** power, powers)

    rows = frequency(0), frequency(0.05, 0.1, 0.25, 0.5, 0.75, 1), walks(0), learned(False), walks(1, 3), learned(True)
    by_context, test_truth = dict(zip(WITHOUT + WITH, rows, strict=True)), test.truth.numpy()
    without, with_hierarchy = (max(map(by_context.get, names), key=lambda each: each[0]) for names in (WITHOUT, WITH))
    return {
        "f05": {name: f05(refined, test_truth) for name, (_, refined) in by_context.items()},
        "context_gain": intervals.f05_gain([without[1]], [scores], test_truth),
        "held_out_gain": with_hierarchy[0] - without[0],
        "gain": intervals.f05_gain([with_hierarchy[1]], [without[1]], test_truth),
    }


def main() -> None:
    collections = ("osr", "corel5k")
    figures = {method: {collection: contexts(collection, method) for collection in collections} for method in SCORERS}
    table = [
        (method, collection, *result["f05"].values(), result["gain"]["mean"])
        for method, by_collection in figures.items()
        for collection, result in by_collection.items()
    ]
    show_table("F0.5 on the test photos", ("scorer", "photos", *WITHOUT, *WITH, "gain"), table)
    chosen = max(figures, key=lambda method: min(result["held_out_gain"] for result in figures[method].values()))
    targets = [
        at_least(f"the hierarchy's gain for {chosen}, {c}", figures[chosen][c]["gain"]["mean"], 0.01)
        for c in collections
    ]
    finish("context_table", {"scorers": figures, "chosen": chosen}, targets, quiet=True)


if __name__ == "__main__":
    main()
