"""Measures how well each concept goes with a photo's other labels, from the labels of all the other photos."""

from collections.abc import Callable

import numpy as np

SMOOTHING = 2.0
"""Each conditional frequency is smoothed by this many imagined photos, in which the two concepts are independent."""


def with_given_labels(given: np.ndarray) -> np.ndarray:
    """Return each concept's mean pointwise mutual information with the photo's other labels, float32 [n, V].

    ``given`` is bool [n, V]. A photo is left out of the counts for its own row.
    """
    labels = given.astype(np.float32)
    together, counts = labels.T @ labels, labels.sum(0)

    def information(own: int) -> np.ndarray:
        frequency = (np.maximum(counts - own, 0) + 0.5) / len(labels)
        conditional = (np.maximum(together - own, 0) + SMOOTHING * frequency) / (counts[:, None] - 1 + SMOOTHING)
        return np.log(conditional / frequency)

    return _summed(labels, information, given) / np.maximum(labels.sum(1, keepdims=True) - labels, 1)


def with_absent_labels(given: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Return each concept's total pointwise mutual information with the absence of the others, float32 [n, V].

    It is low for ``window`` in a photo that lacks ``building``. A photo is left out of the counts for its own row.
    """
    labels, lacking = given.astype(np.float32), absent.astype(np.float32)
    apart, counts = lacking.T @ labels, labels.sum(0)
    frequency = (np.maximum(lacking.sum(0) - 1, 0)[:, None] + 0.5) / len(labels)

    def information(own: int) -> np.ndarray:
        conditional = (np.maximum(apart - own, 0) + SMOOTHING * frequency) / (np.maximum(counts - own, 0) + SMOOTHING)
        return np.log(conditional / frequency)

    return _summed(lacking, information, given)


def _summed(others: np.ndarray, information: Callable[[int], np.ndarray], given: np.ndarray) -> np.ndarray:
    """Sum, for each photo and concept, the table's entries for the other concepts that ``others`` [n, V] marks.

    ``information(own)`` returns the table [other concept, concept], where ``own`` is 1 if the photo has the concept.
    """
    tables = information(0), information(1)
    for table in tables:
        np.fill_diagonal(table, 0)
    return np.where(given, others @ tables[1], others @ tables[0])
