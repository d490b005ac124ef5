"""Checks scores that were made elsewhere, and puts them in a model's order."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.transport.checks import as_array
from gpu_hcp.labels import concept_name


def concept_columns(
    names: Sequence[str], known: Sequence[str], synonyms: Mapping[str, Sequence[str]] | None = None
) -> list[int]:
    """The position in ``known`` of each name, however it is spaced or capitalised."""
    columns = {concept: column for column, concept in enumerate(known)} if len(names) else {}
    for name in map(concept_name, names):
        if name not in columns:
            close = " or ".join(map(repr, _nearest_names(name, known, synonyms or {})))
            raise InputError(f"the model has no concept {name!r}. Did you mean {close}?")
    return [columns[concept_name(name)] for name in names]


def _nearest_names(name: str, known: Sequence[str], synonyms: Mapping[str, Sequence[str]]) -> list[str]:
    """Concepts that it is a synonym of, that are spelled much like it, or that share a word; else the least unlike."""
    meant = [concept for concept in known if name in synonyms.get(concept, ())]
    sharing = [concept for concept in known if set(concept.split()) & set(name.split())]
    found = meant or get_close_matches(name, known, cutoff=0.75) + sorted(sharing, key=len)
    return list(dict.fromkeys(found or get_close_matches(name, known) or get_close_matches(name, known, cutoff=0)))[:3]


def checked_scores(
    scores: ArrayLike, known: Sequence[str], concepts: Sequence[str] | None
) -> tuple[np.ndarray, list[int]]:
    """float32 [n, len(known)], and the column of it that each column of ``scores`` went to."""
    columns = list(range(len(known))) if concepts is None else concept_columns(concepts, known)
    if len(set(columns)) < len(columns):
        raise InputError("concepts names one concept twice. Give each column a name of its own")
    given = as_array("scores", scores)
    if given.shape[1] != len(columns):
        raise InputError(
            f"scores have {given.shape[1]} columns for {len(columns)} concepts. "
            "Give one column for each of model.concepts, or name the columns with concepts="
        )
    outside = ~((given >= 0) & (given <= 1))
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise InputError(
            f"scores must lie between 0 and 1, but row {row} has {given[row, column]:g} for "
            f"{known[columns[column]]!r}. Pass probabilities, not logits"
        )
    if concepts is None:
        return given.astype(np.float32, copy=False), columns
    ordered = np.zeros((len(given), len(known)), np.float32)
    ordered[:, columns] = given
    return ordered, columns
