"""The values of ``--features``."""

from gpu_hcp.core.errors import UsageError
from gpu_hcp.runtimes.registry import BACKBONES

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
