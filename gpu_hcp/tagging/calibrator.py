"""The second stage of zero-shot scoring, which turns each word's evidence into a calibrated probability.

Two small neural networks score the built-in words. The first sees a word's own evidence and its rivals'. The second
also sees the context: which other words the first found likely. A third network scores the user's own words, from their
evidence and the probabilities of the built-in words nearest to them. No word's probability therefore depends on the
user's list. docs/tagging.md describes the inputs, and ``scripts/fit_calibrators.py`` fits the parameters.

Shapes have n photos, t built-in words, o own words, and u = t + o. The code runs on NumPy arrays and on tensors, with
no step that depends on the data, so a CUDA graph can hold it.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core import hdf5
from gpu_hcp.core.arrays import Array, group_maxima, library, sigmoid, unit
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.tagging.everyday import FOLDER

NEIGHBOURS = 12
"""How many of the nearest built-in words each word is compared with."""
RIVAL_COSINE = 0.3
"""A near word is a rival if the centred text embeddings have this cosine, unless one is narrower than the other."""
NEIGHBOUR_SCALE = 10.0
"""The factor from cosines to the logits of the softmax that weights an own word's neighbours."""
_TINY = 1e-30
_AT_ONCE = 2048


class Evidence(NamedTuple):
    """What the first stage measures of each word. Every field is float32 [n, words]."""

    logit: Array
    """The word's scaled cosine with the whole photo."""
    whole: Array
    """Its log-probability among the built-in words in the whole photo."""
    patches: Array
    """The mean of that in its two best patches."""
    area: Array
    """The log of its summed probability over all patches, minus ``patches``. It grows with the area covered."""
    log_odds: Array
    """The first stage's own estimate."""

    def of_words(self, words: Any) -> "Evidence":
        return Evidence(*(part[:, words] for part in self))


class CodeCorrection(NamedTuple):
    """A linear regression that estimates the evidence of exact patches from that of a patch code, which is weaker."""

    weights: Array
    """[4, 2]: from ``whole``, ``patches``, ``area`` and 1, to the last two of those."""

    def applied_to(self, whole: Array, patches: Array, area: Array) -> tuple[Array, Array]:
        corrected = library(whole).stack([whole, patches, area], -1) @ self.weights[:3] + self.weights[3]
        return corrected[..., 0], corrected[..., 1]


class Network(NamedTuple):
    """A perceptron with one hidden layer and a linear shortcut, which all words share except for their biases."""

    weights: Array
    """[inputs, 1 + h]: the shortcut, then the hidden units."""
    biases: Array
    """[words, 1 + h]."""
    output: Array
    """[h]."""

    def __call__(self, inputs: Sequence[Array]) -> Array:
        """Return log-odds [n, words], from inputs of that shape."""
        units = library(self.weights).stack(list(inputs), -1) @ self.weights
        units += self.biases
        return units[..., 0] + units[..., 1:].clip(0, None) @ self.output


class Neighbours(NamedTuple):
    """Some of the built-in words for each word, with weights."""

    words: Array
    """int64 [words, ``NEIGHBOURS``]."""
    weights: Array
    """float32, of the same shape."""

    def sum_of(self, values: Array) -> Array:
        """Return the weighted sums [n, words] of the built-in words' ``values`` [n, t]."""
        return (values[:, self.words] * self.weights).sum(-1)


class Families(NamedTuple):
    """The hierarchy of the built-in words. A word's family is the word and its narrower concepts."""

    members: Array
    """int64 [m]: the members of each word's family in turn."""
    owners: Array
    """int64 [m], sorted: the word whose family each of ``members`` is in."""
    parents: Array
    """int64 [t]: each word's broader concept, or the word itself if it has none."""

    def best_of(self, values: Array) -> Array:
        """Return the largest of ``values`` [n, t] in each word's family."""
        return group_maxima(values[:, self.members], self.owners, len(self.parents))


class LowRank(NamedTuple):
    """A matrix [a, t], as the product of two narrow ones."""

    left: Array
    right: Array

    def applied_to(self, values: Array) -> Array:
        return values @ self.left @ self.right


class Probe(NamedTuple):
    """A ridge regression from a photo's embedding to its true tags, each less its mean."""

    centre: Array
    """[d]: the mean embedding of the training photos."""
    left: Array
    right: Array
    spread: Array
    """[t]: the standard deviation of each tag, which makes rare and frequent tags comparable."""

    def __call__(self, embeddings: Array) -> list[Array]:
        """Return the predictions [n, t], as they are and in standard deviations, and how frequent each tag is."""
        predicted = LowRank(self.left, self.right).applied_to(unit(embeddings - self.centre))
        xp = library(predicted)
        return [predicted, predicted / self.spread, xp.log(self.spread) + xp.zeros_like(predicted)]


class AnimalPenalty(NamedTuple):
    """Asks more of an animal word if the photo may show a person, as calling a person an animal is the worst error."""

    people: Array
    """int64: ``person`` and its narrower concepts."""
    penalties: Array
    """[t]: the log-odds that each word loses if a person is certain."""

    def applied_to(self, log_odds: Array) -> Array:
        return log_odds - sigmoid(library(log_odds).amax(log_odds[:, self.people], 1))[:, None] * self.penalties


class OwnWords(NamedTuple):
    """How the user's own words relate to the built-in ones."""

    rivals: Neighbours
    similar: Neighbours
    """The same words as in ``rivals``, with weights that sum to 1."""
    traits: Array
    """float32 [o, d + 2]: each word's embedding, its cosine with the nearest built-in word, and 1."""

    @classmethod
    def of(cls, texts: np.ndarray, built_in: np.ndarray, itself: np.ndarray | None = None) -> "OwnWords":
        """Compare the embeddings ``texts`` [o, d] with the ``built_in`` words' [t, d].

        For fitting, ``itself`` [o] names a built-in word that each must not be compared with.
        """
        mean = built_in.mean(0, dtype=np.float32)
        centred = unit(built_in - mean)
        words, cosines = np.empty((len(texts), NEIGHBOURS), np.int64), np.empty((len(texts), NEIGHBOURS), np.float32)
        for start in range(0, len(texts), _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            block = unit(texts[rows] - mean) @ centred.T
            if itself is not None:
                block[np.arange(len(block)), itself[rows]] = -1
            words[rows] = np.argpartition(-block, NEIGHBOURS)[:, :NEIGHBOURS]
            cosines[rows] = np.take_along_axis(block, words[rows], 1)
        softmax = np.exp(NEIGHBOUR_SCALE * cosines)
        return cls(
            Neighbours(words, (cosines > RIVAL_COSINE).astype(np.float32)),
            Neighbours(words, softmax / softmax.sum(1, keepdims=True)),
            np.column_stack([texts, cosines.max(1), np.ones(len(texts))]).astype(np.float32),
        )


class Calibrator(NamedTuple):
    """The fitted parameters of one preset. The fields' names, and those of their parts, are keys in model files."""

    families: Families
    rivals: Neighbours
    cooccurrence: LowRank
    """The pointwise mutual information of each pair of built-in words, in the training photos' true tags."""
    probe: Probe
    first: Network
    second: Network
    own: Network
    """Its ``biases`` are [d + 2, 1 + h], and multiply ``OwnWords.traits``."""
    animal_penalty: AnimalPenalty
    code_correction: CodeCorrection
    threshold: float
    """The probability from which a tag is confident."""

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        def part(name: str, part_class: Any) -> Any:
            arrays = tree[name].items()
            return part_class(**{key: each.astype("f4" if each.dtype.kind == "f" else "i8") for key, each in arrays})

        parts = {name: part(name, kind) for name, kind in cls.__annotations__.items() if name != "threshold"}
        return cls(**parts, threshold=tree["threshold"])

    def state(self) -> Tree:
        """Return the stored form, in which indices have 16 bits, as do the values of the large matrices."""

        def small(array: np.ndarray) -> np.ndarray:
            return array.astype("i2" if array.dtype.kind == "i" else "f2" if array.size > 30_000 else "f4")

        parts = {name: part._asdict() for name, part in self._asdict().items() if name != "threshold"}
        tree: Tree = {name: {key: small(each) for key, each in arrays.items()} for name, arrays in parts.items()}
        return tree | {"threshold": self.threshold}

    def log_odds(self, evidence: Evidence, embeddings: Array, own_words: OwnWords) -> Array:
        """Return the calibrated log-odds [n, u], given the words' evidence and the photos' embeddings [n, d]."""
        count = len(self.families.parents)
        built_in, own = evidence.of_words(slice(count)), evidence.of_words(slice(count, None))
        inputs = first_inputs(built_in, self.families, self.rivals)
        first = self.first(inputs)
        context = [self.cooccurrence.applied_to(context_weights(first, self.families)), *self.probe(embeddings)]
        second = self.second([*inputs, *second_inputs(first, self.families, self.rivals), *context])
        second = self.animal_penalty.applied_to(second)
        if not len(own_words.traits):
            return second
        own_network = self.own._replace(biases=own_words.traits @ self.own.biases)
        own_log_odds = own_network(own_inputs(own, built_in, second, own_words))
        return library(second).concatenate([second, own_log_odds], 1)


def first_inputs(evidence: Evidence, families: Families, rivals: Neighbours) -> list[Array]:
    """Return the inputs of the first network."""
    return [*evidence, families.best_of(evidence.log_odds), *_margins(evidence, evidence, rivals)]


def second_inputs(first: Array, families: Families, rivals: Neighbours) -> list[Array]:
    """Return what the second network learns from the ``first`` one's log-odds about a word, its family and rivals."""
    xp, in_family = library(first), families.best_of(first)
    tag_count = sigmoid(in_family).sum(1)[:, None] + xp.ones_like(first)
    of_rivals = rivals.sum_of(sigmoid(first))
    return [first, in_family, in_family[:, families.parents], xp.log(of_rivals + 0.01), xp.log(tag_count)]


def context_weights(first: Array, families: Families) -> Array:
    """Return each word's weight [n, t] in a photo's context: its probability over the expected number of tags."""
    probabilities = sigmoid(families.best_of(first))
    return probabilities / (probabilities.sum(1)[:, None] + 1)


def own_inputs(own: Evidence, built_in: Evidence, calibrated: Array, words: OwnWords) -> list[Array]:
    """Return the inputs of the own words' network, given the built-in words' evidence and ``calibrated`` log-odds."""
    xp, probabilities = library(calibrated), sigmoid(calibrated)
    # An own word is not in the softmax's denominator. This adds it, so that its evidence is like a built-in word's.
    whole, patches = (-xp.log1p(xp.exp(-part)) for part in (own.whole, own.patches))
    of_similar = [
        words.similar.sum_of(calibrated.clip(-10, None)),
        words.similar.sum_of(probabilities),
        xp.amax(probabilities[:, words.similar.words], -1),
    ]
    return [own.logit, whole, patches, own.area, *_margins(own, built_in, words.rivals), *of_similar]


def _margins(evidence: Evidence, built_in: Evidence, rivals: Neighbours) -> list[Array]:
    """Return each word's log-share of the probability that it and its rivals have, in the photo and in patches."""
    xp = library(evidence.whole)
    pairs = (evidence.whole, built_in.whole), (evidence.patches, built_in.patches)
    return [own - xp.log(xp.exp(own) + rivals.sum_of(xp.exp(others)) + _TINY) for own, others in pairs]


def save_calibrator(calibrator: Calibrator, spec: ModelSpec) -> None:
    """Write the calibrator of the preset ``spec`` into the package."""
    _file_of(spec).write_bytes(hdf5.encode(calibrator.state() | {"embedding_space": spec.space}))


@cache
def shipped_calibrator(spec: ModelSpec) -> Calibrator | None:
    """Return the calibrator that was fitted for this backbone at this resolution, if there is one."""
    if not (spec.preset and _file_of(spec).exists()):
        return None
    tree = hdf5.decode(_file_of(spec).read_bytes())
    return Calibrator.from_state(tree) if tree["embedding_space"] == spec.space else None


def _file_of(spec: ModelSpec) -> Path:
    return FOLDER / f"calibrator-{spec.preset}.h5"
