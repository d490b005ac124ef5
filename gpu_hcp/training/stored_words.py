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
    not_own = set(words.concepts).difference(trained)
    kinds, synonyms = (
        {
            name: extra
            for name, listed in ours.items()
            if (extra := [x for x in listed if x not in theirs.get(name, ())])
        }
        for ours, theirs in ((vocabulary.kinds, words.kinds), (vocabulary.synonyms, words.synonyms))
    )
    concepts = [name for name in vocabulary.concepts if name not in not_own]
    own = replace(vocabulary, concepts=concepts, kinds=kinds, synonyms=synonyms)
    return WordChoice(with_language(own, None, warn=False), built_in=True)


def _has_all_built_in_words(model: Model) -> bool:
    """Return whether every word that the model's scores are normalised over is one of its concepts."""
    if lexicon := model.record.lexicon:
        # A built-in word to which the user added a synonym has a row of its own, so a few may be missing.
        return np.isin(np.arange(lexicon.background), lexicon.rows).mean() > 0.9
    scorer = model.record.scorer
    return "background" in scorer and np.array_equal(scorer["rows"], np.flatnonzero(scorer["background"]))
