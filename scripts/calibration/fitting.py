"""Fits a preset's ``Calibrator`` to the verdicts on some of the training photos."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from benchmarks.support.embedded import backbone_of, embedded
from benchmarks.support.verdicts import NO, UNJUDGED, UNSURE, YES, verdicts
from gpu_hcp.core.arrays import unit
from gpu_hcp.features.extractor import Features
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging import calibrator as stage
from gpu_hcp.tagging.calibrator import (
    AnimalPenalty,
    Calibrator,
    CodeCorrection,
    Evidence,
    Families,
    LowRank,
    Neighbours,
    Network,
    OwnWords,
)
from gpu_hcp.tagging.everyday import PRIMATES, animal_words, everyday
from gpu_hcp.tagging.everyday.languages import TRANSLATED, first_names
from gpu_hcp.tagging.matching import shipped_matcher
from gpu_hcp.tagging.patch_codes import CodeBasis
from gpu_hcp.tagging.text_embeddings import name_embeddings
from gpu_hcp.tagging.zero_shot import ZeroShot
from scripts.calibration.context import COOCCURRENCE_RANK, fit_probe, low_rank, pointwise_mutual_information
from scripts.calibration.networks import Pairs, WordFacts, fit_network

FOLDS = 8
"""A training photo's context comes from statistics of the other folds, as a new photo's never includes its own tags."""
TEXT_COMPONENTS = 96
TAIL_RANK, TAIL_PAIRS = 500, 10
"""So that every word has negative examples, this many of a photo's words below that rank count as no."""
TRANSLATED_WORDS = 300
"""This many of the most frequent words are also own words under a foreign name, which must compete with the English."""
ANIMAL_PENALTY, PRIMATE_PENALTY = 1.0, 4.0
"""The log-odds that such a word loses beside a person. They are set by judgement, and not fitted."""
CODED_STEP = 4
"""One photo in this many is compressed into a patch code, to fit the correction for those."""
_AT_ONCE = 64

Context = Callable[[np.ndarray, np.ndarray, np.ndarray], list[np.ndarray]]
"""Gives inputs [n, t] of context, from the mask of the photos to learn from, that of n photos, and their weights."""


class Training:
    """The evidence and the verdicts of the photos of ``splits``, for one preset."""

    def __init__(self, preset: str, splits: Sequence[str] = ("train",)) -> None:
        words = everyday()
        self.count, self.verdicts = len(words.concepts), verdicts(splits, words.concepts)
        scorer = ZeroShot.of(Vocabulary(words.concepts, words.kinds), backbone_of(preset)).first_stage()
        self._preset, self._scorer = preset, scorer
        lexicon, self.texts = scorer.lexicon, scorer.lexicon.texts
        self.in_family = np.zeros((self.count, self.count), bool)
        self.in_family[lexicon.owners, lexicon.members] = True
        self.related = self.in_family | self.in_family.T
        self.families = Families(lexicon.members, lexicon.owners, _parents(self.in_family))
        self.rivals = _rivals(lexicon.meanings, self.related)

        # A crop is in the same fold as its photo.
        self._folds = np.unique_inverse([photo.partition("#")[0] for photo in self.verdicts.photos])[1] % FOLDS
        values = self.verdicts.values
        self.tags = (((values == YES) | self.verdicts.named).astype(np.float32) @ self.in_family.T > 0).astype("f4")
        self.soft_tags = np.maximum(self.tags, (values == UNSURE) / np.float32(2))

        self.translated = np.sort(np.argsort(-self.tags.sum(0), kind="stable")[:TRANSLATED_WORDS])
        names = [(first_names(TRANSLATED[row % len(TRANSLATED)])[words.concepts[row]],) for row in self.translated]
        self.foreign_texts = name_embeddings(backbone_of("balanced"), names, progress=True)
        texts = np.concatenate([self.texts, self.foreign_texts])
        rows, common = np.arange(len(texts)), np.resize(lexicon.common, len(texts))
        scorer = replace(scorer, lexicon=replace(lexicon, texts=texts, common=common, members=rows))
        self.embeddings, evidence = _measured(scorer, self.verdicts.photos, preset)
        self.evidence, self.foreign = evidence.of_words(slice(self.count)), evidence.of_words(slice(self.count, None))

        noise = np.random.default_rng(0).random(values.shape)
        in_tail = np.argsort(np.argsort(-self.families.best_of(self.evidence.log_odds))) >= TAIL_RANK
        is_tail_pair = (
            in_tail & (values == UNJUDGED) & (self.tags == 0) & (noise < TAIL_PAIRS / (self.count - TAIL_RANK))
        )
        self.examples, self.truth = (values >= NO) | is_tail_pair, values == YES
        self.inputs = stage.first_inputs(self.evidence, self.families, self.rivals)

    def fit(self, photos: np.ndarray) -> Calibrator:
        """Fit a calibrator to the mask ``photos``. Its threshold is 0.5."""
        first = self.fit_first(photos)
        second, log_odds = self.fit_second(photos, first, [self.cooccurrence, self.probe])
        own = self._fit_own(photos, log_odds)
        probe = fit_probe(self.embeddings[photos], self.soft_tags[photos])
        context = self._cooccurrence_matrix(photos), probe
        adjustments = _animal_penalty(self.in_family), self.fit_code_correction(photos)
        return Calibrator(self.families, self.rivals, *context, first, second, own, *adjustments, threshold=0.5)

    def fit_code_correction(self, photos: np.ndarray) -> CodeCorrection:
        """Fit the correction to the judged pairs of a sample of the mask ``photos``."""
        rows, scorer = np.flatnonzero(photos)[::CODED_STEP], self._scorer
        basis, coded = CodeBasis.at(self.texts), []
        for row in rows:
            features = embedded([self.verdicts.photos[row]], self._preset)
            coded.append(
                scorer.word_evidence(Features.of_whole(features.whole, scorer.coding.encode(features.patches, basis)))
            )
        ours, exact = Evidence(*map(np.concatenate, zip(*coded, strict=True))), self.evidence
        judged = self.verdicts.values[rows] != UNJUDGED
        inputs = np.column_stack([ours.whole[judged], ours.patches[judged], ours.area[judged], np.ones(judged.sum())])
        targets = np.column_stack([exact.patches[rows][judged], exact.area[rows][judged]])
        return CodeCorrection(np.linalg.lstsq(inputs, targets)[0].astype(np.float32))

    def fit_first(self, photos: np.ndarray) -> Network:
        return fit_network(Pairs.of(self.inputs, self.truth, self.examples & photos[:, None]), self._facts(photos))[0]

    def fit_second(self, photos: np.ndarray, first: Network, contexts: Sequence[Context]) -> tuple[Network, np.ndarray]:
        """Fit the second network with these ``contexts``. Return it, and its log-odds for all photos."""
        log_odds = _in_chunks(first, self.inputs)
        inputs = [*self.inputs, *stage.second_inputs(log_odds, self.families, self.rivals)]
        weights = stage.context_weights(log_odds, self.families)
        for context in contexts:
            inputs += _out_of_fold(context, np.where(photos, self._folds, FOLDS), weights)
        second = fit_network(Pairs.of(inputs, self.truth, self.examples & photos[:, None]), self._facts(photos))[0]
        return second, _in_chunks(second, inputs)

    def cooccurrence(self, known: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        return [self._cooccurrence_matrix(known).applied_to(weights)]

    def probe(self, known: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        return fit_probe(self.embeddings[known], self.soft_tags[known])(self.embeddings[wanted])

    def _cooccurrence_matrix(self, photos: np.ndarray) -> LowRank:
        return low_rank(pointwise_mutual_information(self.tags[photos], self.related), COOCCURRENCE_RANK)

    def _facts(self, photos: np.ndarray) -> WordFacts:
        means = (part[photos].mean(0) for part in (self.evidence.whole, self.evidence.patches))
        # A word's frequency is not among these. It comes from other folds, or unseen words could never be tags.
        numbers = np.column_stack([*means, np.log(self.in_family.sum(1))])
        return WordFacts(numbers, (self.texts - self._text_mean) @ self._text_axes)

    def _as_own_words(self, calibrated: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the own words' inputs and traits of the built-in words, each as if it alone were not built in."""
        words = OwnWords.of(self.texts, self.texts, itself=np.arange(self.count))
        whole, patches = (part - np.log(-np.expm1(part.clip(None, -1e-4))) for part in self.evidence[1:3])
        inputs = stage.own_inputs(
            self.evidence._replace(whole=whole, patches=patches), self.evidence, calibrated, words
        )
        return inputs, words.traits

    def _fit_own(self, photos: np.ndarray, calibrated: np.ndarray) -> Network:
        """Fit the own words' network, to built-in words that are held out and to foreign names of others."""
        inputs, traits = self._as_own_words(calibrated)
        foreign_words = OwnWords.of(self.foreign_texts, self.texts)
        foreign_inputs = stage.own_inputs(self.foreign, self.evidence, calibrated, foreign_words)
        inputs = [np.hstack(parts) for parts in zip(inputs, foreign_inputs, strict=True)]
        columns = np.append(np.arange(self.count), self.translated)
        chosen = self.examples[:, columns] & photos[:, None]
        chosen[:, self.count :] &= np.arange(len(chosen))[:, None] % 4 == 0  # Most own words are English.

        # Every fact is linear in a word's traits: its embedding, its cosine with the nearest built-in word, and 1.
        directions = np.column_stack([self.embeddings[photos].mean(0), shipped_matcher().foreign, self._text_axes])
        to_facts = np.zeros((len(directions) + 2, directions.shape[1] + 2))
        to_facts[:-2, 1:-1], to_facts[-1, 1:-1] = directions, -self._text_mean @ directions
        to_facts[-2, 0] = to_facts[-1, -1] = 1
        facts = np.vstack([traits, foreign_words.traits]) @ to_facts
        pairs = Pairs.of(inputs, self.truth[:, columns], chosen)
        network, from_facts = fit_network(pairs, WordFacts(facts[:, :3], facts[:, 3:-1]), free_biases=False)
        return network._replace(biases=(to_facts @ from_facts).astype(np.float32))

    @cached_property
    def _text_mean(self) -> np.ndarray:
        return self.texts.mean(0, dtype=np.float32)

    @cached_property
    def _text_axes(self) -> np.ndarray:
        """The principal axes of the built-in words' embeddings, scaled so that the components' variance averages 1."""
        centred = self.texts - self._text_mean
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -TEXT_COMPONENTS:]
        return axes / (centred @ axes).std()


def _measured(scorer: ZeroShot, photos: Sequence[str], preset: str) -> tuple[np.ndarray, Evidence]:
    """Return the photos' embeddings, and their evidence for every text."""
    chunks = (embedded(photos[start : start + _AT_ONCE], preset) for start in range(0, len(photos), _AT_ONCE))
    parts = [(features.whole, *scorer.word_evidence(features)) for features in chunks]
    embeddings, *evidence = map(np.concatenate, zip(*parts, strict=True))
    return embeddings, Evidence(*evidence)


def _out_of_fold(context: Context, folds: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return every photo's context, from the photos of the other ``folds``, never counting the fold ``FOLDS``."""
    parts = [
        context(~np.isin(folds, [fold, FOLDS]), folds == fold, weights[folds == fold]) for fold in np.unique(folds)
    ]
    back = np.argsort(np.argsort(folds, kind="stable"))
    return [np.concatenate(each)[back] for each in zip(*parts, strict=True)]


def _in_chunks(network: Network, inputs: Sequence[np.ndarray]) -> np.ndarray:
    starts = range(0, len(inputs[0]), 8)
    return np.concatenate([network([each[start : start + 8] for each in inputs]) for start in starts])


def _animal_penalty(in_family: np.ndarray) -> AnimalPenalty:
    words = everyday().concepts
    penalties = [PRIMATE_PENALTY if word in PRIMATES else ANIMAL_PENALTY * (word in animal_words()) for word in words]
    return AnimalPenalty(np.flatnonzero(in_family[words.index("person")]), np.array(penalties, np.float32))


def _parents(in_family: np.ndarray) -> np.ndarray:
    """Return each word's nearest broader concept, the one with the smallest family, or else the word itself."""
    sizes = np.where(in_family, in_family.sum(1)[:, None], np.inf)
    np.fill_diagonal(sizes, len(sizes) + 1)
    return sizes.argmin(0)


def _rivals(meanings: np.ndarray, related: np.ndarray) -> Neighbours:
    cosines = np.where(related, -1, unit(meanings) @ unit(meanings).T)
    words = np.argsort(-cosines, 1)[:, : stage.NEIGHBOURS]
    return Neighbours(words, (np.take_along_axis(cosines, words, 1) > stage.RIVAL_COSINE).astype(np.float32))
