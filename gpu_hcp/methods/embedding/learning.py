"""Learns a ``Lesson`` from a few examples, with the collection as their background. docs/teaching.md has the steps.

The constants were chosen on training photos.
"""

from dataclasses import replace

import numpy as np

from gpu_hcp.methods.embedding.background import SLOPE, Background, Directions, best_along
from gpu_hcp.methods.embedding.lessons import Evidence, Lesson, Seen, probability

SAMPLE_PHOTOS, ANCHORS, FOLDS = 512, 256, 5
WORD_TRUST = 0.2
"""The weight of the fitting words' evidence, where a name's is 1. More would harm things that no word is near."""
NAME_LIFT, NAME_EVIDENCE = 1.6, 2.0
"""A name that fits lifts yes photos by so many deviations, and each photo's word on that counts so much."""
RIVAL_LEAD, RIVAL_EVIDENCE = 1.0, 3.0
"""Some word lifts them further by chance. Past this lead, each deviation counts so much against the name."""
NEW_ODDS, KNOWN_ODDS = -1.0, 9.0
"""The log-odds that a name fits. Corrections are the model's worst cases, and must not unseat its concept."""
YES_LIFT, YES_SPREAD = 2.2, 1.6
"""Where yes photos lie before examples tell: in the collection's deviations, and their own in log-odds."""
CLEAR_QUARTILES, GAP_SHARE = 6.0, 0.65
"""A threshold lies above the collection's median by at most so many quartiles, or this share of the way to the yes."""
FREEDOM, REWEIGHING, HOLD = 1.5, 0.1, 5.0
"""How far answers may move a photo's log-odds, and the weights; and how firmly other doubtful photos stay put."""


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
        text, look, whole, offset = self._directions(np.ones(len(self._answers), bool), trust)
        self._unseen = self._held_out(in_examples, trust, offset)
        if not self._corrects and self._looks.words is not None:
            lesson, trust = replace(lesson, text=text), trust + (1 - trust) * WORD_TRUST
        return replace(lesson, look=look, whole=whole, trust=trust, offset=offset)

    def calibrated(self, draft: Lesson, collection: Evidence) -> Lesson:
        """With log-odds of 0 at its threshold. A concept of the model brings its own for its part of the evidence."""
        lesson, count = _with_name_offset(draft, collection), int(self._answers.sum())
        if not count:
            return lesson
        if not self._corrects:
            self._unseen = self._unseen._replace(name=self._unseen.name - lesson.name_offset)
        judged = replace(lesson, trust=0.0) if self._corrects else lesson
        threshold = _threshold(judged.log_odds(self._unseen)[self._answers], judged.log_odds(collection))
        share = 1 - lesson.trust * 2 / (count + 2) if self._corrects else 1.0
        self._unseen = self._unseen._replace(whole=share * self._unseen.whole)
        return replace(lesson, weight=share, whole=share * lesson.whole, offset=share * (lesson.offset - threshold))

    def refined(self, lesson: Lesson, doubtful: Evidence, embeddings: np.ndarray) -> Lesson:
        """Moved towards every answer, by a logistic regression that has ``lesson`` as its prior.

        ``doubtful`` photos of the collection, with their ``embeddings``, hold the change to what the answers show.
        """
        if self._corrects and not self._answers.any():
            return replace(lesson, trust=1.0)  # The model's own scores stay, but for the no photos' look-alikes.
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
        centre, deviation = in_sample.mean(), self._background.text_deviation(in_sample)
        lifts, lift = (in_examples[self._answers] - centre) / deviation, NAME_LIFT
        if self._corrects:  # What most photos have cannot lift any far.
            lift = np.clip(-centre / deviation, 0.5, NAME_LIFT)
        support = NAME_EVIDENCE * lift * (lifts - lift / 2).sum() / max(1, len(lifts)) ** 0.5
        if self._corrects:
            return float(probability(np.array(support + KNOWN_ODDS)))
        lead = self._background.best_lift(self._looks.only(self._answers)) - lifts.mean()
        return float(probability(np.array(support + NEW_ODDS - RIVAL_EVIDENCE * max(0, lead - RIVAL_LEAD))))

    def _directions(self, chosen: np.ndarray, trust: float) -> Directions:
        yes, no = (self._looks.only(chosen & (self._answers == answer)) for answer in (True, False))
        return self._background.directions(yes, no, self.blank.text, trust)

    def _held_out(self, found: Evidence, trust: float, offset: float) -> Evidence:
        """The examples' evidence, each by directions that were found without it. A new name's is from its average."""
        folds, (name, look, whole) = np.empty(len(self._answers), int), np.array(found[:3])
        folds[np.argsort(self._answers, kind="stable")] = np.arange(len(folds)) % FOLDS
        for fold in np.unique(folds):
            text, along, across, shift = self._directions(folds != fold, trust)
            own = self._looks.only(folds == fold)
            look[folds == fold], whole[folds == fold] = best_along(own, along), own.embeddings @ across + shift - offset
            if not self._corrects:
                name[folds == fold] = self._background.above_average(own, text)
        if self._answers.sum() == 1:  # Nothing is left to find it by.
            whole[self._answers] += SLOPE * YES_LIFT
        return found._replace(name=name, look=look, whole=whole)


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
