"""Decides which hits of a text likely show it. A search always has nearest photos, even if none matches."""

from collections.abc import Sequence

import numpy as np

from gpu_hcp.backbones.registry import PRESETS, TextLimits
from gpu_hcp.core.errors import UsageError
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
from gpu_hcp.search.name_scores import would_be_tagged
from gpu_hcp.search.query import Query
from gpu_hcp.search.text_search import NAME_WORDS, without_article, word_count
from gpu_hcp.tagging.everyday.languages import ENGLISH, is_english, translations_in_any_language, translations_of
from gpu_hcp.tagging.matching import meanings_by_spelling
from gpu_hcp.tagging.typed_text import clean_text

SENTENCE_WORDS = 9
"""A longer text fits its photo more closely, so the limit falls from a name's to a sentence's at this many words."""


def concepts_named(text: str, model: Model, language: str | None = None) -> tuple[str, ...]:
    """Return the model's concepts that a text names, in any of its senses.

    Without a ``language``, the text may be in any that has a table, and it may begin with an article.
    """
    name, lexicon = text if language else without_article(text), model.record.lexicon
    matched = lexicon.built_in_meanings if lexicon else {}
    if language not in (None, ENGLISH) and is_english(name):
        own, meanings = [], set(translations_of(name, str(language)))
    else:
        own = [concept for concept in model.concepts if clean_text(concept) == name]
        meanings = {name, *own, *_built_in_meanings(name, language)}
    if by_name := tuple(concept for concept in own if concept in matched):
        return by_name
    return tuple(concept for concept in model.concepts if meanings.issuperset(matched.get(concept, [concept])))


def _built_in_meanings(name: str, language: str | None = None) -> Sequence[str]:
    """Return the built-in concepts and headings that a name means: as an English word if it is one, else translated."""
    if is_english(name):
        return meanings_by_spelling(name, None)
    return translations_of(name, language) if language else translations_in_any_language(name)


def concepts_that_show(text: str, model: Model) -> tuple[str, ...]:
    """Return the concepts that a text names or, if it names a heading such as ``animal``, all those under it."""
    vocabulary = model.record.vocabulary
    if (named := concepts_named(text, model)) or vocabulary is None:
        return named
    name = without_article(text)
    narrower = {concept for heading in (name, *_built_in_meanings(name)) for concept in vocabulary.descendants(heading)}
    return tuple(concept for concept in model.concepts if concept in narrower)


def tagged_with(concepts: Sequence[str], among: np.ndarray | None, catalogue: Catalogue, model: Model) -> np.ndarray:
    """Return bool [rows]: those of the mask ``among`` in which any of the concepts is confident."""
    # A query can ask for all of some concepts or for none, so "any" is the complement of "none".
    with_none = select(Query(without_concepts=tuple(concepts)), catalogue, model, among).allowed
    return (catalogue.usable if among is None else among & catalogue.usable) & ~with_none


def are_confident(
    text: str, embedding: np.ndarray | None, rows: np.ndarray, distances: np.ndarray, catalogue: Catalogue, model: Model
) -> np.ndarray | None:
    """Return whether each hit likely shows the text, or None if that is not known for the model's backbone.

    ``embedding`` is the text's if the ``distances`` are by regions, and None if they are by cosine.

    A text that names a concept or a heading is judged by the photo's tags, which are calibrated and follow the user's
    answers. Any other is judged by its distance. A general name such as ``pet`` is far even from the photos that show
    it, so a name's nearest hits are also confident if it would be their tag.
    """
    if concepts := concepts_that_show(text, model):
        among = np.zeros(len(catalogue), bool)
        among[rows] = True
        return tagged_with(concepts, among, catalogue, model)[rows]
    if (limits := _text_limits(model)) is None:
        return None
    if embedding is None:
        return distances <= limits.cosine
    confident = distances <= np.interp(word_count(text), [NAME_WORDS, SENTENCE_WORDS], [limits.name, limits.sentence])
    if word_count(text) <= NAME_WORDS and len(doubtful := np.flatnonzero(~confident)):
        confident[doubtful] = would_be_tagged(embedding, rows[doubtful], catalogue, model)
    return confident


def can_judge(text: str, model: Model) -> bool:
    """Return whether ``are_confident`` can tell which photos show this text."""
    return bool(_text_limits(model) or concepts_that_show(text, model))


def _text_limits(model: Model) -> TextLimits | None:
    return PRESETS[model.spec.preset].text_limits if model.spec and model.spec.preset else None


def unknown_confidence_error(model: Model) -> UsageError:
    return UsageError(
        f"it is not known how near a text must be on {model.record.features} to match. "
        "Leave out --confident, or give the index a preset with gpu-hcp rescore"
    )
