"""What a model is made of, and its stored form. docs/model-format.md describes the fields."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from gpu_hcp.core.stages import Stage, stages_of_a_model
from gpu_hcp.io.images.pixels import BILINEAR
from gpu_hcp.io.labels import Vocabulary
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.lexicon import Lexicon
from gpu_hcp.methods.embedding.repeats import Repeats
from gpu_hcp.model.file import FORMAT_VERSION
from gpu_hcp.runtimes.spec import ModelSpec
from gpu_hcp_kernels.planes import SIDE


@dataclass(frozen=True, eq=False)
class ByConcept:
    """Each [V]: the training examples, and held-out precision and recall at the threshold, or NaN."""

    examples: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def untrained(cls, count: int) -> Self:
        return cls(np.zeros(count, int), np.full(count, np.nan), np.full(count, np.nan))

    def with_untrained(self, kept: int, count: int) -> "ByConcept":
        """The first ``kept`` concepts' figures, and none for the rest of ``count``."""
        pairs = zip(vars(self).values(), vars(self.untrained(count - kept)).values(), strict=True)
        return ByConcept(*(np.append(own[:kept], more) for own, more in pairs))


@dataclass(frozen=True, eq=False)
class ModelRecord:
    """The stages stay in their stored form until they run, as most of their classes need torch."""

    concepts: list[str]
    method: str
    features: str
    extractor: Tree
    scorer: Tree
    embedding_space: str | None
    thresholds: np.ndarray
    by_concept: ByConcept
    refine: str = "none"
    ground: str | None = None
    """``network``, ``text`` or ``flat``. With none it is the network if that covers all concepts, and else text."""
    context: Tree | None = None
    general: Tree | None = None
    """A zero-shot scorer of all concepts, if some were added by name to trained ones."""
    vocabulary: Vocabulary | None = None
    label_kinds: Vocabulary | None = None
    repeats: Repeats | None = None
    extends: list[str] = field(default_factory=list)
    blob_names: list[str] | None = None
    calibrated: bool = False
    training_images: int = 0
    few_examples: list[str] = field(default_factory=list)
    validation: dict[str, Any] = field(default_factory=dict)
    unlisted: str = "absent"
    left_out: int = 0
    format_version: int = FORMAT_VERSION
    """As it was read."""

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        stored: Tree = {each.name: tree[each.name] for each in fields(cls) if each.name in tree}
        stored |= {name: kind.from_state(stored[name]) for name, kind in _PARTS.items() if name in stored}
        stored["by_concept"] = ByConcept(**tree["by_concept"])
        return cls(**stored)

    def state(self) -> Tree:
        tree = {name: value for name, value in vars(self).items() if value is not None or name == "embedding_space"}
        tree |= {name: tree[name].state() for name in _PARTS if name in tree}
        return tree | {"by_concept": vars(self.by_concept)}

    @property
    def spec(self) -> ModelSpec | None:
        """The backbone, if the scorer sees nothing but its embeddings."""
        return ModelSpec.from_state(self.extractor) if self.embedding_space else None

    @property
    def has_backbone(self) -> bool:
        return "revision" in self.extractor

    @property
    def managed(self) -> bool:
        """Whether photos' colour profiles are applied. A backbone says so itself, as newer models are built on it."""
        return ModelSpec.from_state(self.extractor).managed if self.has_backbone else self.format_version > 1

    @property
    def input_format(self) -> tuple[int, int]:
        """The side of the square that photos are squashed to, and Pillow's number for the filter."""
        if not self.has_backbone:
            return SIDE, BILINEAR
        spec = ModelSpec.from_state(self.extractor)
        return spec.input_side, spec.resample

    @property
    def embedding_width(self) -> int:
        """For a model that has an ``embedding_space``."""
        return (
            len(self.scorer["mean"])
            if "mean" in self.scorer
            else self.scorer.get("lexicon", self.scorer)["texts"].shape[1]
        )

    @property
    def stages(self) -> list[Stage]:
        return stages_of_a_model(self.has_backbone, bool(self.extractor) and self.embedding_space is None)

    @property
    def lexicon(self) -> Lexicon | None:
        """The names of all concepts, if they were read."""
        names = self.general or self.scorer.get("names", self.scorer)
        return Lexicon.from_state(names["lexicon"]) if "lexicon" in names else None


_PARTS: dict[str, Any] = {"vocabulary": Vocabulary, "label_kinds": Vocabulary, "repeats": Repeats}
