"""Finds which of the user's words are built-in concepts, in any language. docs/keywords.md gives the rules."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import sigmoid, unit
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import FOLDER, built_in_name, everyday, senses
from gpu_hcp.tagging.everyday.languages import ENGLISH, is_english, translations_in_any_language, translations_of
from gpu_hcp.tagging.text_embeddings import everyday_embeddings, has_shipped_embeddings, users_embeddings

MATCHER = FOLDER / "matcher.npz"
CONFIRMING_RANK = 5
"""If a word's language is unknown, its entry in some table counts only if it is among this many nearest concepts."""

Matches = dict[str, list[str]]
"""The built-in concepts or headings that each name means. An ambiguous name has several, and an own word none."""


class Matcher(NamedTuple):
    """Tells from text embeddings whether a word is a translation of the built-in concept nearest to it.

    A translation's embedding is that concept's plus an offset that foreign words share. A word that is merely near the
    concept is less close to it, or nearly as close to another. ``scripts/fit_matcher.py`` fits the fields.
    """

    foreign: np.ndarray
    """[d]: the direction of that offset, at unit length."""
    least_foreign: np.ndarray
    """A word with less than this along that direction is taken for English, and never matched."""
    weights: np.ndarray
    """[4]: a logistic regression on the ``inputs``."""
    threshold: np.ndarray

    def compare(self, texts: np.ndarray, built_in: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's nearest built-in words [n, ``CONFIRMING_RANK``], and the regression's inputs [n, 4]."""
        mean = built_in.mean(0, dtype=np.float32)
        words, concepts = unit(texts - mean), unit(built_in - mean)
        foreignness = words @ self.foreign
        cosines = self._without_offset(words) @ self._without_offset(concepts).T
        nearest = np.argsort(-cosines, 1)[:, :CONFIRMING_RANK]
        best, second = np.take_along_axis(cosines, nearest[:, :2], 1).T
        return nearest, np.column_stack([foreignness, best, second, np.ones(len(texts))])

    def is_foreign(self, inputs: np.ndarray) -> np.ndarray:
        return inputs[:, 0] >= self.least_foreign

    def is_translation(self, inputs: np.ndarray) -> np.ndarray:
        return self.is_foreign(inputs) & (sigmoid(inputs @ self.weights) >= self.threshold)

    def _without_offset(self, embeddings: np.ndarray) -> np.ndarray:
        return unit(embeddings - np.outer(embeddings @ self.foreign, self.foreign))


@cache
def shipped_matcher() -> Matcher:
    with np.load(MATCHER) as arrays:
        return Matcher(**arrays)


def matches_of(vocabulary: Vocabulary, backbone: Backbone, progress: bool = False) -> Matches:
    """Match the vocabulary's concepts and headings. A name that matches nothing takes its synonyms' matches."""
    languages, names = vocabulary.languages, list(dict.fromkeys([*vocabulary.concepts, *vocabulary.kinds]))
    matches = {name: listed_meanings(name, languages.get(name)) for name in names}
    for name in (name for name in names if not matches[name]):
        by_synonym = (listed_meanings(each, languages.get(each)) for each in vocabulary.synonyms.get(name, ()))
        matches[name] = next(filter(None, by_synonym), [])
    unknown = [name for name in vocabulary.concepts if not matches[name] and languages.get(name) != ENGLISH]
    matches |= _read_meanings(
        [name for name in unknown if name in languages or not is_english(name)], languages, backbone, progress
    )
    return _disambiguated(matches, vocabulary)


def listed_meanings(name: str, language: str | None) -> list[str]:
    """Return what a name means by its language's table or, if that is English or unknown, by its spelling."""
    if language not in (None, ENGLISH):
        return sorted(translations_of(name, language), key=name.__ne__)
    if (word := built_in_name(name)) is None:
        return []
    is_ambiguous = word in senses() and name not in everyday().synonyms.get(word, ())
    return [word, *(senses()[word].others if is_ambiguous else ())]


def _read_meanings(names: Sequence[str], languages: dict[str, str], backbone: Backbone, progress: bool) -> Matches:
    """Match names by their text embeddings, which also confirm or reject what the tables say of them."""
    if not names:
        return {}
    candidates = {name: [] if name in languages else translations_in_any_language(name) for name in names}
    if not has_shipped_embeddings(backbone.spec):
        return candidates
    matcher, concepts = shipped_matcher(), np.array(everyday().concepts, object)
    texts = users_embeddings(backbone, [(name,) for name in names], languages, progress)
    nearest, inputs = matcher.compare(texts, everyday_embeddings(backbone))
    matches = {}
    for name, words, is_translation in zip(names, concepts[nearest], matcher.is_translation(inputs), strict=True):
        confirmed = [each for each in candidates[name] if each in words or each not in concepts]
        matches[name] = confirmed or ([words[0]] if is_translation else [])
    return matches


def _disambiguated(matches: Matches, vocabulary: Vocabulary) -> Matches:
    """Narrow each ambiguous name to the senses that fit its parent, and that no other listed concept has."""
    parents = {child: parent for parent, children in vocabulary.kinds.items() for child in children}
    first_senses = Counter(sense for name in vocabulary.concepts for sense in matches[name][:1])
    narrowed = {}
    for name, meanings in matches.items():
        if len(meanings) > 1:
            below_parent = {
                each for word in matches.get(parents.get(name, ""), ()) for each in everyday().descendants(word)
            }
            fitting = [sense for sense in meanings if sense in below_parent] or meanings
            narrowed[name] = [
                sense for sense in fitting if sense == name or first_senses[sense] == (sense == meanings[0])
            ] or fitting
    return matches | narrowed
