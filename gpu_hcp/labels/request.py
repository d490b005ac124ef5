"""What the user asked of a reader."""

from dataclasses import dataclass, field

from gpu_hcp.labels.splits import Splits
from gpu_hcp.labels.tag_cells import TagCells


@dataclass(frozen=True)
class Request:
    splits: Splits = field(default_factory=Splits)
    tags: TagCells = field(default_factory=TagCells)
