"""The values of ``--method``. Nothing here loads torch until a scorer is asked for."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from gpu_hcp.core.errors import UsageError
from gpu_hcp.methods.feature_names import family
from gpu_hcp.runtimes.registry import PRESETS

if TYPE_CHECKING:
    from gpu_hcp.methods.scorer import Scorer


class Method(NamedTuple):
    home: str
    features: str
    """Its natural partner."""
    regional: bool
    """Whether it looks at regions, or only at the whole picture."""


METHODS = {
    "linear": Method("tagging.linear:Linear", "siglip2", regional=False),
    "zero-shot": Method("tagging.zero_shot:ZeroShot", "siglip2", regional=False),
    "exemplar-svm": Method("papers.feng_bhanu.exemplar:ExemplarEnsembles", "classic", regional=True),
    "generative": Method("papers.feng_bhanu.generative:Generative", "classic", regional=True),
    "apriori-conf": Method("papers.tan_ngo.apriori:AprioriConfidence", "blobs", regional=True),
    "apriori-dd": Method("papers.tan_ngo.apriori:AprioriDiverseDensity", "blobs", regional=True),
}
_PARTNERS = {"backbone": "linear", "classic": "exemplar-svm", "blobs": "apriori-conf"}


def paired(method: str | None, features: str | None, preset: str | None = None) -> tuple[str, str]:
    """Checks both names, and fills in one that is missing with the other's natural partner."""
    if preset is not None:
        if preset not in PRESETS:
            raise UsageError(f"unknown preset {preset!r}: use {', '.join(PRESETS)}")
        if features not in (None, PRESETS[preset].backbone.name):
            raise UsageError(f"a preset names its own backbone. Give either --preset {preset} or --features {features}")
        features = PRESETS[preset].backbone.name
    kind = "backbone" if features is None else family(features)
    method = _PARTNERS[kind] if method is None else method
    if method not in METHODS:
        raise UsageError(f"unknown method {method!r}: use {', '.join(METHODS)}")
    if method == "zero-shot" and kind != "backbone":
        raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip2, not {features}")
    return method, features or METHODS[method].features


def scorer_class(method: str) -> "type[Scorer]":
    return resolve_name(f"gpu_hcp.{METHODS[method].home}")
