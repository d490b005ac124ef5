"""A model as its users see it: a feature extractor, a scorer and a context."""

import hashlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.io.files import StrPath, replacing
from gpu_hcp.io.images import Finder, ImageInput, Source
from gpu_hcp.io.labels import Skipped
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.feature_names import READY_MADE
from gpu_hcp.model import file
from gpu_hcp.model.annotation import Annotation, ScoredBatch, Tag
from gpu_hcp.model.scores import checked_scores

if TYPE_CHECKING:
    from gpu_hcp.methods.extractor import Extractor
    from gpu_hcp.methods.feng_bhanu.context import Context
    from gpu_hcp.model.pipeline import Pipeline

Images = ImageInput | Iterable[ImageInput]
_FACTS = (
    "method",
    "features",
    "refine",
    "embedding_space",
    "training_images",
    "few_examples",
    "unlisted",
    "left_out",
    "validation",
)


class Model:
    """Get one from ``gpu_hcp.train`` or ``Model.load``. Torch loads when the first photo is scored."""

    def __init__(
        self,
        tree: Tree,
        device: str = "auto",
        content: bytes | None = None,
        extractor: "Extractor | None" = None,
    ) -> None:
        self.tree, self._content, self._extractor = tree, content, extractor
        self.device_name = device
        """The device as it was asked for. Resolving it loads torch."""
        self.concepts: list[str] = list(tree["concepts"])
        self.thresholds: np.ndarray = tree["thresholds"]
        """float32 [V]: the score from which each concept is confident."""
        self.validation: dict[str, Any] = tree["validation"]
        self.embedding_space: str | None = tree["embedding_space"]
        """The backbone and revision, if the scorer sees nothing but one embedding of each photo."""
        self.skipped: list[Skipped] = []
        """The labels and photos that training could not use. Not saved."""

    @classmethod
    def load(cls, path: StrPath, device: str = "auto") -> "Model":
        if device != "auto":
            resolve_device(device)
        return cls.from_bytes(file.read(path), str(path), device)

    @classmethod
    def from_bytes(cls, content: bytes, name: str, device: str = "auto") -> "Model":
        return cls(file.from_bytes(content, name), device, content)

    def save(self, path: StrPath) -> None:
        with replacing(path) as stream:
            stream.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        if self._content is None:
            self._content = file.to_bytes(self.tree)
        return self._content

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the model's file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @cached_property
    def device(self) -> str:
        return resolve_device(self.device_name)

    @cached_property
    def context(self) -> "Context":
        from gpu_hcp.methods.feng_bhanu.context import Context

        return Context.from_state(self.concepts, self.tree["context"])

    @cached_property
    def pipeline(self) -> "Pipeline":
        from gpu_hcp.model.pipeline import Pipeline

        return Pipeline(self.tree, self.context, self.device, self._extractor)

    @property
    def ground_distance(self) -> np.ndarray:
        """float32 [V, V]: a metric on the concepts, with mean 1."""
        return self.context.ground_distance

    def info(self) -> dict[str, Any]:
        return {
            "format_version": self.tree.get("format_version", file.FORMAT_VERSION),
            **{name: self.tree[name] for name in _FACTS},
            "concepts": len(self.concepts),
            "calibrated": self.tree["calibrated"],
            "refinements": self.context.refinements,
            "walk_alpha": self.context.settings.alpha,
            "fingerprint": self.fingerprint,
        }

    def patterns(self) -> list[dict[str, Any]]:
        return self.context.patterns()

    def concept_report(self) -> list[dict[str, Any]]:
        """For each concept: its training examples, its threshold, and held-out precision and recall there."""
        columns = {"concept": self.concepts, "threshold": self.thresholds.tolist()}
        for name, values in self.tree["by_concept"].items():
            columns[name] = [None if np.isnan(value) else value for value in values.tolist()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def annotate(
        self,
        images: Images,
        top: int = 5,
        *,
        confident: bool = False,
        batch_size: int | None = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Iterator[Annotation]:
        """Streams each photo's ``top`` tags or, if ``confident``, all that reach their thresholds."""
        check_top(top)
        self._check_sees_photos()
        batches = self.score_batches(Finder(images), batch_size=batch_size, workers=workers, progress=progress)
        return self._annotations(batches, top, confident)

    def scores(
        self,
        images: Images,
        *,
        batch_size: int | None = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> tuple[list[str], np.ndarray]:
        """The photos' names and their scores, float32 [n, V]. A photo that cannot be read is an error."""
        names, scores = [], [np.empty((0, len(self.concepts)), np.float32)]
        batches = self.score_batches(Finder(images), batch_size=batch_size, workers=workers, progress=progress)
        with closing(batches):
            for batch in batches:
                for photo in batch.photos:
                    if photo.error is not None:
                        raise InputError(
                            f"cannot score {photo.source.name}: {photo.error}. "
                            "Leave it out, or use annotate, which goes on past failures"
                        )
                    names.append(photo.source.name)
                scores.append(batch.scores)
        return names, np.concatenate(scores)

    def refine(
        self, scores: ArrayLike, *, concepts: Sequence[str] | None = None, alpha: float | None = None
    ) -> np.ndarray:
        """The walk over this model's network, for any classifier's ``scores`` [n, V] in [0, 1].

        What training chose and calibrated suits only the model's own scorer, so this is the fixed walk,
        with ``alpha`` (0 to below 1) as its strength if given. The columns come back in the order given.
        """
        checked, columns = checked_scores(scores, self.concepts, concepts)
        return self.context.with_fixed_walk(alpha).walk(checked)[:, columns]

    def check_scores(self, scores: ArrayLike, concepts: Sequence[str] | None = None) -> np.ndarray:
        """float32 [n, V] in the model's order; a concept that ``concepts`` leaves out scores 0."""
        return checked_scores(scores, self.concepts, concepts)[0]

    def score_batches(
        self,
        sources: Iterable[Source],
        *,
        refine: str | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        hashes: bool = False,
        progress: bool = False,
    ) -> Generator[ScoredBatch, None, None]:
        """Closing the generator stops the workers. ``refine`` overrides the model's refinement."""
        self._check_sees_photos()
        batches = self.pipeline.run(sources, self._refinement(refine), batch_size, workers, hashes)
        total = None
        if progress and isinstance(sources, Finder | list):
            total = sources.count() if isinstance(sources, Finder) else len(sources)
        with closing(batches), progress_bar("tagging", total, progress) as bar:
            for batch in batches:
                bar.update(len(batch.photos))
                yield batch

    def score_embeddings(self, embeddings: np.ndarray, refine: str | None = None) -> ScoredBatch:
        """Scores [n, d] of this model's ``embedding_space``, or ready-made blobs. No backbone is loaded."""
        return self.pipeline.score_whole(embeddings, self._refinement(refine))

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        """float32 [n, d] of length 1, in this model's ``embedding_space``."""
        from gpu_hcp.methods.extractor import Embedder

        if self.embedding_space is None or not isinstance(extractor := self.pipeline.extractor, Embedder):
            raise UsageError(
                f"a {self.tree['method']} model on {self.tree['features']} features cannot read text. "
                "Use a linear or zero-shot model on siglip"
            )
        return extractor.embed_text(texts).cpu().numpy()

    def _check_sees_photos(self) -> None:
        if self.tree["features"] == READY_MADE:
            raise InputError(
                "this model was trained on ready-made blobs, so it cannot look at photos. "
                "Evaluate it on an ARFF file, or train on photos with --features blobs"
            )

    def _refinement(self, refine: str | None) -> str:
        return self.tree["refine"] if refine is None else self.context.checked(refine)

    def _annotations(
        self, batches: Generator[ScoredBatch, None, None], top: int, confident: bool
    ) -> Iterator[Annotation]:
        names = np.array(self.concepts, object)
        with closing(batches):
            for batch in batches:
                ranking = batch.ranking if confident else batch.ranking[:, :top]
                ranked = np.take_along_axis(batch.scores, ranking, 1)
                kept = ranked >= (self.thresholds[ranking] if confident else 0)
                tags = map(Tag, names[ranking[kept]], ranked[kept].tolist())
                counts = iter(kept.sum(1).tolist())
                for photo in batch.photos:
                    count = next(counts) if photo.error is None else 0
                    yield Annotation(photo.source.name, [next(tags) for _ in range(count)], photo.error)


def check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"unknown {what} {value!r}: use {', '.join(choices)}")


def check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise UsageError(f"top must be a whole number of 1 or more, not {top!r}")
