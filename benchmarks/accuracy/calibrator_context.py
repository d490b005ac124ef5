"""Measures what each source of context adds to the calibrator, with Feng and Bhanu's patterns and walk among them.

Each variant is fitted with one training set left out at a time, which is how the shipped one was chosen, and once to
all of them for the test photos. The figure is the average precision over all judged pairs of a photo and a default tag.
"""

from functools import partial

import numpy as np

from benchmarks.support.harness import at_least, finish
from benchmarks.support.verdicts import NO, given_records
from gpu_hcp.core.metrics import mean_average_precision
from gpu_hcp.papers.feng_bhanu.context import WalkSettings
from gpu_hcp.papers.feng_bhanu.context.network import Eta, Network, ala, mix, pair_counts
from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from gpu_hcp.papers.feng_bhanu.context.walk import fold, transitions
from gpu_hcp.tagging.everyday import SENSITIVE, everyday
from scripts.calibration.fitting import Training

DRAWS = 500
GAINS = {
    "pairs over none": ("pairs", "none"),
    "pairs beside the probe": ("pairs, probe", "probe"),
    "pairs and probe over none": ("pairs, probe", "none"),
    "patterns over pairs": ("patterns", "pairs"),
    "walk over pairs": ("walk", "pairs"),
    "patterns and walk beside pairs": ("pairs, patterns, walk", "pairs"),
}


def network_of(tags: np.ndarray) -> Network:
    return Network(mix(None, None, ala(tags), Eta(0.0, 0.0, 1.0)), pair_counts(tags))


def patterns(training: Training, known: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return the weight of the photo's other words that share a pattern with each word, at the finest and top level."""
    members = find_hierarchy(network_of(training.tags[known] > 0).similarity).members
    return [weights @ ((level @ level.T).toarray() & ~training.related) for level in (members[0], members[-1])]


def walk(training: Training, known: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return the log of the score that the random walk carries to each word from the photo's other words."""
    network, settings = network_of(training.tags[known] > 0), WalkSettings()
    steps = transitions(network, find_hierarchy(network.similarity), settings.weight, settings.exponent)
    return [np.log(weights @ (fold(steps, settings.alpha) * ~training.related) + 1e-6)]


def main() -> None:
    training = Training("balanced", ("train", "test"))
    sources = {"pairs": training.cooccurrence, "probe": training.probe}
    sources |= {"patterns": partial(patterns, training), "walk": partial(walk, training)}
    variants = dict.fromkeys(name for pair in GAINS.values() for name in pair)
    is_test = np.isin(training.verdicts.photos, [record["image"] for record in given_records("test")])
    sets = np.where(is_test, "test", training.verdicts.sets)
    scores = {variant: np.empty(training.truth.shape, np.float32) for variant in variants}
    for name in np.unique(sets):
        photos = ~is_test & (sets != name)
        first = training.fit_first(photos)
        for variant in variants:
            contexts = [sources[source] for source in variant.split(", ") if source != "none"]
            log_odds = training.fit_second(photos, first, contexts)[1]
            scores[variant][sets == name] = training.families.best_of(log_odds[sets == name])
    is_judged = (training.verdicts.values >= NO) & [word not in SENSITIVE for word in everyday().concepts]

    def precision(variant: str, rows: np.ndarray) -> float:
        pairs = is_judged[rows]
        return mean_average_precision(scores[variant][rows][pairs][:, None], training.truth[rows][pairs][:, None])

    figures: dict = {
        name: {each: precision(each, sets == name) for each in variants} for name in np.unique(sets).tolist()
    }
    draws = np.random.default_rng(0).choice(np.flatnonzero(is_test), (DRAWS, is_test.sum()))
    drawn = {variant: np.array([precision(variant, rows) for rows in draws]) for variant in variants}
    gains = {
        what: {
            "left_out_sets": np.mean([each[new] - each[old] for name, each in figures.items() if name != "test"]),
            "test": figures["test"][new] - figures["test"][old],
            "test_interval": np.percentile(drawn[new] - drawn[old], (2.5, 97.5)),
        }
        for what, (new, old) in GAINS.items()
    }
    targets = [at_least("AP gained from co-occurrence", gains["pairs over none"]["test"], 0.01)]
    finish("calibrator_context", {"average_precision": figures, "gains": gains}, targets)


if __name__ == "__main__":
    main()
