"""Runs a model's stages on its device: pixels go in once, and only what the caller keeps comes back.

A zero-shot model on a CPU runs on NumPy arrays, and never imports torch.

Sets the feed up for a device: the batch size, the workers, and what the card decodes itself.
"""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple
from typing import cast as cast_type

import numpy as np

from gpu_hcp.analyzers import analyzed
from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.core.arrays import Array, DeviceCopies, cast, library, on_host, one_blas_thread
from gpu_hcp.core.kernels import has_cupy, is_possible, place_of
from gpu_hcp.core.memory import AdaptiveBatchSize
from gpu_hcp.core.stages import GPU_DECODING, Stage
from gpu_hcp.decode.pixels import BILINEAR
from gpu_hcp.features.extractor import Extractor, Features, PatchScorer, Scoring
from gpu_hcp.model.factories import scorer_kind, stored_extractor
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.model.tags import RANKED_COLUMNS, Ranked, score_columns
from gpu_hcp.readers import Batch, Columns, DecodeOptions, GpuDecoding, LoaderOptions, Run, read_batches
from gpu_hcp.readers.loader import fixed_share
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.boxes import Box, boxes_of
from gpu_hcp.tagging.patch_codes import PatchCodec
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp_kernels.resize import FILTERS
from gpu_hcp_kernels.threads import thread_count

if TYPE_CHECKING:
    from gpu_hcp.model.gpu_runner import GpuRunner
    from gpu_hcp.papers.feng_bhanu.context import Context
    from gpu_hcp.tagging.regional import Reason, RegionScorer

CPU_BATCH = 32
CPU_PHOTOS_A_THREAD = 4
GPU_BATCHES = (16, 512)
GPU_BYTES_PER_PHOTO = 64 << 20
"""A generous guess at a photo's working memory. If it is too low, the batch is halved."""


def batch_size_on(device: str) -> int:
    if device == "cpu":
        return max(CPU_BATCH, CPU_PHOTOS_A_THREAD * thread_count())
    import torch

    fitting = torch.cuda.mem_get_info(device)[0] // GPU_BYTES_PER_PHOTO
    return int(np.clip(fitting // 16 * 16, *GPU_BATCHES))


def photo_batches(
    inputs: Iterable[Run | Batch], options: DecodeOptions, device: str, reading: LoaderOptions
) -> Generator[Batch, None, None]:
    """``read_batches``, with what ``reading`` leaves open chosen to suit ``device``."""
    size = batch_size_on(device) if reading.batch_size is None else reading.batch_size
    workers, card = thread_count() if reading.workers is None else reading.workers, None
    if device != "cpu":
        decodes = options.resample in FILTERS and all(place_of(stage, device) != "cpu" for stage in GPU_DECODING)
        card = GpuDecoding(device, fixed_share() if decodes else 0.0, reading.wary)
    return read_batches(inputs, options, size, workers, card)


def filter_of(extractor: Extractor) -> int:
    return extractor.spec.resample if isinstance(extractor, Backbone) else BILINEAR


WHOLE_AT_ONCE = 1024


class ScoringOptions(NamedTuple):
    """Which columns are computed for each photo, besides the ``embedding`` of a model that has one."""

    refine: str
    regions: int = 0
    """In the patch ``code``. With 0 there is no such column."""
    best: int | None = None
    """If given, the ``scores`` give way to this many best concepts, and those that reach their thresholds."""
    analyzers: tuple[Analyzer, ...] = ()


class Pipeline:
    """``stage_seconds``, if set to a dict, collects each stage's time; on a GPU that stops their overlap."""

    def __init__(
        self, record: ModelRecord, context: "Context | None", device: str, extractor: Extractor | None = None
    ) -> None:
        self.device = device
        self._given = extractor  # Training's, whose backbone may be loaded already.
        self.stage_seconds: dict[str, float] | None = None
        self._record, self._context, self._thresholds = record, context, DeviceCopies(record.thresholds)
        self._scorer: Scoring = scorer_kind(record.method, "on_regions" in record.scorer).from_state(
            record.scorer, device
        )
        self._general = cast_type(ZeroShot, ZeroShot.from_state(record.general, device)) if record.general else None
        self._photos_fitting, self._rows_fitting = AdaptiveBatchSize(device), AdaptiveBatchSize(device, WHOLE_AT_ONCE)

    @cached_property
    def extractor(self) -> Extractor:
        extractor = self._given or stored_extractor(self._record.features, self._record.extractor, self.device)
        if isinstance(extractor, Backbone) and extractor.spec.grid:
            extractor.fit_code_basis(self._names.lexicon.texts[: self._names.lexicon.background])
        return extractor

    @property
    def _names(self) -> ZeroShot:
        """The zero-shot scorer of a model that has cells: its own, or the one that its trained scorer builds on."""
        return cast_type(ZeroShot, getattr(self._scorer, "names", self._scorer))

    @property
    def _coding(self) -> PatchCodec:
        assert self._names.coding is not None
        return self._names.coding

    def run(
        self, inputs: Iterable[Run | Batch], options: ScoringOptions, reading: LoaderOptions, read_metadata: bool
    ) -> Generator[Batch, None, None]:
        """Decode and score photos. A GPU gets the next batch before the host waits for the last one's results."""
        size = self._usual_size if reading.batch_size is None else reading.batch_size
        decoding = self._record.decode_options._replace(read_metadata=read_metadata)
        batches = photo_batches(inputs, decoding, self.device, reading._replace(batch_size=size))
        waiting: deque[Callable[[], Batch]] = deque()
        with closing(batches):
            while True:
                with self._stage("decode"):
                    batch = next(batches, None)
                if batch is None:
                    break
                waiting.append(self._start(batch, options, size))
                if self.device == "cpu" or len(waiting) > 1:
                    yield waiting.popleft()()
        yield from (finish() for finish in waiting)

    def score_whole(self, values: np.ndarray, options: ScoringOptions, codes: np.ndarray | None = None) -> Columns:
        """Scores features [n, d] that were made earlier: stored embeddings with their codes, or ready-made blobs."""

        def start(rows: slice) -> Callable[[], Columns]:
            coded = None if codes is None else self._sent(codes[rows].copy())
            whole = self._sent(values[rows].astype(np.float32))
            return self._queued(lambda whole: self._score(Features.of_whole(whole, coded), options), whole)

        return _joined([finish() for finish in self._rows_fitting(start, len(values))])

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> list[Box]:
        """Where each of ``concepts`` shows most in a photo of ``size``, from its code."""
        if not concepts:
            return []
        trained = len(self._context.concepts) if self._general and self._context else sys.maxsize
        patches = self._coding.decode(code[None])
        heat = np.empty((len(concepts), patches.shares.shape[1]))
        with one_blas_thread():
            for scorer, own in (
                (self._scorer, np.less(concepts, trained)),
                (self._general, np.greater_equal(concepts, trained)),
            ):
                if own.any():
                    heat[own] = cast_type(PatchScorer, scorer).heat(patches, np.compress(own, concepts).tolist())
        return boxes_of(heat, size)

    def reasons(
        self, embedding: np.ndarray, code: np.ndarray, concepts: list[int], size: tuple[int, int]
    ) -> "list[Reason]":
        """Of a scorer of blobsets on cells."""
        return cast_type("RegionScorer", self._scorer).reasons(embedding, code, concepts, size)

    @cached_property
    def _usual_size(self) -> int:
        """Kept, as the memory that a run leaves cached would make the next one's batches smaller."""
        return batch_size_on(self.device)

    @cached_property
    def _card(self) -> "GpuRunner":
        from gpu_hcp.model.gpu_runner import GpuRunner

        return GpuRunner(self.device)

    @cached_property
    def _fits_a_graph(self) -> bool:
        """Not with a stage on the CPU, nor with the image kernels' twins, which loop on values."""
        stages = (stage for stage in self._record.stages if stage not in GPU_DECODING and is_possible(stage))
        whole = all(place_of(stage, self.device) != "cpu" for stage in stages)
        return whole and (has_cupy() or Stage.MEAN_SHIFT not in self._record.stages)

    def _sent(self, values: Array) -> Array:
        if self.device == "cpu" and self._embeds:
            return values
        import torch

        return torch.as_tensor(values, device=self.device)

    def _start(self, batch: Batch, options: ScoringOptions, size: int) -> Callable[[], Batch]:
        def start(rows: slice) -> Callable[[], Columns]:
            kind = options if self.stage_seconds is None and self._fits_a_graph else None
            full = min(size, self._photos_fitting.most or size)
            return self._queued(partial(self.compute, options=options), self._sent(batch.pixels[rows]), kind, full)

        parts = self._photos_fitting(start, len(batch.pixels))

        def finish() -> Batch:
            if not parts:
                nothing = np.empty((0, len(self._record.concepts)), np.float32)
                return batch.without("pixels").with_columns(score_columns(nothing, options.best, np.empty(0)))
            scored = batch.with_columns(_joined([wait() for wait in parts]))
            return scored.with_columns(analyzed(scored.columns, options.analyzers)).without("pixels")

        return finish

    def _queued(
        self, compute: Callable[[Array], Columns], values: Array, kind: ScoringOptions | None = None, size: int = 0
    ) -> Callable[[], Columns]:
        if self.device != "cpu":
            return self._card.start(compute, values, kind, size)
        computed = {name: on_host(column) for name, column in compute(values).items()}
        return lambda: computed

    def compute(self, pixels: Array, options: ScoringOptions) -> Columns:
        """On the device, which it never waits for."""
        computed = self._tagged(pixels, options)
        with one_blas_thread():
            for analyzer in options.analyzers:
                if analyzer.on_device:
                    computed |= analyzer.compute(pixels)
        return computed

    def _tagged(self, pixels: Array, options: ScoringOptions) -> Columns:
        if not isinstance(backbone := self.extractor, Backbone):
            from gpu_hcp.features.regions.pictures import Pictures

            pictures = Pictures.on(self.device, pixels)
            with library(pictures.pixels).inference_mode():
                with self._stage("features"):
                    features, _ = self.extractor.extract(pictures)
                return self._score(features, options)
        with self._stage("features"):
            whole, patches = backbone.runtime.encode_image(pixels)
            scored = self._coding.regions if patches is not None and self._record.method != "zero-shot" else 0
            counts = {scored, options.regions} - {0} if patches is not None else set()
            codes = {count: backbone.encode(patches, count) for count in counts}
        # Scoring the rounded embedding makes a later rescore agree with indexing afresh.
        embeddings = cast(whole, "float16")
        features = Features.of_whole(cast(embeddings, "float32"), codes.get(scored), patches)
        computed = self._score(features, options) | {"embedding": embeddings}
        if options.regions in codes:
            computed["code"] = codes[options.regions]
        return computed

    def _score(self, features: Features, options: ScoringOptions) -> Columns:
        with self._stage("scorer"):
            scores = self._scorer.score(features)
            general = self._general.score(features)[:, scores.shape[1] :] if self._general else None
        with self._stage("context"), one_blas_thread():
            if self._context is not None:
                scores = self._context.refine(scores, options.refine)
            scores = on_host(scores) if self.device == "cpu" else scores
            if general is not None:
                scores = library(general).concatenate([scores, general], 1)
            return score_columns(scores, options.best, *self._thresholds.beside(scores))

    @property
    def _embeds(self) -> bool:
        return self._record.embedding_space is not None

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.stage_seconds is not None:
            if self.device != "cpu":
                sys.modules["torch"].cuda.synchronize(self.device)
            self.stage_seconds[name] = self.stage_seconds.get(name, 0.0) + time.perf_counter() - start


def _joined(parts: list[Columns]) -> Columns:
    """Concatenate the results of a batch that was computed in parts, whose rankings may differ in width."""
    if len(parts) == 1:
        return parts[0]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].keys() - RANKED_COLUMNS}
    if "scores" not in joined:
        joined |= Ranked.joined(list(map(Ranked.of, parts))).columns()
    return joined
