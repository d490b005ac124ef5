"""Finds the class of a method's scorer, with or without a backbone's regions before it."""

from typing import Any

from gpu_hcp.methods.method_names import METHODS, scorer_class
from gpu_hcp.runtimes.spec import ModelSpec


def takes_cells(method: str, features: str, spec: ModelSpec | None) -> bool:
    """Whether one of the papers' scorers gets its regions from cells. The first SigLIP's stay mean shift's."""
    return METHODS[method].regional and features != "siglip" and bool(spec and spec.grid and spec.reads_text)


def scorer_kind(method: str, on_cells: bool) -> Any:
    if not on_cells:
        return scorer_class(method)
    from gpu_hcp.methods.embedding.regional import OnRegions

    return OnRegions(scorer_class(method))
