"""The public ``Model`` class, which combines a feature extractor, a scorer and a context."""

import hashlib
import logging
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.analyzers.quality import flags_given_by
from gpu_hcp.core.arrays import unit
from gpu_hcp.core.devices import device_for_short_job, resolve_device
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import StrPath, replacing
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.stages import Stage
from gpu_hcp.core.transport import Ground
from gpu_hcp.features.names import READY_MADE, REGIONS
from gpu_hcp.labels import Skipped
from gpu_hcp.labels.words import spellings_of
from gpu_hcp.model.external_scores import checked_scores
from gpu_hcp.model.hierarchy import Hierarchy, Propagation
from gpu_hcp.model.pipeline import Pipeline, ScoringOptions
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.model.record import from_bytes as decode_model_file
from gpu_hcp.model.record import read as read_model_file
from gpu_hcp.model.record import to_bytes as encode_model_file
from gpu_hcp.model.tags import Annotation, Ranked, Tag, TagChoice, score_columns
from gpu_hcp.model.taught import TaughtConcept, TaughtLayer
from gpu_hcp.model.taught_examples import TaughtExamples
from gpu_hcp.readers import DEFAULT_LOADER, Batch, Columns, Finder, ImageInput, LoaderOptions, Run
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.boxes import Box
from gpu_hcp.tagging.text_embeddings import PROMPTS
from gpu_hcp.tagging.typed_text import clean_text

if TYPE_CHECKING:
    import networkx

    from gpu_hcp.features.extractor import Extractor
    from gpu_hcp.papers.feng_bhanu.context import Context

Images = ImageInput | Iterable[ImageInput]
_INFO_FIELDS = (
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
    """A model that scores photos for each of its V concepts.

    Get one from ``gpu_hcp.train`` or ``Model.load``. Its backbone is loaded with the first photo.

    Attributes:
        concepts: The V names, in the order of every array.
        thresholds: float32 [V]. A concept is confident when its score reaches its threshold.
        skipped: The ``item`` and ``reason`` of each label or photo that training could not use. It is not saved.
    """

    def __init__(
        self,
        record: ModelRecord,
        device: str = "auto",
        content: bytes | None = None,
        extractor: "Extractor | None" = None,
    ) -> None:
        self.record, self._content, self._extractor = record, content, extractor
        self.device_name = device
        """The device as it was requested. It is resolved only when needed, because that can import torch."""
        self.concepts: list[str] = list(record.concepts)
        self.thresholds = record.thresholds
        self.validation = record.validation
        self.embedding_space, self.spec = record.embedding_space, record.spec
        """Both are None unless the scorer works on a backbone's embeddings alone."""
        self.skipped: list[Skipped] = []
        self.taught: dict[str, TaughtConcept] = {}
        self.columns: list[int] = []
        """The position in ``concepts`` of each ``taught`` concept."""
        self.examples: dict[str, TaughtExamples] = {}
        """The teaching examples by concept.

        A corrected concept that a rescore dropped is here, but not in ``taught``.
        """
        self.propagation = Propagation([], self.thresholds)
        self.layer: TaughtLayer | None = None
        """The taught concepts, on top of the ``untaught`` model. That stays whole, so they can be forgotten."""
        self._untaught: Model | None = None
        self._name_embeddings: dict[str, np.ndarray] = {}

    @property
    def flags(self) -> tuple[str, ...]:
        """The quality flags that an index with this model can give. Only a preset's backbone gives all of them."""
        return flags_given_by(self.embedding_space)

    @classmethod
    def load(cls, path: StrPath, device: str = "auto") -> "Model":
        """Read a model from a file.

        Args:
            path: A file written by ``save`` or ``gpu-hcp train``.
            device: Where the model runs: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

        Returns:
            The model.

        Raises:
            StorageError: If the file cannot be read, is damaged, or is of a newer format.
            DeviceError: If the device cannot be used.

        Example:
            >>> model = gpu_hcp.Model.load("scenes.h5", device="cpu")
            >>> len(model.concepts)
            9
        """
        if device != "auto":
            resolve_device(device)
        return cls.from_bytes(read_model_file(path), str(path), device)

    @classmethod
    def from_bytes(cls, content: bytes, name: str, device: str = "auto", loaded: "Model | None" = None) -> "Model":
        """Make a model from a file's content. ``name`` is used in error messages.

        If it differs from ``loaded`` only in taught concepts, the two share one backbone.
        """
        if loaded and content == loaded.untaught.to_bytes():
            return loaded.untaught
        tree = decode_model_file(content, name)
        if "untaught" not in tree:
            return Model(ModelRecord.from_state(tree), device, content)
        base = cls.from_bytes(tree["untaught"].tobytes(), name, device, loaded)
        return base._with_layer(TaughtLayer.from_state(tree, base.record, base.fingerprint), content)

    def with_taught(
        self, taught: dict[str, TaughtConcept], examples: dict[str, TaughtExamples], names: Sequence[str] = ()
    ) -> "Model":
        """Return the untaught model extended by the ``taught`` concepts, and by ``names`` that only answers use."""
        base = self.untaught
        if not (examples or names):
            return base
        return base._with_layer(TaughtLayer(base.record, base.fingerprint, taught, examples, names))

    def _with_layer(self, layer: TaughtLayer, content: bytes | None = None) -> "Model":
        model = Model(layer.record, self.device_name, content)
        model._untaught, model.layer, model.propagation = self, layer, layer.propagation
        model.taught, model.examples, model.columns = layer.taught, layer.examples, layer.columns
        return model

    def state(self) -> Tree:
        """Return the tree that is stored in the model's file."""
        if self.layer:
            return {"untaught": np.frombuffer(self.untaught.to_bytes(), np.uint8)} | self.layer.state()
        return self.record.state()

    @property
    def untaught(self) -> "Model":
        """The model without its taught concepts, which is the model itself if it has none."""
        return self._untaught or self

    def save(self, path: StrPath) -> None:
        """Write the model to a file atomically. Taught concepts are saved, but not the pictures of their examples.

        Args:
            path: The file to create or replace.

        Raises:
            StorageError: If the file cannot be written.

        Example:
            >>> model = gpu_hcp.Model.load("scenes.h5")
            >>> model.save("copy.h5")
            >>> gpu_hcp.Model.load("copy.h5").concepts == model.concepts
            True
        """
        with replacing(path) as stream:
            stream.write(self._without_pictures.to_bytes())

    @cached_property
    def _without_pictures(self) -> "Model":
        """The model without its examples' thumbnails, which must not leave the index when a model is shared."""
        if not any(any(examples.pictures) for examples in self.examples.values()):
            return self
        return self.with_taught(
            self.taught, {name: examples.without_pictures() for name, examples in self.examples.items()}
        )

    def spellings(self) -> dict[str, str]:
        """Return the user's spelling of each concept whose normalised name differs from it."""
        vocabulary, names = self.record.vocabulary, self.layer.names if self.layer else []
        return spellings_of([*self.taught, *names]) | (vocabulary.spellings if vocabulary else {})

    def to_bytes(self) -> bytes:
        if self._content is None:
            self._content = encode_model_file(self.state())
        return self._content

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the model's file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def is_made_of(self, other: "Model") -> bool:
        """Return whether this model is ``other``, either unchanged or with concepts added or taught."""
        return other.fingerprint in (self.fingerprint, *self.record.extends, self._without_pictures.fingerprint)

    def shares_embedding_space(self, other: "Model") -> bool:
        """Return whether the two models give a photo the same embedding, so that their embeddings can be mixed."""
        ours, theirs = self.record.decode_options, other.record.decode_options
        return (self.embedding_space, ours.apply_icc) == (other.embedding_space, theirs.apply_icc)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy(self.record)

    @cached_property
    def device(self) -> str:
        """The device that the model runs on: ``cpu`` or ``cuda:N``."""
        return checked_device(self.device_name, self.record.stages)

    @property
    def has_patches(self) -> bool:
        """Whether the backbone gives patch embeddings, which patch codes and boxes need."""
        return bool(self.spec and self.spec.grid)

    @cached_property
    def context(self) -> "Context":
        """The co-occurrence network of the trained concepts, which come before any that were added by name."""
        from gpu_hcp.papers.feng_bhanu.context import Context

        if self._untaught:
            return self._untaught.context
        if self.record.context is None:
            return Context.without_cooccurrence(self.concepts)
        return Context.from_state(self.concepts, self.record.context)

    @cached_property
    def pipeline(self) -> Pipeline:
        if self._untaught:
            return self._untaught.pipeline
        return Pipeline(self.record, self.context if self.record.context else None, self.device, self._extractor)

    @cached_property
    def ground(self) -> Ground:
        """The ground distance between concepts, which the earth mover's distance between signatures uses."""
        if self.layer:
            return self.layer.ground(self.untaught.ground)
        if self.ground_name == "flat":
            return Ground.flat(len(self.concepts))
        return (
            self.record.lexicon.angles() if self.ground_name == "text" and self.record.lexicon else self.context.ground
        )

    @property
    def ground_name(self) -> str:
        """The source of the ground distance: ``network``, ``text`` or ``flat``.

        The network does not cover concepts that were added by name, so a model with such concepts uses ``text``.
        """
        record = self.record
        if record.ground in ("flat", "text"):
            return record.ground
        covered = record.context and not record.general and self.context.has_edges
        return "network" if covered or record.lexicon is None else "text"

    @cached_property
    def ground_distance(self) -> np.ndarray:
        """float32 [V, V]: the distances between concepts that search uses. They form a metric, with mean 1."""
        return self.ground.matrix()

    def info(self) -> dict[str, Any]:
        """Describe the model, as ``gpu-hcp info`` does.

        Returns:
            A dict that includes ``method``, ``features``, ``preset``, the number of ``concepts``, ``refine``,
                ``validation``, the concepts that were ``matched`` to built-in ones, the ``taught`` concepts, and the
                ``fingerprint`` of the model's file.

        Example:
            >>> info = gpu_hcp.Model.load("scenes.h5").info()
            >>> info["method"], info["concepts"]
            ('linear', 9)
        """
        return {
            "format_version": self.record.format_version,
            **{name: getattr(self.record, name) for name in _INFO_FIELDS},
            "preset": self.spec.preset if self.spec else None,
            "regions": self.has_patches,
            "concepts": len(self.concepts),
            "calibrated": self.record.calibrated,
            "refinements": self.context.refinements,
            "walk_alpha": self.context.settings.alpha,
            "eta": list(self.context.eta),
            "ground_distance": self.ground_name,
            "matched": self._matched(),
            "taught": self.taught_summary(),
            "fingerprint": self.fingerprint,
        }

    def _matched(self) -> list[dict[str, Any]]:
        """List each concept that is a built-in one under another name, with the built-in concepts that it means."""
        lexicon = self.record.lexicon
        taught = ([name, learned.alias_of] for name, learned in self.taught.items() if learned.alias_of)
        return [
            {"concept": name, "built_in": means} for name, *means in [*(lexicon.matches if lexicon else ()), *taught]
        ]

    def taught_summary(self) -> list[dict[str, Any]]:
        """List each taught concept with its numbers of yes and no examples."""
        answers = ((concept, examples.yes) for concept, examples in self.examples.items())
        return [{"concept": concept, "yes": int(yes.sum()), "no": int((~yes).sum())} for concept, yes in answers]

    def patterns(self) -> list[dict[str, Any]]:
        """List the groups of concepts that tend to occur together in the training photos.

        Returns:
            A dict for each pattern, with the fields that ``gpu-hcp patterns`` prints.

        Example:
            >>> model = gpu_hcp.Model.load("scenes.h5")
            >>> all(set(pattern["concepts"]) <= set(model.concepts) for pattern in model.patterns())
            True
        """
        return self.context.patterns()

    def network(self) -> "networkx.Graph":
        """Return the concepts' co-occurrence network.

        Returns:
            A ``networkx.Graph`` with a node for each concept, which has its ``frequency`` and its finest ``pattern``.
                Each edge has a similarity as ``weight``, and the number of training ``photos`` with both concepts.

        Example:
            >>> model = gpu_hcp.Model.load("scenes.h5")
            >>> sorted(model.network().nodes) == sorted(model.concepts)
            True
        """
        return self.context.graph(self.concepts)

    def concept_report(self) -> list[dict[str, Any]]:
        """Report how well each concept was learned.

        Returns:
            A dict for each concept, with its name as ``concept``, its ``threshold``, its number of training
                ``examples``, and the held-out ``precision`` and ``recall`` at that threshold, which are None if they
                were not measured.

        Example:
            >>> report = gpu_hcp.Model.load("scenes.h5").concept_report()
            >>> sorted(report[0])
            ['concept', 'examples', 'precision', 'recall', 'threshold']
        """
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
        videos: bool = False,
        image_column: str | None = None,
        key_column: str | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Generator[Annotation, None, None]:
        """Tag photos, and yield the results as they are computed.

        Args:
            images: A file, folder, tar shard, Parquet table, URL, pattern or ``@list``; an image as bytes, a binary
                file, a PIL image, or a uint8 array or tensor; a batch [n, h, w, 3]; or an iterable of those.
            top: The number of tags for each photo.
            confident: If true, give all tags that reach their thresholds instead.
            boxes: Whether to give a box ``(x, y, width, height)`` for each tag, in upright pixels.
            reasons: Whether to give the blobsets behind each tag. This needs an ``apriori`` method on a preset.
            videos: Whether to tag each shot of a video. Otherwise videos are passed over.
            image_column: The tables' column of bytes, paths or URLs, if their schema does not tell.
            key_column: The column that names a table's rows.
            batch_size: Photos per batch. The default suits the device.
            workers: The number of decoding processes. The default is one for each CPU thread.
            progress: Whether to show a progress bar.

        Returns:
            A generator of one ``Annotation`` for each photo, in input order. A photo that cannot be read has an
                ``error`` and no tags. Closing the generator stops the workers.

        Raises:
            UsageError: If ``top`` is below 1, or the model cannot give the boxes or reasons that are requested.
            InputError: If the model cannot process photos or, during iteration, if none of the inputs exists.

        Example:
            >>> model = gpu_hcp.Model.load("scenes.h5")
            >>> for annotation in model.annotate("photos/0.jpg", top=3):
            ...     print(annotation.image, len(annotation.tags), annotation.error)
            photos/0.jpg 3 None
        """
        choice = self.tag_choice(top, confident)
        self._check_takes_photos()
        if boxes:
            self.check_finds_boxes()
        if reasons and not (self.record.method.startswith("apriori") and self.has_patches):
            raise UsageError("reasons are blobsets. Use a model of --method apriori-conf or apriori-dd on a preset")
        reading = LoaderOptions(batch_size, workers, progress)
        best = 1 if confident else choice.width
        regions = REGIONS if boxes or reasons else 0
        finder = Finder(images, listings=Listings.given(videos, image_column, key_column))
        batches = self.score_batches(finder, reading, regions=regions, best=best)
        return self._annotations(batches, choice, boxes, reasons)

    def tag_choice(self, top: int, confident: bool) -> TagChoice:
        """Check ``top``, and return the rule that picks a photo's tags from its scores."""
        check_top(top)
        return TagChoice(top, confident, self.thresholds, self.record.repeats)

    def check_finds_boxes(self) -> None:
        """Raise UsageError if the model cannot give boxes."""
        if not self.has_patches:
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
        """Score photos for every concept.

        Args:
            images: The photos, in any form that ``annotate`` takes.
            batch_size: Photos per batch. The default suits the device.
            workers: The number of decoding processes. The default is one for each CPU thread.
            progress: Whether to show a progress bar.

        Returns:
            The names of the n photos, and their scores from 0 to 1 as float32 [n, V].

        Raises:
            InputError: If any photo cannot be read. ``annotate`` continues past such photos.

        Example:
            >>> names, scores = gpu_hcp.Model.load("scenes.h5").scores("photos")
            >>> names[0], scores.shape
            ('photos/0.jpg', (6, 9))
        """
        names, scores = [], [np.empty((0, len(self.concepts)), np.float32)]
        batches = self.score_batches(Finder(images), LoaderOptions(batch_size, workers, progress))
        with closing(batches):
            for batch in batches:
                for image, reason in batch.failures():
                    raise InputError(
                        f"cannot score {image}: {reason}. Leave it out, or use annotate, which goes on past failures"
                    )
                names += batch.sources.names()
                scores.append(batch.scores)
        return names, np.concatenate(scores)

    def refine(
        self, scores: ArrayLike, *, concepts: Sequence[str] | None = None, alpha: float | None = None
    ) -> np.ndarray:
        """Refine any classifier's scores by a random walk over this model's co-occurrence network.

        The refinement that training chose and calibrated suits only the model's own scorer, so this uses the walk with
        fixed settings.

        Args:
            scores: [n, V], from 0 to 1. Logits are refused.
            concepts: The names of the columns. By default they are ``model.concepts``. Concepts left out score 0.
            alpha: The strength of the walk, from 0 to below 1, in place of the default.

        Returns:
            The refined scores, with the same shape and order of columns.

        Raises:
            InputError: If the shape is wrong, a score or ``alpha`` is out of range, or a concept is unknown or
                repeated.

        Example:
            >>> model = gpu_hcp.Model.load("scenes.h5")
            >>> model.refine([[0.9, 0.4, 0.1]], concepts=["sea", "boat", "car"]).shape
            (1, 3)
        """
        checked, columns = checked_scores(scores, self.concepts, concepts)
        trained = len(self.context.concepts)
        walked = self.context.with_fixed_walk(alpha).walk(checked[:, :trained])
        return np.concatenate([walked, checked[:, trained:]], 1)[:, columns]

    def check_scores(self, scores: ArrayLike, concepts: Sequence[str] | None = None) -> np.ndarray:
        """Check external scores, and return float32 [n, V] in the model's order. Concepts left out score 0."""
        return checked_scores(scores, self.concepts, concepts)[0]

    def score_batches(
        self,
        inputs: Iterable[Run | Batch],
        reading: LoaderOptions = DEFAULT_LOADER,
        *,
        refine: str | None = None,
        analyzers: tuple[Analyzer, ...] = (),
        regions: int = 0,
        best: int | None = None,
    ) -> Generator[Batch, None, None]:
        """Decode and score photos. Closing the generator stops the workers.

        Each batch gains the column ``scores``, float32 [n, V], and a float16 ``embedding`` if the model has one.

        Args:
            inputs: The photos. If they come as batches, their columns are passed on.
            reading: The data loader's options.
            refine: Overrides the model's refinement.
            analyzers: Their columns are added, along with the files' hashes.
            regions: If above 0, a model that ``has_patches`` adds a patch ``code`` with this many regions.
            best: If given, the columns of a ``Ranked`` replace ``scores``. They hold this many of each photo's best
                concepts, and its confident ones.
        """
        self._check_takes_photos()
        options = ScoringOptions(self._refinement(refine), regions, best, analyzers)
        if self.layer:
            if not regions and self.layer.needs_codes:
                regions = REGIONS
            options = options._replace(regions=regions, best=None)
        batches = self.pipeline.run(inputs, options, reading, read_metadata=bool(analyzers or self.layer))
        total = None
        if reading.progress and isinstance(inputs, Finder | list):
            total = inputs.count() if isinstance(inputs, Finder) else len(inputs)
        with closing(batches), progress_bar("tagging", total, reading.progress) as bar:
            for batch in batches:
                bar.update(batch.input_count)
                if self.layer:
                    batch = batch.without("scores").with_columns(self._with_taught_scores(batch.columns, best))
                yield batch
        for warning in inputs.warnings() if isinstance(inputs, Finder) else ():
            logging.getLogger("gpu_hcp").warning("gpu-hcp: %s", warning)

    def score_embeddings(
        self,
        embeddings: np.ndarray,
        refine: str | None = None,
        codes: np.ndarray | None = None,
        best: int | None = None,
    ) -> Columns:
        """Score embeddings [n, d] of this model's ``embedding_space``, or ready-made blobs, without the backbone.

        A model that ``has_patches`` needs the patch ``codes`` too. The columns are those of ``score_batches``.
        """
        options = ScoringOptions(self._refinement(refine), best=None if self.layer else best)
        scored = self.pipeline.score_whole(embeddings, options, codes)
        if self.layer:
            return self._with_taught_scores(scored | {"embedding": embeddings, "code": codes}, best)
        return scored

    def _with_taught_scores(self, untaught: Columns, best: int | None) -> Columns:
        assert self.layer is not None
        return score_columns(self.layer.all_scores(untaught, self.untaught.device != "cpu"), best, self.thresholds)

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> list[Box]:
        """Return a box for each of ``concepts``, from the patch ``code`` of a photo of ``size`` (width, height)."""
        by_concept = self.layer.boxes(code, concepts, size) if self.layer else {}
        others = [concept for concept in concepts if concept not in by_concept]
        by_concept.update(zip(others, self.pipeline.boxes(code, others, size), strict=True))
        return [by_concept[concept] for concept in concepts]

    def name_embedding(self, concept: str) -> np.ndarray:
        """Return a name's mean embedding [d] over the prompts. It is kept, as a concept is taught many times."""
        if concept not in self._name_embeddings:
            self._name_embeddings[concept] = unit(self.embed_text([text.format(concept) for text in PROMPTS]).sum(0))
        return self._name_embeddings[concept]

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        """Encode texts with the backbone's text encoder.

        Args:
            texts: The n texts. They are normalised as in a search, and a long one gets the mean of its parts.

        Returns:
            Unit vectors, float32 [n, d], that can be compared with the photos' embeddings.

        Raises:
            UsageError: If the model has no text encoder.

        Example:
            >>> vectors = gpu_hcp.Model.load("scenes.h5").embed_text(["a boat", "a red car"])
            >>> np.allclose(np.linalg.norm(vectors, axis=1), [1, 1], atol=1e-3)
            True
        """
        if self.spec is None:
            raise UsageError(
                f"a {self.record.method} model on {self.record.features} features cannot read text. "
                "Use a linear or zero-shot model on siglip2"
            )
        return self.untaught.text_encoder.embed_text(list(map(clean_text, texts)))

    @cached_property
    def text_encoder(self) -> Backbone:
        """The backbone that encodes text. No pipeline is built just for this, because a scorer may import torch."""
        if "pipeline" in vars(self) and isinstance(self.pipeline.extractor, Backbone):
            return self.pipeline.extractor
        assert self.spec is not None
        return Backbone(
            self.spec, checked_device(device_for_short_job(self.device_name), [Stage.COPYING, Stage.BACKBONES])
        )

    def _check_takes_photos(self) -> None:
        if self.record.features == READY_MADE:
            raise InputError(
                "this model was trained on ready-made blobs, so it cannot look at photos. "
                "Evaluate it on an ARFF file, or train on photos with --features blobs"
            )

    def _refinement(self, refine: str | None) -> str:
        return self.record.refine if refine is None else self.context.checked(refine)

    def _annotations(
        self, batches: Generator[Batch, None, None], choice: TagChoice, boxes: bool, reasons: bool
    ) -> Generator[Annotation, None, None]:
        """Turn scored batches into one annotation for each photo, in input order, including the failures."""
        names = np.array(self.concepts, object)
        with closing(batches):
            for batch in batches:
                ranking, ranked_scores, _ = Ranked.of(batch.columns).narrowed(choice.width)
                kept, problems = choice.kept(ranking, ranked_scores), batch.problems
                tags = map(Tag, names[ranking[kept]], ranked_scores[kept].tolist())
                scored = enumerate(zip(batch.sources.names(), kept.sum(1).tolist(), strict=True))
                failures, spans = iter(batch.failures()), batch.sources.spans()
                for position in range(batch.input_count):
                    if position in problems:
                        image, reason = next(failures)
                        yield Annotation(image, [], reason)
                        continue
                    row, (image, count) = next(scored)
                    annotation = Annotation(image, list(islice(tags, count)))
                    if spans is not None and not np.isnan(spans[row, 0]):
                        annotation = replace(annotation, start=spans[row, 0].item(), end=spans[row, 1].item())
                    if boxes or reasons:
                        size = tuple(batch.dimensions[row].tolist())
                        code, concepts = batch.code[row], ranking[row, kept[row]].tolist()
                        why = self.pipeline.reasons(batch.embedding[row], code, concepts, size) if reasons else None
                        where = self.boxes(code, concepts, size) if boxes else None
                        annotation = replace(annotation, boxes=where, size=size, reasons=why)
                    yield annotation


def check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"unknown {what} {value!r}: use {', '.join(choices)}")


def check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise UsageError(f"top must be a whole number of 1 or more, not {top!r}")
