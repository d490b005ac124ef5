"""Makes the extractor that ``--features`` names. Only the one that is asked for is imported.

Finds the class of a method's scorer, with or without a backbone's regions before it.
"""

from pkgutil import resolve_name
from typing import Any

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Extractor, Sample
from gpu_hcp.features.names import METHODS, family, scorer_class
from gpu_hcp.tagging.lexicon import everyday_embeddings

_HOMES = {
    "classic": "papers.feng_bhanu.features.classic:Classic",
    "blobs": "papers.tan_ngo.blobs:Blobs",
    "backbone": "tagging.backbone:Backbone",
    "pooled": "tagging.pooled:PooledTokens",
}


def fitted_extractor(
    features: str, spec: ModelSpec | None, sample: Sample, regional: bool, device: str, seed: int, progress: bool
) -> Extractor:
    """``spec`` is for a backbone. Unless ``regional``, only the whole picture's slot is wanted."""
    kind = _class(features, regional)
    if spec is None:
        return kind.fit(features, sample, regional, device, seed)
    if regional:
        return kind.fit(spec, sample, device, seed)
    backbone = kind(spec, device)
    if spec.grid:
        backbone.fit_code_basis(everyday_embeddings(backbone, progress))
    return backbone


def stored_extractor(features: str, tree: Tree, device: str) -> Extractor:
    return _class(features, tree["regional"]).from_state(tree, device)


def _class(features: str, regional: bool) -> Any:
    kind = family(features)
    return resolve_name(f"gpu_hcp.{_HOMES['pooled' if kind == 'backbone' and regional else kind]}")


def takes_patches(method: str, features: str, spec: ModelSpec | None) -> bool:
    """Whether one of the papers' scorers gets its regions from cells. The first SigLIP's stay mean shift's."""
    return METHODS[method].regional and features != "siglip" and bool(spec and spec.grid and spec.reads_text)


def scorer_kind(method: str, on_patches: bool) -> Any:
    if not on_patches:
        return scorer_class(method)
    from gpu_hcp.tagging.regional import OnRegions

    return OnRegions(scorer_class(method))
