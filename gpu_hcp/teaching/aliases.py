"""Recognises a taught name as a built-in concept under another name, such as ``Hund`` for ``dog``."""

from collections import Counter

import numpy as np

from gpu_hcp.labels import Vocabulary
from gpu_hcp.model.model import Model
from gpu_hcp.model.taught_examples import TaughtExamples
from gpu_hcp.tagging.everyday.languages import translations_of
from gpu_hcp.tagging.matching import matches_of

LEAST_SCORE = 0.3
"""The median score that a concept needs in the yes photos. Without this check, a cat named Luna would be the moon."""


def meanings_of(name: str, model: Model) -> list[str]:
    """Return the built-in concepts that a name means, preferably in the language of the model's own words."""
    if not (model.spec and model.spec.reads_text):
        return []
    vocabulary = model.record.vocabulary or Vocabulary()
    for language, _ in Counter(vocabulary.languages.values()).most_common(1):
        if meanings := translations_of(name, language):
            return meanings
    return matches_of(Vocabulary([name]), model.text_encoder)[name]


def alias_column(name: str, examples: TaughtExamples, model: Model) -> int | None:
    """Return the column of the untaught model's concept that ``name`` means, if the yes photos bear that out."""
    lexicon, photos = model.record.lexicon, examples.seen.only(examples.yes)
    if lexicon is None or not len(photos.embeddings) or (model.has_patches and photos.codes is None):
        return None
    meanings, matched = set(meanings_of(name, model)), lexicon.built_in_meanings
    columns = [n for n, concept in enumerate(model.concepts) if meanings.intersection(matched.get(concept, [concept]))]
    if not columns:
        return None
    medians = np.median(model.score_embeddings(photos.embeddings, codes=photos.codes)["scores"][:, columns], 0)
    return columns[medians.argmax()] if medians.max() >= LEAST_SCORE else None
