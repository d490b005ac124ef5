"""Divides a large set of labelled photos into parts that are audited one at a time, which bounds the memory."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

MAX_PHOTOS = 10_000
MAX_PAIRS = 3_000_000
"""The limit on a part's photos times its concepts, and on its pairs of concepts."""
MIN_PHOTOS = 200
"""No part is made smaller than this, however many concepts it has."""
RUN = 50
"""This many photos of a concept stay together, which is enough to learn it from."""


def parts_of(labels: Sequence[Sequence[str]]) -> Iterator[np.ndarray]:
    """Yield each part's ascending positions in ``labels``, which lists every photo's concepts.

    Random parts would leave a rare concept with one example in each. So photos are ordered by their rarest label, and
    shuffled in short runs.
    """
    random = np.random.default_rng(0)
    order = by_rarest_label(labels, random)
    runs = np.split(order, range(RUN, len(order), RUN))
    return _halves(np.concatenate([runs[number] for number in random.permutation(len(runs))]), labels)


def by_rarest_label(
    labels: Sequence[Sequence[str]] | Sequence[Sequence[int]], random: np.random.Generator
) -> np.ndarray:
    """Return an order of the photos in which those with the same rarest label are adjacent, and otherwise shuffled."""
    counts = Counter(label for of_photo in labels for label in of_photo)
    ranks = {label: rank for rank, (label, _) in enumerate(counts.most_common())}
    rarest = np.array([max((ranks[label] for label in of_photo), default=-1) for of_photo in labels])
    return np.lexsort((random.random(len(labels)), rarest))


def _halves(photos: np.ndarray, labels: Sequence[Sequence[str]]) -> Iterator[np.ndarray]:
    """Halve the photos until every part is within the limits."""
    if len(photos) < 2 * MIN_PHOTOS or (len(photos) <= MAX_PHOTOS and _pairs(photos, labels) <= MAX_PAIRS):
        yield np.sort(photos)
        return
    for half in np.array_split(photos, 2):
        yield from _halves(half, labels)


def _pairs(photos: np.ndarray, labels: Sequence[Sequence[str]]) -> int:
    concepts = len({label for photo in photos.tolist() for label in labels[photo]})
    return concepts * max(concepts, len(photos))
