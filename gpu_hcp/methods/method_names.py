"""The values of ``--method``. Nothing here loads torch until a scorer is asked for."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from gpu_hcp.core.errors import UsageError
from gpu_hcp.methods.feature_names import family

if TYPE_CHECKING:
    from gpu_hcp.methods.scorer import Scorer


class Method(NamedTuple):
    home: str
    features: str
    """Its natural partner."""
    regional: bool
    """Whether it looks at regions, or only at the whole picture."""


METHODS = {
    "linear": Method("embedding.linear:Linear", "siglip", regional=False),
    "zero-shot": Method("embedding.zero_shot:ZeroShot", "siglip", regional=False),
    "exemplar-svm": Method("feng_bhanu.exemplar:ExemplarEnsembles", "classic", regional=True),
    "generative": Method("feng_bhanu.generative:Generative", "classic", regional=True),
    "apriori-conf": Method("tan_ngo.apriori:AprioriConfidence", "blobs", regional=True),
    "apriori-dd": Method("tan_ngo.apriori:AprioriDiverseDensity", "blobs", regional=True),
}
_PARTNERS = {"backbone": "linear", "classic": "exemplar-svm", "blobs": "apriori-conf"}


def paired(method: str | None, features: str | None) -> tuple[str, str]:
    """Checks both names, and fills in one that is missing with the other's natural partner."""
    kind = "backbone" if features is None else family(features)
    method = _PARTNERS[kind] if method is None else method
    if method not in METHODS:
        raise UsageError(f"unknown method {method!r}: use {', '.join(METHODS)}")
    if method == "zero-shot" and kind != "backbone":
        raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip, not {features}")
    return method, features or METHODS[method].features


def scorer_class(method: str) -> "type[Scorer]":
    return resolve_name(f"gpu_hcp.methods.{METHODS[method].home}")
