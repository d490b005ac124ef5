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
from gpu_hcp.tagging.everyday.languages import (
    ENGLISH,
    is_english,
    is_false_friend,
    translations_in_any_language,
    translations_of,
)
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
    matches = {name: meanings_by_spelling(name, languages.get(name)) for name in names}
    for name in (name for name in names if not matches[name]):
        by_synonym = (meanings_by_spelling(each, languages.get(each)) for each in vocabulary.synonyms.get(name, ()))
        matches[name] = next(filter(None, by_synonym), [])
    unknown = [name for name in vocabulary.concepts if not matches[name] and languages.get(name) != ENGLISH]
    matches |= _meanings_by_embedding(
        [name for name in unknown if name in languages or not is_english(name)], languages, backbone, progress
    )
    return _disambiguated(matches, vocabulary)


def meanings_by_spelling(name: str, language: str | None) -> list[str]:
    """Return what a name means by the table of its ``language`` or, failing that, as an English word."""
    if language and (translations := translations_of(name, language)):
        return sorted(translations, key=lambda concept: concept != name)
    if language and is_false_friend(name, language):
        return []
    if (word := built_in_name(name)) is None:
        return []
    is_ambiguous = word in senses() and name not in everyday().synonyms.get(word, ())
    return [word, *(senses()[word].others if is_ambiguous else ())]


def _meanings_by_embedding(
    names: Sequence[str], languages: dict[str, str], backbone: Backbone, progress: bool
) -> Matches:
    """Match names by their text embeddings, which also confirm or reject what the tables say of them."""
    if not names:
        return {}
    in_tables = {name: [] if name in languages else translations_in_any_language(name) for name in names}
    if not has_shipped_embeddings(backbone.spec):
        return in_tables
    matcher, concepts = shipped_matcher(), everyday().concepts
    texts = users_embeddings(backbone, [(name,) for name in names], languages, progress)
    nearest, inputs = matcher.compare(texts, everyday_embeddings(backbone))
    matches, is_foreign, is_translation = {}, matcher.is_foreign(inputs), matcher.is_translation(inputs)
    for row, name in enumerate(names):
        near = [concepts[word] for word in nearest[row, : CONFIRMING_RANK if is_foreign[row] else 1]]
        # A heading such as "animal" has no embedding of its own, so one of its narrower concepts confirms it.
        confirmed = [word for word in in_tables[name] if {word, *everyday().descendants(word)}.intersection(near)]
        matches[name] = confirmed or (near[:1] if is_translation[row] else [])
    return matches


def _disambiguated(matches: Matches, vocabulary: Vocabulary) -> Matches:
    """Narrow each ambiguous name to the senses that fit its parent, and that no other listed concept has."""
    parents = {child: parent for parent, children in vocabulary.kinds.items() for child in children}
    # A concept that was dropped is still in the hierarchy, and keeps its sense from going to another.
    listed = {*vocabulary.concepts, *parents}
    claims = Counter(sense for name in listed for sense in matches.get(name, [name])[:1])

    def narrowed(name: str, meanings: list[str]) -> list[str]:
        of_parent = matches.get(parents.get(name, ""), ())
        below_parent = {narrower for word in of_parent for narrower in everyday().descendants(word)}
        fitting = [sense for sense in meanings if sense in below_parent] or meanings
        others_claims = Counter({sense: claims[sense] for sense in fitting}) - Counter(meanings[:1])
        return [sense for sense in fitting if sense == name or not others_claims[sense]] or fitting

    return {name: narrowed(name, meanings) if len(meanings) > 1 else meanings for name, meanings in matches.items()}
