"""Warns of texts that a search reads otherwise than the user may expect."""

import logging
import shlex
from collections.abc import Sequence
from functools import partial

from gpu_hcp.backbones.long_texts import MAX_CHARACTERS, beginning
from gpu_hcp.model.model import Model
from gpu_hcp.search.filtering import columns_of
from gpu_hcp.search.negation import negated_concepts
from gpu_hcp.search.query import ADVICE_LOGGER, Query
from gpu_hcp.search.text_confidence import concepts_named
from gpu_hcp.tagging.everyday import built_in_name
from gpu_hcp.tagging.typed_text import clean_text


def warn_about_texts(texts: Sequence[str], query: Query, model: Model) -> None:
    """Log a line for each text that is read in parts, and for each that negates a concept which no filter excludes."""
    log = logging.getLogger(ADVICE_LOGGER)
    excluded = {model.concepts[column] for column in columns_of(query.without_concepts, model)}
    for text in dict.fromkeys(clean_text(text)[:MAX_CHARACTERS] for text in texts):
        if len(model.untaught.text_encoder.runtime.text_parts(text)) > 1:
            message = (
                "gpu-hcp: the text %r is too long to read at once, so it is cut into parts, "
                "and a hit may match just one of its sentences"
            )
            log.warning(message, beginning(text))
        negated = [name for name in negated_concepts(text, partial(_main_senses, model)) if name not in excluded]
        if negated and not concepts_named(text, model):
            message = "gpu-hcp: a text cannot exclude anything, so %r may find the opposite. Use %s for that part of it"
            log.warning(message, beginning(text), " ".join(f"--without {shlex.quote(name)}" for name in negated))


def _main_senses(model: Model, name: str, language: str) -> Sequence[str]:
    """Return the concept that is spelled like the name, or else all that it means."""
    concepts = concepts_named(name, model, language)
    return [concept for concept in concepts if concept in (name, built_in_name(name))] or concepts
