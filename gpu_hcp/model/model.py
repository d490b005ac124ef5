"""A model as its users see it: a feature extractor, a scorer and a context."""

import hashlib
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.devices import for_brief_work, resolve_device
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import StrPath, replacing
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.stages import Stage
from gpu_hcp.core.transport import Ground
from gpu_hcp.io.images import QUIETLY, Finder, ImageInput, Reading, Run
from gpu_hcp.io.labels import Skipped
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.boxes import Box
from gpu_hcp.methods.feature_names import READY_MADE, REGIONS
from gpu_hcp.model import file
from gpu_hcp.model.annotation import Annotation, ScoredBatch, Tag, Wanted
from gpu_hcp.model.choice import TagChoice
from gpu_hcp.model.hierarchy import Hierarchy, Propagation
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.model.scores import checked_scores

if TYPE_CHECKING:
    import networkx

    from gpu_hcp.methods.extractor import Extractor
    from gpu_hcp.methods.feng_bhanu.context import Context
    from gpu_hcp.model.pipeline import Pipeline
    from gpu_hcp.model.taught import Taught
    from gpu_hcp.model.taught_examples import TaughtExamples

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
    """Get one from ``gpu_hcp.train`` or ``Model.load``. Its backbone loads with the first photo."""

    def __init__(
        self,
        record: ModelRecord,
        device: str = "auto",
        content: bytes | None = None,
        extractor: "Extractor | None" = None,
    ) -> None:
        self.record, self._content, self._extractor = record, content, extractor
        self.device_name = device
        """The device as it was asked for. Resolving it can load torch."""
        self.concepts: list[str] = list(record.concepts)
        self.thresholds = record.thresholds
        """float32 [V]: the score from which each concept is confident."""
        self.validation = record.validation
        self.embedding_space, self.spec = record.embedding_space, record.spec
        """Both None, unless the scorer sees nothing but a backbone's embeddings."""
        self.skipped: list[Skipped] = []
        """The labels and photos that training could not use. Not saved."""
        self.taught: dict[str, Taught] = {}
        self.columns: list[int] = []
        """Of the ``taught`` concepts, in their order."""
        self.examples: dict[str, TaughtExamples] = {}
        """By concept. A corrected concept that a rescore has dropped keeps its examples, but is not ``taught``."""
        self.propagation = Propagation([], self.thresholds)

    @classmethod
    def load(cls, path: StrPath, device: str = "auto") -> "Model":
        if device != "auto":
            resolve_device(device)
        return cls.from_bytes(file.read(path), str(path), device)

    @classmethod
    def from_bytes(cls, content: bytes, name: str, device: str = "auto", loaded: "Model | None" = None) -> "Model":
        """If it is ``loaded`` but for what was taught, it shares that one's backbone."""
        if loaded and content == loaded.untaught.to_bytes():
            return loaded.untaught
        if "untaught" not in (tree := file.from_bytes(content, name)):
            return Model(ModelRecord.from_state(tree), device, content)
        from gpu_hcp.model.taught import TaughtModel

        return TaughtModel.from_state(tree, cls.from_bytes(tree["untaught"].tobytes(), name, device, loaded), content)

    def state(self) -> Tree:
        return self.record.state()

    @property
    def untaught(self) -> "Model":
        return self

    def save(self, path: StrPath) -> None:
        with replacing(path) as stream:
            stream.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        if self._content is None:
            self._content = file.to_bytes(self.state())
        return self._content

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the model's file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def is_made_of(self, other: "Model") -> bool:
        """Whether it is ``other``, as it is or with words added or taught."""
        return other.fingerprint in (self.fingerprint, *self.record.extends)

    def sees_as(self, other: "Model") -> bool:
        """Whether their embeddings can be mixed."""
        return (self.embedding_space, self.record.managed) == (other.embedding_space, other.record.managed)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy(self.record)

    @cached_property
    def device(self) -> str:
        return checked_device(self.device_name, self.record.stages)

    @property
    def has_cells(self) -> bool:
        return bool(self.spec and self.spec.grid)

    @cached_property
    def context(self) -> "Context":
        """Of the concepts that it was trained on, which come before any that were added by name."""
        from gpu_hcp.methods.feng_bhanu.context import Context

        if self.record.context is None:
            return Context.of_unrelated(self.concepts)
        return Context.from_state(self.concepts, self.record.context)

    @cached_property
    def pipeline(self) -> "Pipeline":
        from gpu_hcp.model.pipeline import Pipeline

        return Pipeline(self.record, self.context if self.record.context else None, self.device, self._extractor)

    @cached_property
    def ground(self) -> Ground:
        if self.ground_name == "flat":
            return Ground.flat(len(self.concepts))
        return (
            self.record.lexicon.angles() if self.ground_name == "text" and self.record.lexicon else self.context.ground
        )

    @property
    def ground_name(self) -> str:
        """The network says nothing of concepts that were added by name."""
        record = self.record
        if record.ground in ("flat", "text"):
            return record.ground
        covered = record.context and not record.general and self.context.has_edges
        return "network" if covered or record.lexicon is None else "text"

    @cached_property
    def ground_distance(self) -> np.ndarray:
        """float32 [V, V]: a metric on the concepts, with mean 1."""
        return self.ground.matrix()

    def info(self) -> dict[str, Any]:
        return {
            "format_version": self.record.format_version,
            **{name: getattr(self.record, name) for name in _FACTS},
            "preset": self.spec and self.spec.preset,
            "regions": self.has_cells,
            "concepts": len(self.concepts),
            "calibrated": self.record.calibrated,
            "refinements": self.context.refinements,
            "walk_alpha": self.context.settings.alpha,
            "eta": list(self.context.eta),
            "ground_distance": self.ground_name,
            "taught": self.lessons(),
            "fingerprint": self.fingerprint,
        }

    def lessons(self) -> list[dict[str, Any]]:
        """Each taught concept, with its numbers of examples."""
        answers = ((concept, examples.yes) for concept, examples in self.examples.items())
        return [{"concept": concept, "yes": int(yes.sum()), "no": int((~yes).sum())} for concept, yes in answers]

    def patterns(self) -> list[dict[str, Any]]:
        return self.context.patterns()

    def network(self) -> "networkx.Graph":
        """Nodes have ``frequency`` and their finest ``pattern``; edges a similarity as ``weight``, and ``photos``."""
        return self.context.graph(self.concepts)

    def concept_report(self) -> list[dict[str, Any]]:
        """For each concept: its training examples, its threshold, and held-out precision and recall there."""
        columns = {"concept": self.concepts, "threshold": self.thresholds.tolist()}
        for name, values in vars(self.record.by_concept).items():
            columns[name] = [None if np.isnan(value) else value for value in values.tolist()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def annotate(
        self,
        images: Images,
        top: int = 5,
        *,
        confident: bool = False,
        boxes: bool = False,
        reasons: bool = False,
        batch_size: int | None = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Generator[Annotation, None, None]:
        """Streams each photo's ``top`` tags or, if ``confident``, all that reach their thresholds."""
        choice = self.tag_choice(top, confident)
        self._check_sees_photos()
        if boxes:
            self.check_finds_boxes()
        if reasons and not (self.record.method.startswith("apriori") and self.has_cells):
            raise UsageError("reasons are blobsets. Use a model of --method apriori-conf or apriori-dd on a preset")
        reading, best = Reading(batch_size, workers, progress), 1 if confident else choice.width
        batches = self.score_batches(Finder(images), reading, regions=REGIONS * (boxes or reasons), best=best)
        return self._annotations(batches, choice, boxes, reasons)

    def tag_choice(self, top: int, confident: bool) -> TagChoice:
        check_top(top)
        return TagChoice(top, confident, self.thresholds, self.record.repeats)

    def check_finds_boxes(self) -> None:
        if not self.has_cells:
            raise UsageError(
                f"this {self.record.method} model on {self.record.features} features has no regions, "
                "so it cannot give boxes. Use a preset's model; gpu-hcp rescore gives one to an index"
            )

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
        batches = self.score_batches(Finder(images), Reading(batch_size, workers, progress))
        with closing(batches):
            for batch in batches:
                for image, reason in batch.photos.failures():
                    raise InputError(
                        f"cannot score {image}: {reason}. Leave it out, or use annotate, which goes on past failures"
                    )
                names += batch.photos.sources.names()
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
        trained = len(self.context.concepts)
        walked = self.context.with_fixed_walk(alpha).walk(checked[:, :trained])
        return np.concatenate([walked, checked[:, trained:]], 1)[:, columns]

    def check_scores(self, scores: ArrayLike, concepts: Sequence[str] | None = None) -> np.ndarray:
        """float32 [n, V] in the model's order; a concept that ``concepts`` leaves out scores 0."""
        return checked_scores(scores, self.concepts, concepts)[0]

    def score_batches(
        self,
        sources: Iterable[Run],
        reading: Reading = QUIETLY,
        *,
        refine: str | None = None,
        described: bool = False,
        regions: int = 0,
        best: int | None = None,
    ) -> Generator[ScoredBatch, None, None]:
        """Closing the generator stops the workers. ``refine`` overrides the model's refinement.

        With ``regions``, a model that ``has_cells`` also gives their codes. With ``best``, a batch has
        each photo's that many best concepts, and its confident ones, in place of all scores.
        """
        self._check_sees_photos()
        batches = self.pipeline.run(
            sources, Wanted(self._refinement(refine), regions, best, described), reading, described
        )
        total = None
        if reading.progress and isinstance(sources, Finder | list):
            total = sources.count() if isinstance(sources, Finder) else len(sources)
        with closing(batches), progress_bar("tagging", total, reading.progress) as bar:
            for batch in batches:
                bar.update(len(batch.photos))
                yield batch

    def score_embeddings(
        self,
        embeddings: np.ndarray,
        refine: str | None = None,
        codes: np.ndarray | None = None,
        best: int | None = None,
    ) -> ScoredBatch:
        """Scores [n, d] of this model's ``embedding_space``, or ready-made blobs. No backbone is loaded.

        A model that ``has_cells`` needs their ``codes`` too.
        """
        return self.pipeline.score_whole(embeddings, Wanted(self._refinement(refine), best=best), codes)

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> list[Box]:
        """Where each of ``concepts`` shows most in a photo of ``size``, from its code."""
        return self.pipeline.boxes(code, concepts, size)

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        """float32 [n, d] of length 1, in this model's ``embedding_space``."""
        if self.spec is None:
            raise UsageError(
                f"a {self.record.method} model on {self.record.features} features cannot read text. "
                "Use a linear or zero-shot model on siglip2"
            )
        return self._reader.embed_text(texts)

    @cached_property
    def _reader(self) -> Backbone:
        """The pipeline's backbone if there is one already, as a scorer may import torch."""
        if "pipeline" in vars(self) and isinstance(self.pipeline.extractor, Backbone):
            return self.pipeline.extractor
        assert self.spec is not None
        return Backbone(self.spec, checked_device(for_brief_work(self.device_name), [Stage.COPYING, Stage.BACKBONES]))

    def _check_sees_photos(self) -> None:
        if self.record.features == READY_MADE:
            raise InputError(
                "this model was trained on ready-made blobs, so it cannot look at photos. "
                "Evaluate it on an ARFF file, or train on photos with --features blobs"
            )

    def _refinement(self, refine: str | None) -> str:
        return self.record.refine if refine is None else self.context.checked(refine)

    def _annotations(
        self, batches: Generator[ScoredBatch, None, None], choice: TagChoice, boxes: bool, reasons: bool
    ) -> Generator[Annotation, None, None]:
        names = np.array(self.concepts, object)
        with closing(batches):
            for batch in batches:
                assert batch.best is not None
                ranking, ranked, _ = batch.best.narrowed(choice.width)
                kept, photos = choice.kept(ranking, ranked), batch.photos
                tags = map(Tag, names[ranking[kept]], ranked[kept].tolist())
                counts = enumerate(kept.sum(1).tolist())
                for place, image in enumerate(photos.sources.names()):
                    if place in photos.problems:
                        yield Annotation(image, [], photos.problems[place].reason)
                        continue
                    row, count = next(counts)
                    annotation = Annotation(image, list(islice(tags, count)))
                    if batch.codes is not None and batch.embeddings is not None and (boxes or reasons):
                        size = tuple(photos.facts["dimensions"][place].tolist())
                        asked = batch.codes[row], ranking[row, kept[row]].tolist(), size
                        why = self.pipeline.reasons(batch.embeddings[row], *asked) if reasons else None
                        annotation = replace(
                            annotation, boxes=self.boxes(*asked) if boxes else None, size=size, reasons=why
                        )
                    yield annotation


def check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"unknown {what} {value!r}: use {', '.join(choices)}")


def check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise UsageError(f"top must be a whole number of 1 or more, not {top!r}")
