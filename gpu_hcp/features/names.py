"""The values of ``--method``. Nothing here loads torch until a scorer is asked for.

The values of ``--features``.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from gpu_hcp.backbones.registry import BACKBONES, PRESETS
from gpu_hcp.core.errors import UsageError

if TYPE_CHECKING:
    from gpu_hcp.features.scorer import Scorer

CLASSIC = ("gist", "phog", "phog360", "self-similarity", "sift")
REGIONS, MAX_REGIONS = 22, 48
"""Region embeddings in the code of a photo's cells."""
READY_MADE = "ready-made blobs"
"""The features of a model trained on an ARFF file, which has no extractor."""


def family(features: str) -> str:
    """``classic``, ``blobs`` or ``backbone``."""
    if features in BACKBONES or (features.startswith("hf:") and features != "hf:"):
        return "backbone"
    if features == "blobs":
        return features
    classic_parts(features)
    return "classic"


def classic_parts(features: str) -> list[str]:
    """The parts that ``classic`` or a comma list names, each once, in their usual order."""
    names = {name.strip() for name in features.split(",")}
    if not names <= {"classic", *CLASSIC}:
        raise UsageError(
            f"unknown features {features!r}: use {', '.join(BACKBONES)}, hf:NAME_OR_FOLDER, blobs, classic, "
            f"or a comma list of {','.join(CLASSIC)}"
        )
    return [name for name in CLASSIC if names & {name, "classic"}]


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
