"""Learns a ``ConceptHead`` from a few examples and a sample of the collection. docs/teaching.md lists the steps.

A head either adds a new concept or corrects one that the model already has. A *lift* is how far the yes photos score
above the collection's mean, in its standard deviations. The constants were chosen on training photos.
"""

from dataclasses import replace

import numpy as np

from gpu_hcp.tagging.background import SLOPE, Background, Directions, best_along
from gpu_hcp.tagging.concept_head import ConceptHead, Evidence, PhotoEmbeddings, probability

SAMPLE_PHOTOS, ANCHORS, FOLDS = 512, 256, 5
"""The size of the background sample, the most photos that ``doubtful_rows`` draws, and the cross-validation folds."""
WORD_TRUST = 0.2
"""The weight of evidence from built-in words that fit the examples, where a fitting name's is 1.

More would harm concepts that no word is close to.
"""
NAME_LIFT, NAME_EVIDENCE = 1.6, 2.0
"""The expected lift of a name that fits, and the weight of the yes photos' evidence on whether it does."""
RIVAL_LEAD, RIVAL_EVIDENCE = 1.0, 3.0
"""The lead over the name that the best built-in word may have by chance, and the log-odds lost per unit beyond it."""
NEW_LOG_ODDS, KNOWN_LOG_ODDS = -1.0, 9.0
"""The prior log-odds that the name fits, for a new concept and for one that the model has.

The second is high because corrections are the model's worst cases, and must not displace its concept.
"""
YES_LIFT, YES_SPREAD = 2.2, 1.6
"""The prior for the yes photos' scores: their lift, and their standard deviation in log-odds."""
MAX_QUARTILES, MAX_GAP_FRACTION = 6.0, 0.65
"""The two limits on how far a threshold lies above the collection's median, of which the larger applies.

The first is in multiples of the distance to the upper quartile. The second is a fraction of the distance to the yes
photos' mean.
"""
EMBEDDING_PRIOR_SCALE, WEIGHT_PRIOR_SCALE, ANCHOR_STRENGTH = 1.5, 0.1, 5.0
"""The regularisation of ``ConceptLearner.refined``.

These set how far the answers may move a photo's log-odds, how far they may move the head's two weights, and how firmly
the collection's doubtful photos keep their scores.
"""


class ConceptLearner:
    """Learns the head of one concept from the photos ``examples``, where ``answers`` (bool [n]) is true for yes.

    ``text`` [d] is the embedding of the name, and ``corrects`` says whether the model already has the concept. Call
    ``draft``, ``calibrated`` and ``refined`` in that order. Each needs evidence that the caller computes with the head
    before it, starting from ``blank``, which has only the name.
    """

    def __init__(
        self, background: Background, text: np.ndarray, examples: PhotoEmbeddings, answers: np.ndarray, corrects: bool
    ) -> None:
        self._background, self._answers, self._corrects = background, answers, corrects
        self._examples = background.decode(examples)
        self.blank = ConceptHead(text, 0 * text, 0 * text, background.coding)

    def draft(self, in_examples: Evidence, in_sample: Evidence) -> ConceptHead:
        """Fit the head's directions, given the evidence of ``blank`` in the examples and in the background sample."""
        head = _with_name_offset(self.blank, in_sample)
        trust = self._trust(head.named(in_examples), head.named(in_sample))
        text, look, whole, offset = self._directions(np.ones(len(self._answers), bool), trust)
        self._held_out = self._cross_validate(in_examples, trust, offset)
        if not self._corrects and self._examples.words is not None:
            head, trust = replace(head, text=text), trust + (1 - trust) * WORD_TRUST
        return replace(head, look=look, whole=whole, trust=trust, offset=offset)

    def calibrated(self, draft: ConceptHead, collection: Evidence) -> ConceptHead:
        """Choose a threshold from the draft's evidence in the collection, and shift the log-odds to be 0 there.

        When correcting a concept, the model's own log-odds are already measured from its threshold, so only the
        evidence from the examples is calibrated.
        """
        head, yes_count = _with_name_offset(draft, collection), int(self._answers.sum())
        if not yes_count:
            return head
        if not self._corrects:
            self._held_out = self._held_out._replace(name=self._held_out.name - head.name_offset)
        thresholded = replace(head, trust=0.0) if self._corrects else head
        threshold = _threshold(thresholded.log_odds(self._held_out)[self._answers], thresholded.log_odds(collection))
        examples_weight = 1 - head.trust * 2 / (yes_count + 2) if self._corrects else 1.0
        self._held_out = self._held_out._replace(whole=examples_weight * self._held_out.whole)
        return replace(
            head,
            weight=examples_weight,
            whole=examples_weight * head.whole,
            offset=examples_weight * (head.offset - threshold),
        )

    def refined(self, head: ConceptHead, doubtful: Evidence, embeddings: np.ndarray) -> ConceptHead:
        """Move the head towards every answer, by a logistic regression that has ``head`` as its prior.

        ``doubtful`` is the evidence of photos in the collection that the head is unsure of, and ``embeddings`` [m, d]
        are theirs. Changing their scores is penalised, which limits the change to what the answers show.
        """
        if self._corrects and not self._answers.any():
            return replace(head, trust=1.0)  # Keep the model's scores. ``LookAlikes`` handles the no photos.
        if self._answers.all() and not self._corrects:
            return head  # With only yes photos, there is nothing more to learn.
        centre, mean_terms = embeddings.mean(0, dtype=np.float32), _weighted_terms(head, doubtful).mean(0)
        scale = EMBEDDING_PRIOR_SCALE / self._background.radius

        def features(evidence: Evidence, values: np.ndarray) -> np.ndarray:
            parts = (
                scale * (values - centre),
                WEIGHT_PRIOR_SCALE * (_weighted_terms(head, evidence) - mean_terms),
                np.ones((len(values), 1)),
            )
            return np.concatenate(parts, 1, dtype=np.float64)

        anchors = features(doubtful, embeddings)
        example_features = features(self._held_out, self._examples.embeddings)
        prior = np.eye(anchors.shape[1]) + ANCHOR_STRENGTH * anchors.T @ anchors / len(anchors)
        change = _fit_logistic(example_features, self._answers, head.log_odds(self._held_out), prior)
        whole, (trust, weight) = scale * change[:-3], WEIGHT_PRIOR_SCALE * change[-3:-1]
        trust, weight = max(trust, -head.trust), max(weight, -head.weight)
        offset = change[-1] - whole @ centre - mean_terms @ [trust, weight]
        return replace(
            head,
            whole=(head.whole + whole).astype(np.float32),
            trust=float(head.trust + trust),
            weight=float(head.weight + weight),
            offset=float(head.offset + offset),
        )

    def _trust(self, in_examples: np.ndarray, in_sample: np.ndarray) -> float:
        """Return the probability that the name fits, from how far it lifts the yes photos above the collection."""
        if not (self._corrects or self.blank.text.any()):
            return 0.0
        centre, deviation = in_sample.mean(), self._background.text_deviation(in_sample)
        lifts, lift = (in_examples[self._answers] - centre) / deviation, NAME_LIFT
        if self._corrects:  # A concept that most photos show cannot have a large lift.
            lift = np.clip(-centre / deviation, 0.5, NAME_LIFT)
        support = NAME_EVIDENCE * lift * (lifts - lift / 2).sum() / max(1, len(lifts)) ** 0.5
        if self._corrects:
            return float(probability(np.array(support + KNOWN_LOG_ODDS)))
        lead = self._background.best_lift(self._examples.only(self._answers)) - lifts.mean()
        return float(probability(np.array(support + NEW_LOG_ODDS - RIVAL_EVIDENCE * max(0, lead - RIVAL_LEAD))))

    def _directions(self, chosen: np.ndarray, trust: float) -> Directions:
        """Fit the directions to the examples in the mask ``chosen``."""
        yes, no = (self._examples.only(chosen & (self._answers == answer)) for answer in (True, False))
        return self._background.directions(yes, no, self.blank.text, trust)

    def _cross_validate(self, evidence: Evidence, trust: float, offset: float) -> Evidence:
        """Return the examples' cross-validated evidence, each from directions that were fitted without it.

        For a new concept, the name's evidence is measured from its mean over the background.
        """
        name, look, whole = np.array(evidence[:3])
        folds = np.empty(len(self._answers), int)
        folds[np.argsort(self._answers, kind="stable")] = np.arange(len(folds)) % FOLDS
        for fold in np.unique(folds):
            text, fold_look, fold_whole, fold_offset = self._directions(folds != fold, trust)
            held_out = self._examples.only(folds == fold)
            look[folds == fold] = best_along(held_out, fold_look)
            whole[folds == fold] = held_out.embeddings @ fold_whole + fold_offset - offset
            if not self._corrects:
                name[folds == fold] = self._background.above_average(held_out, text)
        if self._answers.sum() == 1:  # Holding out the only yes photo leaves none to fit to, so use the prior.
            whole[self._answers] += SLOPE * YES_LIFT
        return evidence._replace(name=name, look=look, whole=whole)


def doubtful_rows(log_odds: np.ndarray) -> np.ndarray:
    """Draw an eighth of the rows, up to ``ANCHORS``, favouring log-odds near 0. Return them sorted."""
    keys = np.abs(log_odds) - np.random.default_rng(0).gumbel(size=len(log_odds))
    return np.sort(np.argsort(keys)[: min(ANCHORS, -(-len(keys) // 8))])


def _with_name_offset(head: ConceptHead, evidence: Evidence) -> ConceptHead:
    """Set the head's ``name_offset``, so that the text's evidence matches the model's stored scores.

    If no row stores a score, the evidence is kept under every row's upper bound or, without bounds, centred on 0.
    """
    if (is_stored := ~np.isnan(evidence.known)).any():
        return replace(head, name_offset=float(np.median((evidence.known - evidence.name)[is_stored])))
    if np.isfinite(evidence.ceiling).all():
        return replace(head, name_offset=float((evidence.ceiling - evidence.name).min()))
    return replace(head, name_offset=float(-evidence.name.mean()))


def _threshold(yes: np.ndarray, collection: np.ndarray) -> float:
    """Return the threshold that maximises recall² over the fraction of the collection that passes.

    The arguments are the log-odds of the yes photos and of the collection. This criterion needs no labels for the
    collection (Lee and Liu, 2003).
    """
    yes = np.append(yes, collection.mean() + YES_LIFT * collection.std())
    spread = np.sqrt((((yes - yes.mean()) ** 2).sum() + 3 * YES_SPREAD**2) / (len(yes) + 2))
    recalls = np.linspace(0.5, 0.98, 29)
    candidates = yes.mean() - 0.55 * spread * np.log(recalls / (1 - recalls))
    passing = (np.array([(collection >= candidate).sum() for candidate in candidates]) + 1) / len(collection)
    # Examples often resemble each other more than the concept's other photos. So if they score far above the
    # collection, keep the threshold well below them.
    median, upper = np.quantile(collection, (0.5, 0.75))
    limit = median + max(MAX_QUARTILES * (upper - median), MAX_GAP_FRACTION * (yes.mean() - median))
    return float(min(candidates[np.argmax(recalls**2 / passing)], limit))


def _fit_logistic(features: np.ndarray, answers: np.ndarray, start: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Fit a logistic regression on top of the log-odds ``start`` [n], and return its weights [f].

    ``features`` is [n, f], and ``prior`` [f, f] is the precision of a Gaussian prior. The Newton steps use a fixed
    bound on the Hessian. They converge from any start, as the logistic loss has a curvature of at most a quarter.
    """
    inverse, change = np.linalg.inv(prior + features.T @ features / 4), np.zeros(len(prior))
    for _ in range(100):
        change += inverse @ (features.T @ (answers - probability(start + features @ change)) - prior @ change)
    return change


def _weighted_terms(head: ConceptHead, evidence: Evidence) -> np.ndarray:
    """Return the two terms [n, 2] that the head's ``trust`` and ``weight`` multiply."""
    return np.stack([head.named(evidence), evidence.look], 1)
