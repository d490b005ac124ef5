"""Fits the presets' calibrators to the training verdicts: ``python -m scripts.fit_calibrators [PRESET...]``.

The threshold is chosen on predictions for data sets that were left out of the fit, as users' photos are.
"""

import sys

import numpy as np

from benchmarks.support.verdicts import NO
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.core.arrays import sigmoid
from gpu_hcp.tagging.calibrator import save_calibrator
from gpu_hcp.tagging.everyday import SENSITIVE, everyday
from scripts.calibration.fitting import Training

PRECISION, PRECISION_BY_PRESET = 0.90, {"accurate": 0.92}
"""The precision that confident tags must have in the photos of left-out data sets."""


def left_out_probabilities(training: Training) -> np.ndarray:
    """Return the probabilities [photos, words] that each data set gets from a fit to all the others."""
    sets, log_odds = training.verdicts.sets, np.empty(training.truth.shape, np.float32)
    for name in np.unique(sets):
        first = training.fit_first(sets != name)
        predicted = training.fit_second(sets != name, first, [training.cooccurrence, training.probe])[1]
        log_odds[sets == name] = predicted[sets == name]
    return sigmoid(training.families.best_of(log_odds))


def threshold_for(precision: float, training: Training, probabilities: np.ndarray) -> float:
    """Return the lowest threshold at which the default tags reach ``precision``. Drawn pictures do not count."""
    is_default = np.array([word not in SENSITIVE for word in everyday().concepts])
    judged = (training.verdicts.values >= NO) & is_default & (training.verdicts.sets != "drawn")[:, None]
    scores, truth = probabilities[judged], training.truth[judged]
    return next(level for level in (np.arange(50, 100) / 100).tolist() if truth[scores >= level].mean() >= precision)


def main() -> None:
    for preset in sys.argv[1:] or PRESETS:
        training = Training(preset)
        precision = PRECISION_BY_PRESET.get(preset, PRECISION)
        threshold = threshold_for(precision, training, left_out_probabilities(training))
        calibrator = training.fit(np.ones(len(training.truth), bool))._replace(threshold=threshold)
        save_calibrator(calibrator, PRESETS[preset])
        print(f"fitted {preset}, with the threshold {threshold}")


if __name__ == "__main__":
    main()
