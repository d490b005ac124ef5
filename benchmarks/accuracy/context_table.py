"""What the hierarchy of patterns adds to the best context that does without it.

Every setting, the best context of each kind, and the scorer are chosen on held-out training photos.
The test photos give the reported F0.5 alone.
"""

from itertools import product

import numpy as np

from benchmarks.support import corpus
from benchmarks.support.harness import at_least, finish, show_table
from gpu_hcp.core.metrics import f_measure, image_precision_recall
from gpu_hcp.methods.feng_bhanu.context import Context, WalkSettings
from gpu_hcp.methods.feng_bhanu.context.learned import Learned
from gpu_hcp.methods.feng_bhanu.context.tuning import ALPHAS
from gpu_hcp.methods.feng_bhanu.context.walk import WEIGHTS
from gpu_hcp.methods.method_names import METHODS, scorer_class
from gpu_hcp.methods.scorer import Options
from gpu_hcp.model.validation import cross_validate

SCORERS = {"zero-shot": "siglip2", "linear": "siglip2", "apriori-conf": "blobs", "generative": "blobs"}
WITHOUT = ("none", "frequency", "pairwise walk", "learned, pairwise")
WITH = ("hierarchical walk", "learned, with patterns")


def f05(scores: np.ndarray, truth: np.ndarray) -> float:
    return float(f_measure(*map(np.mean, image_precision_recall(scores, truth))))


def contexts(collection: str, method: str) -> dict[str, tuple[float, float]]:
    """Each context's F0.5 on held-out training photos, and on the test photos."""
    train, test = corpus.examples(collection, SCORERS[method], METHODS[method].regional)
    kind = scorer_class(method)
    scorer, held = cross_validate(kind, kind.prepared(train, Options()) if method == "linear" else train, Options())
    tags, scores = train.truth.numpy(), scorer.score(test.features).numpy()
    truth, half = tags[held.rows], len(tags) // 2
    # Settings are tried on one half, with the other half's network, and then used with the whole network.
    tuning, final = (Context.fit(train.concepts, some, scores[:0], tags[:0]) for some in (truth[half:], tags))

    def best(apply, settings) -> tuple[float, float]:
        tried = {each: f05(apply(tuning, each, held.scores[:half]), truth[:half]) for each in settings}
        chosen = max(tried, key=tried.get)
        return tried[chosen], f05(apply(final, chosen, scores), test.truth.numpy())

    def walks(*exponents: float) -> tuple[float, float]:
        settings = [WalkSettings(*each) for each in product(ALPHAS, WEIGHTS, exponents)]
        return best(lambda context, each, values: context.with_walk(each).walk(values), settings)

    def learned(patterns: bool) -> tuple[float, float]:
        fitted, validated = Learned.fit(held.scores, truth, final.hierarchy if patterns else None)
        return f05(validated[:half], truth[:half]), f05(fitted.apply(scores, np), test.truth.numpy())

    def frequency(*powers: float) -> tuple[float, float]:
        return best(lambda context, power, values: values * (context.frequency + 1e-4) ** power, powers)

    rows = frequency(0), frequency(0.05, 0.1, 0.25, 0.5, 0.75, 1), walks(0), learned(False), walks(1, 3), learned(True)
    return dict(zip(WITHOUT + WITH, rows, strict=True))


def gains(rows: dict[str, tuple[float, float]]) -> np.ndarray:
    """The best context with the hierarchy less the best without, on held-out and on test photos."""
    return np.subtract(max(rows[name] for name in WITH), max(rows[name] for name in WITHOUT))


def main() -> None:
    collections = ("osr", "corel5k")
    figures = {method: {collection: contexts(collection, method) for collection in collections} for method in SCORERS}
    table = [
        (method, collection, *(test for _, test in rows.values()), gains(rows)[1])
        for method, by_collection in figures.items()
        for collection, rows in by_collection.items()
    ]
    show_table("F0.5 on the test photos", ("scorer", "photos", *WITHOUT, *WITH, "gain"), table)
    chosen = max(figures, key=lambda method: min(gains(rows)[0] for rows in figures[method].values()))
    targets = [
        at_least(f"the hierarchy's gain for {chosen}, {c}", gains(figures[chosen][c])[1], 0.01) for c in collections
    ]
    finish("context_table", {"held_out_and_test_f05": figures, "chosen": chosen}, targets, quiet=True)


if __name__ == "__main__":
    main()
