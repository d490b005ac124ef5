"""What a model says about photos."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gpu_hcp.methods.embedding.boxes import Box

if TYPE_CHECKING:
    from gpu_hcp.methods.embedding.regional import Reason


class Tag(NamedTuple):
    concept: str
    score: float


@dataclass(frozen=True)
class Annotation:
    """``image`` is spelled as it was given, and ``tags`` are best first. A failure has an ``error``."""

    image: str
    tags: list[Tag]
    error: str | None = None
    boxes: list[Box] | None = None
    """One for each tag, if they were asked for."""
    size: tuple[int, int] | None = None
    """With ``boxes`` or ``reasons``, the upright photo's width and height."""
    reasons: "list[Reason] | None" = None
    """One for each tag, if they were asked for."""
