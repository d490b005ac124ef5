"""Compares the best contexts with and without the hierarchy of patterns, when there are few labels.

The networks come from the labels, from the labels and a tag corpus, from the collection's own confident tags, and from
the names' embeddings. Other training photos choose the best contexts, and the case in which the hierarchy gains most.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from scipy.sparse import csr_array

from benchmarks.support import corpus, intervals
from benchmarks.support.harness import at_least, data_folder, finish
from gpu_hcp.core.metrics import annotation_metrics
from gpu_hcp.features.scorer import Options
from gpu_hcp.labels import read_tag_corpus
from gpu_hcp.papers.feng_bhanu.context import Context, Eta, WalkSettings
from gpu_hcp.papers.feng_bhanu.context.learned import Learned
from gpu_hcp.papers.feng_bhanu.context.network import Network, ala, mix, ntd
from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from gpu_hcp.tagging.linear import Linear
from gpu_hcp.training.validation import cross_validate

COUNTS, DRAWS, CHOOSING, NEAREST = (25, 100), 3, 600, 5
ALPHAS = 0.05, 0.2, 0.5


def by_names(meanings: np.ndarray) -> csr_array:
    """Return a graph that links each concept to the five whose name embeddings [V, d] are nearest."""
    weights = (meanings @ meanings.T).clip(0) ** 2 * ~np.eye(len(meanings), dtype=bool)
    weights *= weights >= np.sort(weights)[:, -NEAREST, None]
    return csr_array(np.maximum(weights, weights.T))


def contexts(
    networks: dict[str, csr_array], held: np.ndarray, truth: np.ndarray, scores: np.ndarray
) -> Iterator[tuple[tuple[bool, str], np.ndarray]]:
    """Yield ``((uses the hierarchy, name), refined scores)`` for each context, fitted on ``held`` and ``truth``."""
    yield (False, "none"), scores
    yield (False, "learned"), Learned.fit(held, truth, None)[0].apply(scores, np)
    for name, graph in networks.items():
        context = Context([""] * graph.shape[0], truth.mean(0), Eta(), Network(graph, graph), find_hierarchy(graph))
        yield (True, f"learned, {name}"), Learned.fit(held, truth, context.hierarchy)[0].apply(scores, np)
        for alpha, power in product(ALPHAS, (0, 1, 3)):
            walked = context.with_walk(WalkSettings(alpha, "similarity", power)).walk(scores)
            yield (power > 0, f"walk, {name}, {alpha}, {power}"), walked


def f05(draws: list[np.ndarray], truths: list[np.ndarray]) -> float:
    return np.mean([annotation_metrics(*pair)["f05"] for pair in zip(draws, truths, strict=True)])


def measure(collection: str) -> dict:
    train, test = (Linear.prepared(corpus.held(collection, split), Options()) for split in ("train", "test"))
    named = [
        torch.cat(list(map(train.names.score, (e.features[part] for part in torch.arange(len(e)).split(256))))).numpy()
        for e in (train, test)
    ]
    tags, test_truth = train.truth.numpy(), test.truth.numpy()
    from_corpus = ntd(train.concepts, read_tag_corpus(data_folder() / "context/flickr-tags.txt"))
    fixed = {"own tags": ala(named[0] >= 0.5).weights, "names": by_names(train.names.lexicon.meanings)}
    orders = [torch.randperm(len(train), generator=torch.Generator().manual_seed(seed)) for seed in range(DRAWS)]
    cases, default = {}, {}
    for count, method in product(COUNTS, ("zero-shot", "linear")):
        by_context, truths = defaultdict(list), []
        for order in orders:
            labelled, others = order[:count], order[count : count + CHOOSING]
            held, truth, scores = named[0][labelled], tags[labelled], np.concatenate([named[0][others], named[1]])
            if method == "linear":
                scorer, (rows, held) = cross_validate(Linear, train[labelled], Options())
                truth, scores = (
                    truth[rows],
                    torch.cat([scorer.score(train.features[others]), scorer.score(test.features)]).numpy(),
                )
            networks = fixed | {"labels": ala(truth).weights, "corpus": mix(None, from_corpus, ala(truth), Eta())}
            for key, refined in contexts(networks, held, truth, scores):
                by_context[key].append(refined)
            truths.append(tags[others])
        chosen = {key: f05([each[: -len(test)] for each in draws], truths) for key, draws in by_context.items()}
        without, best = (max((key for key in chosen if key[0] == wanted), key=chosen.get) for wanted in (False, True))
        tested = {key: [each[-len(test) :] for each in by_context[key]] for key in ((False, "none"), without, best)}
        cases[f"{method}, {count}"] = {
            "f05": {key[1]: f05(draws, [test_truth] * DRAWS) for key, draws in tested.items()},
            "held_out_gain": chosen[best] - chosen[without],
            "gain": intervals.f05_gain(tested[best], tested[without], test_truth),
        }
    for count in (*COUNTS, 200):
        models = (corpus.fitted(train[order[:count]], "linear", "siglip2") for order in orders)
        default[count] = np.mean([corpus.metrics(model, test)["f05"] for model in models])
    return {"cases": cases, "chosen": max(cases, key=lambda case: cases[case]["held_out_gain"]), "default_f05": default}


def main() -> None:
    figures = {collection: measure(collection) for collection in corpus.FILES}
    gains = [result["cases"][result["chosen"]]["gain"] for result in figures.values()]
    targets = [
        at_least(
            "sets on which the hierarchy gains 0.01", sum(g["mean"] >= 0.01 and g["interval"][0] > 0 for g in gains), 2
        ),
        at_least("Corel5k's F0.5 from 100 labels", figures["corel5k"]["default_f05"][100], 0.52),
    ]
    finish("few_labels", figures, targets)


if __name__ == "__main__":
    main()
