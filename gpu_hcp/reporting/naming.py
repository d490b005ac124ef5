"""Chooses the concepts that name a group of photos."""

import numpy as np
from scipy.sparse import csr_array

from gpu_hcp.model.model import Model
from gpu_hcp.tagging.everyday import INCIDENTAL

MAX_CONCEPTS = 8
INCIDENTAL_WEIGHT = 0.5
"""The weight of words such as ``wall`` and ``fur``, which seldom say what a photo is of."""
MIN_MERIT_RATIO = 0.3
"""A concept is named only if its merit is at least this share of the best one's."""


def naming_weights(model: Model) -> np.ndarray:
    """Return each concept's weight [V] as a name for a group of photos."""
    return np.where([name in INCIDENTAL for name in model.concepts], INCIDENTAL_WEIGHT, 1)


def characteristic_concepts(tags: csr_array, members: np.ndarray, model: Model) -> list[str]:
    """Return the concepts that best tell the ``members`` (bool [n]) from the other photos of ``tags`` [n, V].

    A concept's merit is its F1 score as a predictor of the members. None of the result is broader or narrower than an
    earlier one, or shares a word with it.
    """
    inside, overall = (np.bincount(each.indices, minlength=tags.shape[1]) for each in (tags[members], tags))
    merits = naming_weights(model) * 2 * inside / (overall + np.count_nonzero(members)).clip(1)
    chosen, related, words = list[str](), set[int](), set[str]()
    for concept in np.argsort(-merits, kind="stable").tolist():
        if len(chosen) == MAX_CONCEPTS or merits[concept] <= MIN_MERIT_RATIO * merits.max():
            break
        name = model.concepts[concept]
        if concept not in related and words.isdisjoint(name.split()):
            chosen.append(name)
            related.update(model.hierarchy.broader(concept), model.hierarchy.narrower(concept))
            words.update(name.split())
    return chosen
