"""Co-occurrence as ``audit`` measures it, counted afresh for each photo from all the others."""

from math import log

import numpy as np

SMOOTHING = 2


def with_given_labels(photos, concepts):
    """``photos`` are sets of concepts."""
    result = np.zeros((len(photos), len(concepts)))
    for row, labels in enumerate(photos):
        others = photos[:row] + photos[row + 1 :]
        for column, concept in enumerate(concepts):
            frequency = (sum(concept in each for each in others) + 0.5) / len(photos)
            for label in labels - {concept}:
                having = [each for each in others if label in each]
                together = sum(concept in each for each in having)
                conditional = (together + SMOOTHING * frequency) / (len(having) + SMOOTHING)
                result[row, column] += log(conditional / frequency) / len(labels - {concept})
    return result


def with_absent_labels(photos, concepts):
    result = np.zeros((len(photos), len(concepts)))
    for row, labels in enumerate(photos):
        others = photos[:row] + photos[row + 1 :]
        for column, concept in enumerate(concepts):
            having = [each for each in others if concept in each]
            for absent in set(concepts) - labels - {concept}:
                frequency = (sum(absent not in each for each in others) + 0.5) / len(photos)
                apart = sum(absent not in each for each in having)
                result[row, column] += log((apart + SMOOTHING * frequency) / (len(having) + SMOOTHING) / frequency)
    return result
