"""The valid values of ``--method`` and ``--features``, and which of them go together.

Nothing here imports torch until ``scorer_class`` is called.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from gpu_hcp.backbones.registry import BACKBONES, PRESETS
from gpu_hcp.core.errors import UsageError

if TYPE_CHECKING:
    from gpu_hcp.features.scorer import Scorer

CLASSIC = ("gist", "phog", "phog360", "self-similarity", "sift")
REGIONS, MAX_REGIONS = 22, 48
"""The default and the largest number of region embeddings in a photo's patch code."""
READY_MADE = "ready-made blobs"
"""The name of the features of a model that was trained on an ARFF file, and so has no extractor."""


class Method(NamedTuple):
    """One value of ``--method``."""

    scorer: str
    """The scorer's class, as ``module:Class`` relative to ``gpu_hcp``."""
    features: str
    """The features that it uses by default."""
    regional: bool
    """Whether it uses the features of regions, or only those of the whole photo."""


METHODS = {
    "linear": Method("tagging.linear:Linear", "siglip2", regional=False),
    "zero-shot": Method("tagging.zero_shot:ZeroShot", "siglip2", regional=False),
    "exemplar-svm": Method("papers.feng_bhanu.exemplar:ExemplarEnsembles", "classic", regional=True),
    "generative": Method("papers.feng_bhanu.generative:Generative", "classic", regional=True),
    "apriori-conf": Method("papers.tan_ngo.apriori:AprioriConfidence", "blobs", regional=True),
    "apriori-dd": Method("papers.tan_ngo.apriori:AprioriDiverseDensity", "blobs", regional=True),
}
_DEFAULT_METHODS = {"backbone": "linear", "classic": "exemplar-svm", "blobs": "apriori-conf"}


def family(features: str) -> str:
    """Return the family of a ``--features`` value: ``classic``, ``blobs`` or ``backbone``. Raise if it is unknown."""
    if features in BACKBONES or (features.startswith("hf:") and features != "hf:"):
        return "backbone"
    if features == "blobs":
        return features
    classic_parts(features)
    return "classic"


def classic_parts(features: str) -> list[str]:
    """Return the classic features that ``classic`` or a comma-separated list names, once each, in a fixed order."""
    names = {name.strip() for name in features.split(",")}
    if not names <= {"classic", *CLASSIC}:
        raise UsageError(
            f"unknown features {features!r}: use {', '.join(BACKBONES)}, hf:NAME_OR_FOLDER, blobs, classic, "
            f"or a comma list of {','.join(CLASSIC)}"
        )
    return [name for name in CLASSIC if names & {name, "classic"}]


def paired(method: str | None, features: str | None, preset: str | None = None) -> tuple[str, str]:
    """Validate a method and its features, and return both, with a missing one set to the other's default."""
    if preset is not None:
        if preset not in PRESETS:
            raise UsageError(f"unknown preset {preset!r}: use {', '.join(PRESETS)}")
        if features not in (None, PRESETS[preset].backbone.name):
            raise UsageError(f"a preset names its own backbone. Give either --preset {preset} or --features {features}")
        features = PRESETS[preset].backbone.name
    feature_family = "backbone" if features is None else family(features)
    method = _DEFAULT_METHODS[feature_family] if method is None else method
    if method not in METHODS:
        raise UsageError(f"unknown method {method!r}: use {', '.join(METHODS)}")
    if method == "zero-shot" and feature_family != "backbone":
        raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip2, not {features}")
    return method, features or METHODS[method].features


def scorer_class(method: str) -> "type[Scorer]":
    """Import and return the class that implements a method."""
    return resolve_name(f"gpu_hcp.{METHODS[method].scorer}")
