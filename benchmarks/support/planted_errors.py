"""Plants errors in labels, for the benchmark of ``audit``."""

import numpy as np

RATE = 0.05


def with_errors(truth: np.ndarray, kind: str, seed: int) -> np.ndarray:
    """Return a copy of the labels, bool [n, V], in which ``RATE`` of the photos have one error.

    With ``random``, half of those lose a label, and half gain one of the set's other concepts. ``frequent`` draws that
    concept in proportion to its frequency, so that it looks more plausible. With ``swapped``, each has one label
    replaced by a random concept.
    """
    random, noisy, counts = np.random.default_rng(seed), truth.copy(), truth.sum(0)
    photos = random.choice(np.flatnonzero(truth.any(1)), round(RATE * len(truth)), replace=False)
    for number, photo in enumerate(photos):
        loses = (number + seed) % 2
        if loses or kind == "swapped":
            noisy[photo, random.choice(np.flatnonzero(truth[photo]))] = False
        if not loses or kind == "swapped":
            weights = (counts if kind == "frequent" else counts > 0) * ~truth[photo]
            noisy[photo, random.choice(len(weights), p=weights / weights.sum())] = True
    return noisy
