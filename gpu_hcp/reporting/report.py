"""Puts a report together from its parts."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_hcp.core.progress import progress_bar
from gpu_hcp.readers import Failure
from gpu_hcp.reporting import fields, files
from gpu_hcp.reporting.commands import Commands
from gpu_hcp.reporting.comparable import check_same_model, comparable_concepts
from gpu_hcp.reporting.differences import MIN_RATIO, find_differences
from gpu_hcp.reporting.findings import Finding, finding, finding_with_examples
from gpu_hcp.reporting.naming import naming_weights
from gpu_hcp.reporting.outliers import find_outliers
from gpu_hcp.reporting.photos import Photos
from gpu_hcp.reporting.themes import Theme, find_themes

OUTLIER_EXAMPLES = 12


def make_report(
    photos: Photos, failures: Sequence[Failure], other: Photos | None, duplicates: bool, progress: bool
) -> dict[str, Any]:
    """Return the report on ``photos``, and on how they differ from the ``other`` index's if that is given.

    Raise UsageError if the two indexes' tags cannot be compared.
    """
    if other is not None:
        check_same_model(photos, other)
    commands = Commands(photos.folder, photos.query)
    steps = {
        "flags": lambda: fields.flags(photos, commands),
        "unmeasured": lambda: fields.unmeasured(photos, commands),
        "sizes": lambda: fields.sizes(photos, commands),
        "dates": lambda: fields.dates(photos, commands),
        "concepts": lambda: _concepts(photos, commands),
        "themes": lambda: [_theme(photos, commands, theme) for theme in find_themes(photos)],
        "outliers": lambda: _outliers(photos, commands),
        "failed": lambda: files.failed(failures, photos.folder),
    }
    report = _heading(photos) | {"filters": commands.filters()}
    with progress_bar("reporting", len(steps), progress, "part") as bar:
        for name, step in steps.items():
            report[name] = step()
            bar.update()
    report["duplicates"] = files.duplicates(photos, commands, progress) if duplicates else None
    if other is not None:
        finds_leaks = duplicates and not os.path.samefile(photos.folder, other.folder)
        report |= _comparison(photos, other)
        report["leaks"] = files.leaks(photos, other, commands, progress) if finds_leaks else None
    return report


def _heading(photos: Photos) -> dict[str, Any]:
    return {
        "index": photos.folder,
        "generation": photos.generation,
        "images": len(photos),
        "distinct": len(photos.distinct),
        "damaged": len(photos.catalogue.snapshot.lost()),
    }


def _concepts(photos: Photos, commands: Commands) -> dict[str, Finding]:
    """Return every concept that some photo has, the commonest first."""
    counts, names = photos.concept_counts(), photos.model.concepts
    return {
        names[concept]: finding(photos, counts[concept], commands.with_concepts([names[concept]]))
        for concept in sorted(np.flatnonzero(counts), key=lambda concept: (-counts[concept], names[concept]))
    }


def _theme(photos: Photos, commands: Commands, theme: Theme) -> Finding:
    members, typicality = np.zeros_like(photos.allowed), np.zeros(len(photos.allowed), np.float32)
    members[theme.rows], typicality[theme.rows] = True, theme.typicality
    command = commands.line("report", ("--theme", theme.number), ("--generation", str(photos.generation)))
    return (
        {"theme": theme.number, "name": theme.name, "concepts": theme.concepts}
        | finding_with_examples(photos, members, command, typicality)
        | {"themes": [_theme(photos, commands, part) for part in theme.parts]}
    )


def _outliers(photos: Photos, commands: Commands) -> Finding:
    distances, compared_by, compared = find_outliers(photos)
    found = finding_with_examples(
        photos, distances > 0, commands.line("report", "--outliers"), distances, OUTLIER_EXAMPLES
    )
    return found | {"compared": compared, "compared_by": compared_by}


def _comparison(photos: Photos, other: Photos) -> dict[str, Any]:
    """Return the report's ``against`` and ``differences``."""
    comparable = comparable_concepts(photos.model, other.model)
    sides = (photos, comparable.ours), (other, comparable.theirs)
    position_of = {concept: position for position, concept in enumerate(comparable.ours)}

    def broader(position: int) -> list[int]:
        concepts = photos.model.hierarchy.broader(comparable.ours[position])
        return [position_of[concept] for concept in concepts if concept in position_of]

    differences = []
    ours, theirs = (side.tags[side.sample()][:, columns] for side, columns in sides)
    for difference in find_differences(ours, theirs, broader, naming_weights(photos.model)[comparable.ours]):
        names = [photos.model.concepts[comparable.ours[position]] for position in difference.concepts]
        found = [_with_concepts(side, names) for side in (photos, other)]
        more, less = found[difference.side]["share"], found[1 - difference.side]["share"]
        if more >= MIN_RATIO * less:  # The test counted exact copies once, and the shares count them all.
            differences.append(
                {
                    "concepts": names,
                    "commoner_in": ("index", "against")[difference.side],
                    "ratio": more / less if less else None,
                    "p_value": difference.p_value,
                    "index": found[0],
                    "against": found[1],
                }
            )
    return {"against": _heading(other) | {"concepts_left_out": comparable.left_out}, "differences": differences}


def _with_concepts(photos: Photos, names: list[str]) -> Finding:
    members = photos.tagged_with(list(map(photos.model.concepts.index, names)))
    return finding_with_examples(photos, members, Commands(photos.folder, photos.query).with_concepts(names))
