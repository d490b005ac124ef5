"""Makes the extractor that ``--features`` names. Only the one that is asked for is imported."""

from pkgutil import resolve_name
from typing import Any

from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.prompts import everyday_embeddings
from gpu_hcp.methods.extractor import Extractor, Sample
from gpu_hcp.methods.feature_names import family
from gpu_hcp.runtimes.spec import ModelSpec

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
        backbone.aim_codes(everyday_embeddings(backbone, progress))
    return backbone


def stored_extractor(features: str, tree: Tree, device: str) -> Extractor:
    return _class(features, tree["regional"]).from_state(tree, device)


def _class(features: str, regional: bool) -> Any:
    kind = family(features)
    return resolve_name(f"gpu_hcp.{_HOMES['pooled' if kind == 'backbone' and regional else kind]}")
