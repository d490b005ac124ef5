"""The options that are passed to the reader of a label format."""

from dataclasses import dataclass, field
from pathlib import Path

from gpu_hcp.labels.splits import Splits
from gpu_hcp.labels.tag_cells import TagCells


@dataclass(frozen=True)
class Request:
    """Which splits to read, and how to split a cell of tags. Both record what they meet during one read."""

    splits: Splits = field(default_factory=Splits)
    tags: TagCells = field(default_factory=TagCells)
    images: Path | None = None
    """The photos' folder, if the user gave one."""
    photos: bool = True
    """Whether photos are looked for."""
