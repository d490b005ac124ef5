"""Fits the ``Matcher`` on the training half of ``benchmarks/words/names.csv``: ``python -m scripts.fit_matcher``."""

import numpy as np
from scipy.optimize import minimize

from benchmarks.support.embedded import backbone_of
from benchmarks.support.word_lists import word_list
from gpu_hcp.core.arrays import sigmoid, unit
from gpu_hcp.labels import concept_name
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.matching import MATCHER, Matcher
from gpu_hcp.tagging.text_embeddings import everyday_embeddings, name_embeddings

PRECISION = 0.97
"""The share of matches that must be right. A wrong match is worse than none, which leaves the word to the backbone."""
ENGLISH_QUANTILE = 0.97
"""This share of the English words must be taken for English."""


def main() -> None:
    backbone, rows = backbone_of("balanced"), word_list("names", "train")
    built_in = everyday_embeddings(backbone)
    texts = name_embeddings(backbone, [(concept_name(row["word"]),) for row in rows], progress=True)
    is_english = np.array([row["language"] == "en" for row in rows])
    centred = unit(texts - built_in.mean(0, dtype=np.float32))
    foreign = unit(centred[~is_english].mean(0) - centred[is_english].mean(0))
    nearest, inputs = Matcher(foreign, *np.zeros(3)).compare(texts, built_in)
    is_right = np.array(everyday().concepts)[nearest[:, 0]] == [row["concept"] for row in rows]

    def loss(weights: np.ndarray) -> float:
        return np.logaddexp(0, np.where(is_right, -1, 1) * (inputs @ weights)).sum() + 1e-3 * weights @ weights

    least_foreign = np.quantile(inputs[is_english, 0], ENGLISH_QUANTILE)
    weights = minimize(loss, np.zeros(inputs.shape[1])).x
    probabilities = sigmoid(inputs @ weights) * (inputs[:, 0] >= least_foreign)
    order = np.argsort(-probabilities)
    precise = np.cumsum(is_right[order]) >= PRECISION * np.arange(1, len(order) + 1)
    matcher = Matcher(foreign, least_foreign, weights, probabilities[order][precise].min())
    np.savez(MATCHER, **matcher._asdict())
    matched = matcher.is_translation(inputs)
    print(f"matches {matched.sum()} words, {(matched & is_right).sum()} rightly; {is_right.sum()} could be")


if __name__ == "__main__":
    main()
