"""Builds the extractor that ``--features`` names, and finds a method's scorer. Only what is needed is imported."""

from pkgutil import resolve_name
from typing import Any

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Extractor, Sample
from gpu_hcp.features.names import METHODS, family, scorer_class
from gpu_hcp.tagging.text_embeddings import everyday_embeddings

_EXTRACTOR_CLASSES = {
    "classic": "papers.feng_bhanu.features.classic:Classic",
    "blobs": "papers.tan_ngo.blobs:Blobs",
    "backbone": "tagging.backbone:Backbone",
    "pooled": "tagging.pooled:PooledTokens",
}


def fitted_extractor(
    features: str, spec: ModelSpec | None, sample: Sample, regional: bool, device: str, seed: int, progress: bool
) -> Extractor:
    """Fit an extractor to a sample of photos.

    ``spec`` is given for a backbone. Unless ``regional``, only the features of the whole image are needed.
    """
    extractor_class = _extractor_class(features, regional)
    if spec is None:
        return extractor_class.fit(features, sample, regional, device, seed)
    if regional:
        return extractor_class.fit(spec, sample, device, seed)
    backbone = extractor_class(spec, device)
    if spec.grid:
        backbone.fit_code_basis(everyday_embeddings(backbone, progress))
    return backbone


def stored_extractor(features: str, tree: Tree, device: str) -> Extractor:
    """Rebuild an extractor from its stored state."""
    return _extractor_class(features, tree["regional"]).from_state(tree, device)


def _extractor_class(features: str, regional: bool) -> Any:
    name = family(features)
    return resolve_name(f"gpu_hcp.{_EXTRACTOR_CLASSES['pooled' if name == 'backbone' and regional else name]}")


def takes_patches(method: str, features: str, spec: ModelSpec | None) -> bool:
    """Return whether a paper's scorer builds its regions from patches. On the first SigLIP it uses mean shift."""
    return METHODS[method].regional and features != "siglip" and bool(spec and spec.grid and spec.reads_text)


def scorer_class_for(method: str, on_patches: bool) -> Any:
    """Return the class of a method's scorer, wrapped to work on regions of patches if ``on_patches``."""
    if not on_patches:
        return scorer_class(method)
    from gpu_hcp.tagging.regional import OnRegions

    return OnRegions(scorer_class(method))
