"""Checks scores that were computed elsewhere, and puts their columns in a model's order."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.transport.checks import as_array
from gpu_hcp.labels import concept_name
from gpu_hcp.tagging.everyday import SENSITIVE, built_in_name


def concept_columns(
    names: Sequence[str], known: Sequence[str], synonyms: Mapping[str, Sequence[str]] | None = None
) -> list[int]:
    """Return each name's position in ``known``, ignoring case and spacing. Raise InputError for an unknown name."""
    columns = {concept: column for column, concept in enumerate(known)} if len(names) else {}
    for name in map(concept_name, names):
        if name not in columns:
            if built_in_name(name) in SENSITIVE.difference(known):
                raise InputError(
                    f"the model has no concept {name!r}, as no default tag guesses that of a person. "
                    "To have it, list it in a file for --add"
                )
            close = " or ".join(map(repr, nearest_names(name, known, synonyms or {})))
            raise InputError(f"the model has no concept {name!r}. Did you mean {close}?")
    return [columns[concept_name(name)] for name in names]


def nearest_names(name: str, known: Sequence[str], synonyms: Mapping[str, Sequence[str]]) -> list[str]:
    """Suggest up to three concepts for an unknown name.

    Synonyms are preferred, then concepts of similar spelling or with a word in common, and then the least different.
    """
    by_synonym = [concept for concept in known if name in synonyms.get(concept, ())]
    by_word = [concept for concept in known if set(concept.split()) & set(name.split())]
    suggestions = by_synonym or get_close_matches(name, known, cutoff=0.75) + sorted(by_word, key=len)
    return list(
        dict.fromkeys(suggestions or get_close_matches(name, known) or get_close_matches(name, known, cutoff=0))
    )[:3]


def checked_scores(
    scores: ArrayLike, known: Sequence[str], concepts: Sequence[str] | None
) -> tuple[np.ndarray, list[int]]:
    """Return ``scores`` as float32 [n, len(known)], and the column of the result that each input column went to."""
    columns = list(range(len(known))) if concepts is None else concept_columns(concepts, known)
    if len(set(columns)) < len(columns):
        raise InputError("concepts names one concept twice. Give each column a name of its own")
    values = as_array("scores", scores)
    if values.shape[1] != len(columns):
        raise InputError(
            f"scores have {values.shape[1]} columns for {len(columns)} concepts. "
            "Give one column for each of model.concepts, or name the columns with concepts="
        )
    outside = ~((values >= 0) & (values <= 1))
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise InputError(
            f"scores must lie between 0 and 1, but row {row} has {values[row, column]:g} for "
            f"{known[columns[column]]!r}. Pass probabilities, not logits"
        )
    if concepts is None:
        return values.astype(np.float32, copy=False), columns
    ordered = np.zeros((len(values), len(known)), np.float32)
    ordered[:, columns] = values
    return ordered, columns
