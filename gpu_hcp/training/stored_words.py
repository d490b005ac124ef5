"""Tells which of a stored model's words the user chose, and which came with the release that made it."""

from dataclasses import replace

import numpy as np

from gpu_hcp.labels import Vocabulary
from gpu_hcp.model.model import Model
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.everyday.languages import with_language
from gpu_hcp.tagging.word_choice import WordChoice


def is_from_words(model: Model) -> bool:
    """Return whether the model has learned nothing from labels or tag lists, and so can be rebuilt from its words."""
    if model.record.context is None:
        return True
    context = model.context
    return model.record.method == "zero-shot" and not (context.frequency.any() or context.has_edges)


def choice_of(model: Model) -> WordChoice:
    """Return the choice of words of an untaught model. Formats 1 and 2 do not store it, so there it is inferred."""
    record = model.record
    if record.word_choice is not None:
        return record.word_choice
    vocabulary = record.vocabulary or Vocabulary(model.concepts)
    if not _has_all_built_in_words(model):
        return WordChoice(with_language(vocabulary, None, warn=False))
    if record.vocabulary is None:
        return WordChoice(built_in=True)
    words, trained = everyday(), model.context.concepts if record.general else []
    defaults = set(words.concepts).difference(trained)
    own = replace(
        vocabulary,
        concepts=[name for name in vocabulary.concepts if name not in defaults],
        kinds=_without(vocabulary.kinds, words.kinds),
        synonyms=_without(vocabulary.synonyms, words.synonyms),
    )
    return WordChoice(with_language(own, None, warn=False), built_in=True)


def _without(links: dict[str, list[str]], built_in: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the children or synonyms of each name, less the built-in ones."""
    own = {name: [each for each in listed if each not in built_in.get(name, ())] for name, listed in links.items()}
    return {name: listed for name, listed in own.items() if listed}


def _has_all_built_in_words(model: Model) -> bool:
    """Return whether every word that the model's scores are normalised over is one of its concepts."""
    record, words = model.record, everyday()
    if (lexicon := record.lexicon) is None:
        scorer = record.scorer
        return "background" in scorer and np.array_equal(scorer["rows"], np.flatnonzero(scorer["background"]))
    # A built-in word to which the user gave a synonym has a row of its own.
    extended = _without(record.vocabulary.synonyms, words.synonyms) if record.vocabulary else {}
    missing = np.setdiff1d(np.arange(lexicon.background), lexicon.rows)
    return len(missing) <= len(extended.keys() & words.concepts)
