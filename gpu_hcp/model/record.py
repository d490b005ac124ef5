"""The parts that a model is made of, and the file that stores them.

A model file is HDF5 behind a header that holds the format version and a checksum. docs/model-format.md describes it.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core import hdf5
from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import StrPath, open_bytes
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.stages import Stage, stages_of_a_model
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.redundancy import Redundancy
from gpu_hcp.tagging.word_choice import WordChoice
from gpu_hcp_kernels.planes import SIDE

FORMAT_VERSION = 3
MAGIC = b"gpu-hcp model\n"
HEADER_BYTES = 512


def to_bytes(tree: Tree) -> bytes:
    """Encode a model's state as the content of a model file."""
    body = hdf5.encode(tree | {"format_version": FORMAT_VERSION}, HEADER_BYTES)[HEADER_BYTES:]
    return _header(body, FORMAT_VERSION) + body


def from_bytes(content: bytes, name: str) -> Tree:
    """Check and decode the content of a model file. ``name`` is used in error messages."""
    _check_magic(content, name)
    version = _version(content)
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{name} is a model of format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade gpu-hcp"
        )
    if content[:HEADER_BYTES] == _header(memoryview(content)[HEADER_BYTES:], version):
        return hdf5.decode(content)
    raise StorageError(f"{name} is damaged: its checksum is wrong. Restore it from a copy, or train it again")


def read(path: StrPath) -> bytes:
    """Return a model file's content.

    The first bytes are checked first, to refuse a huge file of another type at once.
    """
    try:
        with open_bytes(path) as stream:
            start = stream.read(len(MAGIC))
            _check_magic(start, str(path))
            return start + stream.read()
    except OSError as error:
        raise StorageError(
            f"cannot read the model {path}: {error.strerror}. Give a file made by gpu-hcp train"
        ) from error


def version_of(path: StrPath) -> int | None:
    """Return the format version in a model file's header, or None if the file cannot be read."""
    with suppress(OSError), open(path, "rb") as stream:
        return _version(stream.read(HEADER_BYTES))
    return None


def _version(content: bytes) -> int:
    try:
        return int(json.loads(content[len(MAGIC) : HEADER_BYTES].rstrip(b"\0"))["format_version"])
    except (ValueError, KeyError, TypeError):
        return FORMAT_VERSION


def _check_magic(content: bytes, name: str) -> None:
    if not content.startswith(MAGIC):
        raise StorageError(f"{name} is not a gpu-hcp model, or is damaged. Give a file made by gpu-hcp train")


def _header(body: bytes | memoryview, version: int) -> bytes:
    fields = {"format_version": version, "sha256": hashlib.sha256(body).hexdigest()}
    return (MAGIC + json.dumps(fields).encode() + b"\n").ljust(HEADER_BYTES, b"\0")


@dataclass(frozen=True, eq=False)
class ByConcept:
    """Each concept's number of training examples, and held-out precision and recall at its threshold (or NaN).

    All [V].
    """

    examples: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def untrained(cls, count: int) -> Self:
        return cls(np.zeros(count, int), np.full(count, np.nan), np.full(count, np.nan))

    def with_untrained(self, kept: int, count: int) -> "ByConcept":
        """Keep the figures of the first ``kept`` concepts, and append empty ones to make ``count`` in all."""
        pairs = zip(vars(self).values(), vars(self.untrained(count - kept)).values(), strict=True)
        return ByConcept(*(np.append(figures[:kept], empty) for figures, empty in pairs))


@dataclass(frozen=True, eq=False)
class ModelRecord:
    """Everything that a model file holds. The fields' names are keys in that file.

    The extractor, scorer and context stay in their stored form until they run, because most of their classes import
    torch.
    """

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
    """The ground distance: ``network``, ``text`` or ``flat``. None means the network if it covers all concepts."""
    context: Tree | None = None
    general: Tree | None = None
    """A zero-shot scorer of all concepts, if some were added by name to the trained ones."""
    vocabulary: Vocabulary | None = None
    word_choice: WordChoice | None = None
    """What the user asked for, if the vocabulary is not simply that of the labels."""
    label_kinds: Vocabulary | None = None
    """The hierarchy of concepts that came with the labels."""
    repeats: Redundancy | None = None
    """Which concepts are other names for the same thing."""
    extends: list[str] = field(default_factory=list)
    """The fingerprints of the models that this one was made from, by adding or teaching concepts."""
    blob_names: list[str] | None = None
    calibrated: bool = False
    training_images: int = 0
    few_examples: list[str] = field(default_factory=list)
    validation: dict[str, Any] = field(default_factory=dict)
    unlisted: str = "absent"
    left_out: int = 0
    format_version: int = FORMAT_VERSION
    """The version of the file that it was read from."""

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        stored: Tree = {entry.name: tree[entry.name] for entry in fields(cls) if entry.name in tree}
        stored |= {name: part_class.from_state(stored[name]) for name, part_class in _PARTS.items() if name in stored}
        stored["by_concept"] = ByConcept(**tree["by_concept"])
        return cls(**stored)

    def state(self) -> Tree:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        tree = {name: value for name, value in values.items() if value is not None or name == "embedding_space"}
        tree |= {name: tree[name].state() for name in _PARTS if name in tree}
        return tree | {"by_concept": vars(self.by_concept)}

    @property
    def spec(self) -> ModelSpec | None:
        """The backbone's specification, if the scorer works on its embeddings alone, and otherwise None."""
        return ModelSpec.from_state(self.extractor) if self.embedding_space else None

    @property
    def has_backbone(self) -> bool:
        return "revision" in self.extractor

    @cached_property
    def decode_options(self) -> DecodeOptions:
        """How photos are decoded for this model. Models of format 1, and those built on one, ignore ICC profiles."""
        if not self.has_backbone:
            return DecodeOptions(SIDE, apply_icc=self.format_version > 1)
        spec = ModelSpec.from_state(self.extractor)
        if self.extractor["regional"]:  # Mean shift needs the classic features' size, and the backbone resizes again.
            return DecodeOptions(SIDE, apply_icc=spec.managed)
        # A trained model sees a long picture squashed, as it did in training.
        return DecodeOptions(spec.input_side, spec.resample, spec.managed, long_as_windows=self.method == "zero-shot")

    @property
    def embedding_width(self) -> int:
        """The dimension of the embeddings. Only a model with an ``embedding_space`` has one."""
        return (
            len(self.scorer["mean"])
            if "mean" in self.scorer
            else self.scorer.get("lexicon", self.scorer)["texts"].shape[1]
        )

    @property
    def stages(self) -> list[Stage]:
        """The stages that a device must be able to run for this model."""
        return stages_of_a_model(self.has_backbone, bool(self.extractor) and self.embedding_space is None)

    @property
    def lexicon(self) -> Lexicon | None:
        """The text embeddings of all concepts' names, if the model has them."""
        names = self.general or self.scorer.get("names", self.scorer)
        return Lexicon.from_state(names["lexicon"]) if "lexicon" in names else None


_PARTS: dict[str, Any] = {
    "vocabulary": Vocabulary,
    "label_kinds": Vocabulary,
    "repeats": Redundancy,
    "word_choice": WordChoice,
}
