"""Decides which concepts mean the same in two indexes, so that no difference is merely one between their models."""

import os
from typing import NamedTuple

from gpu_hcp.core.errors import UsageError
from gpu_hcp.model.model import Model
from gpu_hcp.reporting.commands import quoted
from gpu_hcp.reporting.photos import Photos


class Comparable(NamedTuple):
    """The concepts that can be compared, as their positions in each model, and the names of those that cannot."""

    ours: list[int]
    theirs: list[int]
    left_out: list[str]


def check_same_model(ours: Photos, theirs: Photos) -> None:
    """Raise UsageError unless the indexes have one model, apart from what they were taught."""
    if ours.model.untaught.fingerprint == theirs.model.untaught.fingerprint:
        return
    model_file = os.path.join(ours.folder, ours.catalogue.snapshot.manifest.model.name)
    raise UsageError(
        f"{ours.folder} and {theirs.folder} have different models or words, so their tags would differ even for the "
        "same photos. gpu-hcp duplicates --against finds their leaks as they are. To compare them, give both one "
        f"model: gpu-hcp rescore {quoted(theirs.folder)} --model {quoted(model_file)}"
    )


def comparable_concepts(ours: Model, theirs: Model) -> Comparable:
    """Return the concepts that both models have, without those that teaching has changed in different ways."""
    left_out = set(ours.concepts) ^ set(theirs.concepts)
    if _teaching_of(ours) != _teaching_of(theirs):
        for model in (ours, theirs):
            related = (concept for link in model.propagation.links for concept in (*link.narrower, *link.broader))
            left_out |= {model.concepts[concept] for concept in (*model.columns, *related)}
    their_columns = {name: column for column, name in enumerate(theirs.concepts)}
    columns = [column for column, name in enumerate(ours.concepts) if name not in left_out]
    return Comparable(columns, [their_columns[ours.concepts[column]] for column in columns], sorted(left_out))


def _teaching_of(model: Model) -> str:
    """Return a fingerprint that covers the taught concepts, but not the names that only answers use."""
    examples = {name: each.without_pictures() for name, each in model.examples.items()}
    return model.with_taught(model.taught, examples).fingerprint
