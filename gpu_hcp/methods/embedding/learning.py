"""Learns a ``Lesson`` from a few examples, with the collection as their background. docs/teaching.md has the steps.

The constants were chosen on training photos.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, in_parts, mean_of_best_two, unit
from gpu_hcp.methods.embedding.cells import SHARPNESS, Cells, Coding
from gpu_hcp.methods.embedding.lessons import Evidence, Lesson, Seen, probability

SAMPLE_PHOTOS, ANCHORS, FOLDS = 512, 256, 5
WORD_SHARPNESS, CELL_SHARPNESS = 1.6, 1.2
"""How much a word counts for more, by deviation and yes photo; and a cell, by log-share."""
CLEAR_SHARPNESS = 0.2
"""How much a yes photo counts for more in which the thing shows clearly, by log-share."""
CELL_SHRINKAGE, WHOLE_SHRINKAGE = 2.0, 30.0
"""Added to a covariance, in mean variances."""
SLOPE, WHOLE_SHARE = 1.5, 0.35
"""Log-odds for a deviation of the examples' evidence, and the whole photo's part in that beside the cells' 1."""
NO_WORDS, NO_LOOKS = 0.5, 0.2
"""What many no photos weigh against the yes photos, in choosing words and in the look. Five weigh half of it."""
NAME_LIFT, NAME_EVIDENCE = 1.6, 2.0
"""A name that fits lifts yes photos by so many deviations, and each photo's word on that counts so much."""
NEW_ODDS, KNOWN_ODDS = -1.0, 9.0
"""The log-odds that a name fits. Corrections are the model's worst cases, and must not unseat its concept."""
YES_LIFT, YES_SPREAD = 2.2, 1.6
"""Where yes photos lie before examples tell: in the collection's deviations, and their own in log-odds."""
CLEAR_QUARTILES, GAP_SHARE = 6.0, 0.65
"""A threshold lies above the collection's median by at most so many quartiles, or this share of the way to the yes."""
FREEDOM, REWEIGHING, HOLD = 1.5, 0.1, 5.0
"""How far answers may move a photo's log-odds, and the weights; and how firmly other doubtful photos stay put."""


class Looks(NamedTuple):
    """Some photos' embeddings [n, d] and, if they have codes, their cells and each word's best log-share [n, t]."""

    embeddings: np.ndarray
    cells: Cells | None = None
    words: np.ndarray | None = None

    def only(self, rows: np.ndarray) -> "Looks":
        if self.cells is None or self.words is None:
            return Looks(self.embeddings[rows])
        return Looks(self.embeddings[rows], Cells(*(part[rows] for part in self.cells)), self.words[rows])


class Background:
    """A sample of the collection. ``words`` [t, d] are the built-in ones, which tell where in a photo to look."""

    def __init__(self, sample: Seen, coding: Coding | None, words: np.ndarray | None) -> None:
        self.coding = None if sample.codes is None else coding
        self._words = None if words is None else SHARPNESS * words.astype(np.float32)
        self._sample = self.looks_of(sample)
        self.centre = self._sample.embeddings.mean(0)
        self.radius = float(np.linalg.norm(_deviation(self._sample.embeddings)))

    def looks_of(self, seen: Seen) -> Looks:
        embeddings = seen.embeddings.astype(np.float32)
        if self.coding is None or seen.codes is None:
            return Looks(embeddings)
        cells = self.coding.decode(seen.codes)

        def best_words(rows: slice) -> np.ndarray:
            some = Cells(*(part[rows] for part in cells))
            return mean_of_best_two(some.along(self._words) - some.totals)

        return Looks(embeddings, cells, in_parts(best_words, embeddings, 4))

    def directions(self, yes: Looks, no: Looks, text: np.ndarray, trust: float) -> tuple[np.ndarray, np.ndarray, float]:
        """A lesson's ``look`` and ``whole``, and the offset that makes their evidence 0 on average."""
        sample, look = self._sample, np.zeros_like(self.centre)
        if not len(yes.embeddings):
            return look, look, 0.0
        against = len(no.embeddings) / (len(no.embeddings) + 5)
        whole = self._whitening @ _apart(yes.embeddings, no.embeddings, self.centre, against * NO_LOOKS)
        whole *= WHOLE_SHARE / _deviation(sample.embeddings @ whole)
        if yes.cells and no.cells and sample.words is not None:
            lifts = _apart(yes.words, no.words, sample.words.mean(0), against * NO_WORDS) / _deviation(sample.words)
            word = unit(np.exp(WORD_SHARPNESS * min(len(yes.embeddings), 6) * (lifts - lifts.max())) @ self._words)
            finder, (centre, whitening) = unit((1 - trust) * word + trust * text), self._cell_statistics
            (good, shown), (bad, _) = _places(yes.cells, finder), _places(no.cells, finder)
            clear = np.average(good, 0, np.exp(CLEAR_SHARPNESS * (shown - shown.max())))
            look = whitening @ _apart(clear[None], bad, centre, against * NO_LOOKS)
            look /= _deviation(_best(sample, look))
        both = _best(sample, look) + sample.embeddings @ whole
        scale = SLOPE / float(_deviation(both))
        return scale * look, scale * whole, -scale * float(both.mean())

    @cached_property
    def _whitening(self) -> np.ndarray:
        return _whitening_of(self._sample.embeddings, WHOLE_SHRINKAGE)

    @cached_property
    def _cell_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._sample.cells is not None
        vectors, shares, _ = self._sample.cells
        cells = (shares[:, :: max(1, len(shares) // 100) | 1] @ vectors).reshape(-1, vectors.shape[2])
        return cells.mean(0), _whitening_of(cells, CELL_SHRINKAGE)


class Learner:
    """One concept's examples, ``seen``, of which ``answers`` (bool [n]) are the yes photos.

    Its ``draft`` finds the evidence in the collection, from which it is then ``calibrated`` and ``refined``.
    """

    def __init__(
        self, background: Background, text: np.ndarray, seen: Seen, answers: np.ndarray, corrects: bool
    ) -> None:
        self._background, self._answers, self._corrects = background, answers, corrects
        self._seen, self._looks = seen, background.looks_of(seen)
        self.blank = Lesson(text, 0 * text, 0 * text, background.coding)

    def draft(self, in_examples: Evidence, in_sample: Evidence) -> Lesson:
        """From the ``blank`` lesson's evidence."""
        lesson = _with_name_offset(self.blank, in_sample)
        trust = self._trust(lesson.named(in_examples), lesson.named(in_sample))
        look, whole, offset = self._directions(np.ones(len(self._answers), bool), trust)
        self._unseen = self._held_out(in_examples, trust, offset)
        return replace(lesson, look=look, whole=whole, trust=trust, offset=offset)

    def calibrated(self, draft: Lesson, collection: Evidence) -> Lesson:
        """With log-odds of 0 at its threshold. A concept of the model brings its own for its part of the evidence."""
        lesson, count = _with_name_offset(draft, collection), int(self._answers.sum())
        if not count:
            return lesson
        judged = replace(lesson, trust=0.0) if self._corrects else lesson
        threshold = _threshold(judged.log_odds(self._unseen)[self._answers], judged.log_odds(collection))
        share = 1 - lesson.trust * 2 / (count + 2) if self._corrects else 1.0
        self._unseen = self._unseen._replace(whole=share * self._unseen.whole)
        return replace(lesson, weight=share, whole=share * lesson.whole, offset=share * (lesson.offset - threshold))

    def refined(self, lesson: Lesson, doubtful: Evidence, embeddings: np.ndarray) -> Lesson:
        """Moved towards every answer, by a logistic regression that has ``lesson`` as its prior.

        ``doubtful`` photos of the collection, with their ``embeddings``, hold the change to what the answers show.
        """
        if self._answers.all() and not self._corrects:
            return lesson  # They have said all that they can.
        centre, middle = embeddings.mean(0, dtype=np.float32), _adjustable(lesson, doubtful).mean(0)
        scale = FREEDOM / self._background.radius

        def features(found: Evidence, values: np.ndarray) -> np.ndarray:
            parts = (
                scale * (values - centre),
                REWEIGHING * (_adjustable(lesson, found) - middle),
                np.ones((len(values), 1)),
            )
            return np.concatenate(parts, 1, dtype=np.float64)

        held, own = features(doubtful, embeddings), features(self._unseen, self._looks.embeddings)
        prior = np.eye(held.shape[1]) + HOLD * held.T @ held / len(held)
        change = _fitted(own, self._answers, lesson.log_odds(self._unseen), prior)
        whole, (trust, weight) = scale * change[:-3], REWEIGHING * change[-3:-1]
        trust, weight = max(trust, -lesson.trust), max(weight, -lesson.weight)
        offset = change[-1] - whole @ centre - middle @ [trust, weight]
        return replace(
            lesson,
            whole=(lesson.whole + whole).astype(np.float32),
            trust=float(lesson.trust + trust),
            weight=float(lesson.weight + weight),
            offset=float(lesson.offset + offset),
        )

    def _trust(self, in_examples: np.ndarray, in_sample: np.ndarray) -> float:
        """The chance that the name fits, from how far it lifts the yes photos above the collection."""
        if not (self._corrects or self.blank.text.any()):
            return 0.0
        centre, deviation = in_sample.mean(), _deviation(in_sample)
        lifts, lift = (in_examples[self._answers] - centre) / deviation, NAME_LIFT
        if self._corrects:  # What most photos have cannot lift any far.
            lift = np.clip(-centre / deviation, 0.5, NAME_LIFT)
        support = NAME_EVIDENCE * lift * (lifts - lift / 2).sum() / max(1, len(lifts)) ** 0.5
        return float(probability(np.array(support + (KNOWN_ODDS if self._corrects else NEW_ODDS))))

    def _directions(self, chosen: np.ndarray, trust: float) -> tuple[np.ndarray, np.ndarray, float]:
        yes, no = (self._looks.only(chosen & (self._answers == answer)) for answer in (True, False))
        return self._background.directions(yes, no, self.blank.text, trust)

    def _held_out(self, found: Evidence, trust: float, offset: float) -> Evidence:
        """The examples' evidence, each by directions that were found without it."""
        folds, look, whole = np.empty(len(self._answers), int), found.look.copy(), found.whole.copy()
        folds[np.argsort(self._answers, kind="stable")] = np.arange(len(folds)) % FOLDS
        for fold in np.unique(folds):
            along, across, shift = self._directions(folds != fold, trust)
            own = self._looks.only(folds == fold)
            look[folds == fold], whole[folds == fold] = _best(own, along), own.embeddings @ across + shift - offset
        if self._answers.sum() == 1:  # Nothing is left to find it by.
            whole[self._answers] += SLOPE * YES_LIFT
        return found._replace(look=look, whole=whole)


def doubtful_rows(log_odds: np.ndarray) -> np.ndarray:
    """Up to ``ANCHORS`` rows, in order, drawn by how unsure a lesson is of them."""
    keys = np.abs(log_odds) - np.random.default_rng(0).gumbel(size=len(log_odds))
    return np.sort(np.argsort(keys)[: min(ANCHORS, -(-len(keys) // 8))])


def _with_name_offset(lesson: Lesson, found: Evidence) -> Lesson:
    """So that the text's evidence matches the model's own scores, and never passes for one that is kept."""
    if (kept := ~np.isnan(found.known)).any():
        return replace(lesson, name_offset=float(np.median((found.known - found.name)[kept])))
    bounded = np.isfinite(found.ceiling).all()
    return replace(lesson, name_offset=float((found.ceiling - found.name).min() if bounded else -found.name.mean()))


def _threshold(yes: np.ndarray, collection: np.ndarray) -> float:
    """The best by recall² over the share of the collection that passes (Lee and Liu, 2003), which needs no label."""
    yes = np.append(yes, collection.mean() + YES_LIFT * collection.std())
    spread = np.sqrt((((yes - yes.mean()) ** 2).sum() + 3 * YES_SPREAD**2) / (len(yes) + 2))
    recalls = np.linspace(0.5, 0.98, 29)
    candidates = yes.mean() - 0.55 * spread * np.log(recalls / (1 - recalls))
    passing = (np.array([(collection >= each).sum() for each in candidates]) + 1) / len(collection)
    # Examples are often more like each other than like the thing's other photos, so a wide gap is not all given away.
    middle, upper = np.quantile(collection, (0.5, 0.75))
    limit = middle + max(CLEAR_QUARTILES * (upper - middle), GAP_SHARE * (yes.mean() - middle))
    return float(min(candidates[np.argmax(recalls**2 / passing)], limit))


def _fitted(features: np.ndarray, answers: np.ndarray, start: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Bounded Newton steps, which converge from any start as a logistic's curvature is at most a quarter."""
    inverse, change = np.linalg.inv(prior + features.T @ features / 4), np.zeros(len(prior))
    for _ in range(100):
        change += inverse @ (features.T @ (answers - probability(start + features @ change)) - prior @ change)
    return change


def _adjustable(lesson: Lesson, found: Evidence) -> np.ndarray:
    return np.stack([lesson.named(found), found.look], 1)


def _apart(yes: Array, no: Array, centre: np.ndarray, against: float) -> np.ndarray:
    return (yes - centre).mean(0) - against * (no - centre).sum(0) / max(1, len(no))


def _places(cells: Cells, finder: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[n, d]: each photo's cells, weighed by how much they show ``finder``; and [n] its best log-share."""
    if not len(cells.vectors):
        return cells.vectors[:, 0], np.empty(0)
    heat = cells.along(SHARPNESS * finder[None]) - cells.totals
    weights = np.exp(CELL_SHARPNESS * (heat - heat.max(2, keepdims=True)))
    places = (weights / weights.sum(2, keepdims=True)) @ cells.shares @ cells.vectors
    return places[:, 0], mean_of_best_two(heat)[:, 0]


def _best(photos: Looks, look: np.ndarray) -> np.ndarray:
    if photos.cells is None:
        return np.zeros(len(photos.embeddings), np.float32)
    return mean_of_best_two(photos.cells.along(look[None]))[:, 0]


def _whitening_of(values: np.ndarray, shrinkage: float) -> np.ndarray:
    centred = values - values.mean(0)
    spread = centred.T @ centred / len(values)
    return np.linalg.inv(spread + (shrinkage * spread.diagonal().mean() + 1e-9) * np.eye(len(spread), dtype=np.float32))


def _deviation(values: np.ndarray) -> np.ndarray:
    """Along the first axis, and never so small beside the values that rounding decides it."""
    return values.std(0) + 1e-4 * np.abs(values).mean(0) + 1e-9
