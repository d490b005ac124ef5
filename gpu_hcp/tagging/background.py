"""Finds the directions that separate a few example photos from a sample of the collection, the background.

This is the first half of teaching a concept; ``concept_learning`` is the second. The user's positive and negative
examples are called yes and no photos. A *lift* is how far the yes photos score above the background's mean, in its
standard deviations. The constants were chosen on training photos.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, in_parts, mean_of_best_two, unit
from gpu_hcp.tagging.concept_head import PhotoEmbeddings, text_evidence
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec, Patches

WORD_SOFTMAX_SCALE, PATCH_SOFTMAX_SCALE = 1.6, 0.7
"""The scales of two softmaxes: over words, per unit of lift and yes photo; and over patches, per log-probability."""
COMMON_LOG_ODDS = 1.5
"""The prior log-odds of a common word relative to a rare one."""
PHOTO_SOFTMAX_SCALE = 0.2
"""The scale of the softmax over yes photos, per log-probability. It favours those that show the concept clearly."""
PATCH_SHRINKAGE, WHOLE_SHRINKAGE = 2.0, 30.0
"""The ridge that is added to the covariance of patches and of whole photos, in multiples of the mean variance."""
FEW_PHOTOS = 200
"""A smaller sample gets more shrinkage, or the discriminant would learn to reject the concept's own photos in it."""
SLOPE, WHOLE_WEIGHT = 1.5, 0.45
"""The log-odds per standard deviation of the examples' evidence; and the whole photo's weight, the patches' being 1."""
NO_WEIGHT_IN_WORDS, NO_WEIGHT_IN_DISCRIMINANTS = 0.5, 0.2
"""The weight of many no photos relative to the yes photos, in choosing words and in the discriminants.

Five no photos get half of that weight.
"""
PRIOR_PHOTOS = 400
"""The prior weight, in photos, that pulls a text's standard deviation towards that of the average word.

The concept's own photos in the sample would otherwise inflate it.
"""


class DecodedPhotos(NamedTuple):
    """Some photos' embeddings [n, d] and, if they have patch codes, what those decode to."""

    embeddings: np.ndarray
    patches: Patches | None = None
    words: np.ndarray | None = None
    """[n, t]: each built-in word's mean log-probability in the photo's two best patches."""

    def only(self, rows: np.ndarray) -> "DecodedPhotos":
        """Select photos by a boolean mask or by their positions."""
        if self.patches is None or self.words is None:
            return DecodedPhotos(self.embeddings[rows])
        return DecodedPhotos(self.embeddings[rows], Patches(*(part[rows] for part in self.patches)), self.words[rows])


class Directions(NamedTuple):
    """The vectors of a ``ConceptHead``, each [d]."""

    text: np.ndarray
    look: np.ndarray
    whole: np.ndarray
    offset: float = 0.0
    """Makes the summed evidence of ``look`` and ``whole`` average 0 over the background."""


class Background:
    """A sample of the collection, against which the examples of a concept are compared.

    The built-in words of ``lexicon`` are used to guess what the examples show, and in which patches. ``centre`` is the
    sample's mean embedding, and ``radius`` the root mean square distance from it.
    """

    def __init__(self, sample: PhotoEmbeddings, coding: PatchCodec | None, lexicon: Lexicon | None) -> None:
        self.coding = None if sample.codes is None else coding
        self._words = LOGIT_SCALE * lexicon.texts[: lexicon.background].astype(np.float32) if lexicon else None
        self._word_prior = COMMON_LOG_ODDS * lexicon.common[: lexicon.background] if lexicon else 0
        self._sample = self.decode(sample)
        self.centre = self._sample.embeddings.mean(0)
        self.radius = float(np.linalg.norm(deviation_of(self._sample.embeddings)))

    def decode(self, photos: PhotoEmbeddings) -> DecodedPhotos:
        """Decode the photos' patch codes, if they have any, and score the built-in words in them."""
        embeddings = photos.embeddings.astype(np.float32)
        if self.coding is None or photos.codes is None:
            return DecodedPhotos(embeddings)
        patches = self.coding.decode(photos.codes)

        def best_words(rows: slice) -> np.ndarray:
            chunk = Patches(*(part[rows] for part in patches))
            return mean_of_best_two(chunk.along(self._words) - chunk.totals)

        return DecodedPhotos(embeddings, patches, in_parts(best_words, embeddings, 4))

    def directions(self, yes: DecodedPhotos, no: DecodedPhotos, text: np.ndarray, trust: float) -> Directions:
        """Fit the directions that separate the yes photos from the background and from the no photos.

        ``text`` [d] is the embedding of the concept's name. It is blended with the built-in words that the examples
        show, with the weight ``trust`` (0 to 1) on the name. The blend selects patches in each example. Linear
        discriminants are then fitted to those patches and to the whole photos.
        """
        sample, look = self._sample, np.zeros_like(self.centre)
        if not len(yes.embeddings):
            return Directions(text, look, look)
        no_weight = len(no.embeddings) / (len(no.embeddings) + 5)
        discriminant_no_weight = no_weight * NO_WEIGHT_IN_DISCRIMINANTS
        whole = self._whitening @ _mean_difference(yes.embeddings, no.embeddings, self.centre, discriminant_no_weight)
        whole *= WHOLE_WEIGHT / deviation_of(sample.embeddings @ whole)
        if yes.patches and no.patches and sample.words is not None:
            differences = _mean_difference(yes.words, no.words, sample.words.mean(0), no_weight * NO_WEIGHT_IN_WORDS)
            lifts = differences / self._word_deviations
            word_logits = WORD_SOFTMAX_SCALE * min(len(yes.embeddings), 6) * lifts + self._word_prior
            word_blend = unit(np.exp(word_logits - word_logits.max(), dtype=np.float32) @ self._words)
            text = unit((1 - trust) * word_blend + trust * text)
            centre, whitening = self._patch_statistics
            yes_pooled, clarity = _pool_patches(yes.patches, text)
            no_pooled, _ = _pool_patches(no.patches, text)
            yes_mean = np.average(yes_pooled, 0, np.exp(PHOTO_SOFTMAX_SCALE * (clarity - clarity.max())))
            look = whitening @ _mean_difference(yes_mean[None], no_pooled, centre, discriminant_no_weight)
            look /= deviation_of(best_along(sample, look))
        evidence = best_along(sample, look) + sample.embeddings @ whole
        scale = SLOPE / float(deviation_of(evidence))
        return Directions(text, scale * look, scale * whole, -scale * float(evidence.mean()))

    def best_lift(self, yes: DecodedPhotos) -> float:
        """Return the greatest lift that any built-in word gives the yes photos, or 0 without patches."""
        if (words := self._sample.words) is None or yes.words is None or not len(yes.words):
            return 0.0
        return float(((yes.words.mean(0) - words.mean(0)) / self._word_deviations).max())

    def text_deviation(self, evidence: np.ndarray) -> np.ndarray:
        """Return the standard deviation of a text's ``evidence`` [n] in the sample, shrunk towards the words'."""
        if (words := self._sample.words) is None or self._words is None:
            return deviation_of(evidence)
        return _shrunk_deviation(evidence, text_evidence(self._sample.embeddings @ self._words.T / LOGIT_SCALE, words))

    def above_average(self, photos: DecodedPhotos, text: np.ndarray) -> np.ndarray:
        """Return the evidence [n] for ``text`` [d] in the photos, minus its mean over the sample."""

        def evidence_in(group: DecodedPhotos) -> np.ndarray:
            in_patches = None
            if group.patches is not None:
                in_patches = mean_of_best_two(_patch_log_probabilities(group.patches, text))[:, 0]
            return text_evidence(group.embeddings @ text, in_patches)

        return evidence_in(photos) - evidence_in(self._sample).mean()

    @cached_property
    def _word_deviations(self) -> np.ndarray:
        assert self._sample.words is not None
        return _shrunk_deviation(self._sample.words, self._sample.words)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return self._whitening_of(self._sample.embeddings, WHOLE_SHRINKAGE)

    @cached_property
    def _patch_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean [d] and the regularised inverse covariance [d, d] of a subsample of the patch embeddings."""
        assert self._sample.patches is not None
        vectors, coefficients, _ = self._sample.patches
        patches = (coefficients[:, :: max(1, len(coefficients) // 100) | 1] @ vectors).reshape(-1, vectors.shape[2])
        return patches.mean(0), self._whitening_of(patches, PATCH_SHRINKAGE)

    def _whitening_of(self, values: np.ndarray, shrinkage: float) -> np.ndarray:
        """Return the inverse [d, d] of the covariance of ``values`` [m, d], after adding a ridge."""
        centred = values - values.mean(0)
        covariance = centred.T @ centred / len(values)
        ridge = shrinkage * max(1, FEW_PHOTOS / len(self._sample.embeddings)) * covariance.diagonal().mean() + 1e-9
        return np.linalg.inv(covariance + ridge * np.eye(len(covariance), dtype=np.float32))


def _mean_difference(yes: Array, no: Array, centre: np.ndarray, no_weight: float) -> np.ndarray:
    """Return the mean of ``yes`` minus ``no_weight`` times that of ``no``, both measured from ``centre``."""
    return (yes - centre).mean(0) - no_weight * (no - centre).sum(0) / max(1, len(no))


def _pool_patches(patches: Patches, text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pool each photo's patch embeddings, with more weight on those that match ``text`` [d].

    Return the pooled embeddings [n, d], and the text's log-probability [n] in each photo's two best patches.
    """
    if not len(patches.vectors):
        return patches.vectors[:, 0], np.empty(0)
    heat = _patch_log_probabilities(patches, text)
    weights = np.exp(PATCH_SOFTMAX_SCALE * (heat - heat.max(2, keepdims=True)))
    pooled = (weights / weights.sum(2, keepdims=True)) @ patches.shares @ patches.vectors
    return pooled[:, 0], mean_of_best_two(heat)[:, 0]


def _patch_log_probabilities(patches: Patches, text: np.ndarray) -> np.ndarray:
    """Return the log-probability [n, 1, C] of ``text`` [d] in each patch."""
    return patches.along(LOGIT_SCALE * text[None]) - patches.totals


def best_along(photos: DecodedPhotos, direction: np.ndarray) -> np.ndarray:
    """Return the mean [n] of each photo's two best patch scores along ``direction`` [d], or zeros without patches."""
    if photos.patches is None:
        return np.zeros(len(photos.embeddings), np.float32)
    return mean_of_best_two(photos.patches.along(direction[None]))[:, 0]


def _shrunk_deviation(values: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return the standard deviation of ``values`` [n, ...], shrunk towards that of the average word in [n, t]."""
    sample_weight = len(values) / (len(values) + PRIOR_PHOTOS)
    return np.sqrt(sample_weight * deviation_of(values) ** 2 + (1 - sample_weight) * words.var(0).mean())


def deviation_of(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation along the first axis, plus a floor so that rounding error never decides it."""
    return values.std(0) + 1e-4 * np.abs(values).mean(0) + 1e-9
