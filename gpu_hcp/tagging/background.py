"""Finds what sets a few photos apart from a sample of the collection. The constants were chosen on training photos."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, in_parts, mean_of_best_two, unit
from gpu_hcp.tagging.concept_head import PhotoEmbeddings, text_evidence
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec, Patches

WORD_SHARPNESS, CELL_SHARPNESS = 1.6, 0.7
"""How much a word counts for more, by deviation and yes photo; and a cell, by log-share."""
COMMON_ODDS = 1.5
"""The log-odds for a common word beside a rare one."""
CLEAR_SHARPNESS = 0.2
"""How much a yes photo counts for more in which the thing shows clearly, by log-share."""
CELL_SHRINKAGE, WHOLE_SHRINKAGE = 2.0, 30.0
"""Added to a covariance, in mean variances."""
FEW_PHOTOS = 200
"""A smaller sample is shrunk more, or a discriminant would learn to shut out the thing's own photos in it."""
SLOPE, WHOLE_SHARE = 1.5, 0.45
"""Log-odds for a deviation of the examples' evidence, and the whole photo's part in that beside the cells' 1."""
NO_WORDS, NO_LOOKS = 0.5, 0.2
"""What many no photos weigh against the yes photos, in choosing words and in the look. Five weigh half of it."""
USUAL_PHOTOS = 400
"""A text's deviation is drawn towards the usual word's as by so many photos, as the thing's own photos inflate it."""


class Looks(NamedTuple):
    """Some photos' embeddings [n, d] and, if they have codes, their cells and each word's best log-share [n, t]."""

    embeddings: np.ndarray
    patches: Patches | None = None
    words: np.ndarray | None = None

    def only(self, rows: np.ndarray) -> "Looks":
        if self.patches is None or self.words is None:
            return Looks(self.embeddings[rows])
        return Looks(self.embeddings[rows], Patches(*(part[rows] for part in self.patches)), self.words[rows])


class Directions(NamedTuple):
    """A lesson's, each [d], and the offset that makes the evidence of the last two 0 on average."""

    text: np.ndarray
    look: np.ndarray
    whole: np.ndarray
    offset: float = 0.0


class Background:
    """A sample of the collection. The ``lexicon``'s built-in words tell what to look for in a photo, and where."""

    def __init__(self, sample: PhotoEmbeddings, coding: PatchCodec | None, lexicon: Lexicon | None) -> None:
        self.coding = None if sample.codes is None else coding
        self._words = LOGIT_SCALE * lexicon.texts[: lexicon.background].astype(np.float32) if lexicon else None
        self._odds = COMMON_ODDS * lexicon.common[: lexicon.background] if lexicon else 0
        self._sample = self.looks_of(sample)
        self.centre = self._sample.embeddings.mean(0)
        self.radius = float(np.linalg.norm(deviation_of(self._sample.embeddings)))

    def looks_of(self, seen: PhotoEmbeddings) -> Looks:
        embeddings = seen.embeddings.astype(np.float32)
        if self.coding is None or seen.codes is None:
            return Looks(embeddings)
        patches = self.coding.decode(seen.codes)

        def best_words(rows: slice) -> np.ndarray:
            some = Patches(*(part[rows] for part in patches))
            return mean_of_best_two(some.along(self._words) - some.totals)

        return Looks(embeddings, patches, in_parts(best_words, embeddings, 4))

    def directions(self, yes: Looks, no: Looks, text: np.ndarray, trust: float) -> Directions:
        """Its text is the name's, as far as that is trusted, and else that of the words which the examples show."""
        sample, look = self._sample, np.zeros_like(self.centre)
        if not len(yes.embeddings):
            return Directions(text, look, look)
        against = len(no.embeddings) / (len(no.embeddings) + 5)
        whole = self._whitening @ _apart(yes.embeddings, no.embeddings, self.centre, against * NO_LOOKS)
        whole *= WHOLE_SHARE / deviation_of(sample.embeddings @ whole)
        if yes.patches and no.patches and sample.words is not None:
            lifts = _apart(yes.words, no.words, sample.words.mean(0), against * NO_WORDS) / self._word_deviations
            odds = WORD_SHARPNESS * min(len(yes.embeddings), 6) * lifts + self._odds
            word = unit(np.exp(odds - odds.max(), dtype=np.float32) @ self._words)
            text, (centre, whitening) = unit((1 - trust) * word + trust * text), self._cell_statistics
            (good, shown), (bad, _) = _places(yes.patches, text), _places(no.patches, text)
            clear = np.average(good, 0, np.exp(CLEAR_SHARPNESS * (shown - shown.max())))
            look = whitening @ _apart(clear[None], bad, centre, against * NO_LOOKS)
            look /= deviation_of(best_along(sample, look))
        both = best_along(sample, look) + sample.embeddings @ whole
        scale = SLOPE / float(deviation_of(both))
        return Directions(text, scale * look, scale * whole, -scale * float(both.mean()))

    def best_lift(self, yes: Looks) -> float:
        """How far any built-in word lifts them above the collection, in deviations."""
        if (words := self._sample.words) is None or yes.words is None or not len(yes.words):
            return 0.0
        return float(((yes.words.mean(0) - words.mean(0)) / self._word_deviations).max())

    def text_deviation(self, evidence: np.ndarray) -> np.ndarray:
        """Of a text's ``evidence`` in the sample."""
        if (words := self._sample.words) is None or self._words is None:
            return deviation_of(evidence)
        return _steadied(evidence, text_evidence(self._sample.embeddings @ self._words.T / LOGIT_SCALE, words))

    def above_average(self, photos: Looks, text: np.ndarray) -> np.ndarray:
        """A text's evidence in them."""
        own, usual = (
            text_evidence(each.embeddings @ text, each.patches and mean_of_best_two(_heat(each.patches, text))[:, 0])
            for each in (photos, self._sample)
        )
        return own - usual.mean()

    @cached_property
    def _word_deviations(self) -> np.ndarray:
        assert self._sample.words is not None
        return _steadied(self._sample.words, self._sample.words)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return self._whitening_of(self._sample.embeddings, WHOLE_SHRINKAGE)

    @cached_property
    def _cell_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._sample.patches is not None
        vectors, shares, _ = self._sample.patches
        patches = (shares[:, :: max(1, len(shares) // 100) | 1] @ vectors).reshape(-1, vectors.shape[2])
        return patches.mean(0), self._whitening_of(patches, CELL_SHRINKAGE)

    def _whitening_of(self, values: np.ndarray, shrinkage: float) -> np.ndarray:
        centred = values - values.mean(0)
        spread = centred.T @ centred / len(values)
        added = shrinkage * max(1, FEW_PHOTOS / len(self._sample.embeddings)) * spread.diagonal().mean() + 1e-9
        return np.linalg.inv(spread + added * np.eye(len(spread), dtype=np.float32))


def _apart(yes: Array, no: Array, centre: np.ndarray, against: float) -> np.ndarray:
    return (yes - centre).mean(0) - against * (no - centre).sum(0) / max(1, len(no))


def _places(patches: Patches, finder: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[n, d]: each photo's cells, weighed by how much they show ``finder``; and [n] its best log-share."""
    if not len(patches.vectors):
        return patches.vectors[:, 0], np.empty(0)
    heat = _heat(patches, finder)
    weights = np.exp(CELL_SHARPNESS * (heat - heat.max(2, keepdims=True)))
    places = (weights / weights.sum(2, keepdims=True)) @ patches.shares @ patches.vectors
    return places[:, 0], mean_of_best_two(heat)[:, 0]


def _heat(patches: Patches, text: np.ndarray) -> np.ndarray:
    return patches.along(LOGIT_SCALE * text[None]) - patches.totals


def best_along(photos: Looks, look: np.ndarray) -> np.ndarray:
    if photos.patches is None:
        return np.zeros(len(photos.embeddings), np.float32)
    return mean_of_best_two(photos.patches.along(look[None]))[:, 0]


def _steadied(values: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The deviation of ``values`` [n, ...], drawn towards the usual one among ``words`` [n, t]."""
    own = len(values) / (len(values) + USUAL_PHOTOS)
    return np.sqrt(own * deviation_of(values) ** 2 + (1 - own) * words.var(0).mean())


def deviation_of(values: np.ndarray) -> np.ndarray:
    """Along the first axis, and never so small beside the values that rounding decides it."""
    return values.std(0) + 1e-4 * np.abs(values).mean(0) + 1e-9
