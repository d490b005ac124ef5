"""What ``gpu_hcp.audit`` returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gpu_hcp.labels import Skipped


@dataclass(frozen=True)
class Finding:
    """A label that may be missing or wrong.

    Attributes:
        image: The photo's absolute path, or its name in the index if it has no file.
        concept: The label.
        problem: ``missing`` if the photo lacks the label and seems to show it, or ``doubtful`` if it has the label and
            seems not to.
        score: The estimated probability that this is an error.
        labels: All the labels that the photo has now.
    """

    image: str
    concept: str
    problem: Literal["missing", "doubtful"]
    score: float
    labels: tuple[str, ...]


class Audit(list[Finding]):
    """A list of findings, the likeliest error first.

    Attributes:
        images: The number of photos that were checked.
        skipped: The labels and photos that could not be used, each with the reason.
        split: The split that was checked, or None if the labels have no splits.
    """

    def __init__(self, findings: Iterable[Finding], images: int, skipped: list[Skipped], split: str | None) -> None:
        super().__init__(findings)
        self.images, self.skipped, self.split = images, skipped, split
