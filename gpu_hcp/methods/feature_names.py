"""The values of ``--features``. Nothing here loads torch until an extractor is asked for."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from gpu_hcp.core.errors import UsageError

if TYPE_CHECKING:
    from gpu_hcp.methods.extractor import Extractor

CLASSIC = ("gist", "phog", "phog360", "self-similarity", "sift")
BACKBONES = ("siglip", "dinov2")
READY_MADE = "ready-made blobs"
"""The features of a model trained on an ARFF file, which has no extractor."""

_EXTRACTORS = {
    "classic": "feng_bhanu.features.classic:Classic",
    "blobs": "tan_ngo.blobs:Blobs",
    "backbone": "embedding.backbone:Backbone",
}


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


def extractor_class(features: str) -> "type[Extractor]":
    return resolve_name(f"gpu_hcp.methods.{_EXTRACTORS[family(features)]}")
