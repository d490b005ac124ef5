"""Runs a model's stages on its device. Pixels are sent there once, and only the columns that are kept come back.

It also chooses the data loader's settings for the device: the batch size, the workers, and whether a GPU decodes JPEGs.
A zero-shot model on a CPU runs on NumPy arrays, and never imports torch.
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
from gpu_hcp.core.kernels import device_for_stage, has_cupy, has_gpu_toolkit
from gpu_hcp.core.memory import AdaptiveBatchSize
from gpu_hcp.core.stages import FUSED_KERNELS, GPU_DECODING, Stage, may_gpu_decode
from gpu_hcp.decode.pixels import BILINEAR
from gpu_hcp.features.extractor import Extractor, Features, PatchScorer, Scoring
from gpu_hcp.model.factories import scorer_class_for, stored_extractor
from gpu_hcp.model.long_pictures import LongPicture, long_pictures, mean_embedding, pooled_patches
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.model.tags import RANKED_COLUMNS, Ranked, score_columns
from gpu_hcp.readers import Batch, Columns, DecodeOptions, GpuDecoding, LoaderOptions, Run, read_batches
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.boxes import Box, boxes_of
from gpu_hcp.tagging.patch_codes import PatchCodec
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp_kernels.resize import FILTERS
from gpu_hcp_kernels.threads import thread_count

if TYPE_CHECKING:
    from gpu_hcp.model.gpu_runner import GpuRunner
    from gpu_hcp.papers.feng_bhanu.context import Context
    from gpu_hcp.tagging.regional import BlobNames, Reason, RegionScorer

CPU_BATCH = 32
CPU_PHOTOS_PER_THREAD = 4
GPU_BATCHES = (16, 512)
GPU_BYTES_PER_PHOTO = 64 << 20
"""A generous estimate of a photo's working memory. If the GPU still runs out, the batch is halved."""
GPU_LONG_PICTURES = 32
"""How many long pictures a GPU scores at once. They run without a CUDA graph, so each launch takes about 10 ms."""
EMBEDDING_BATCH = 1024
"""The largest number of stored embeddings that are scored at once."""


def batch_size_on(device: str) -> int:
    """Return the default batch size, from the number of CPU threads or from the GPU's free memory."""
    if device == "cpu":
        return max(CPU_BATCH, CPU_PHOTOS_PER_THREAD * thread_count())
    import torch

    fitting = torch.cuda.mem_get_info(device)[0] // GPU_BYTES_PER_PHOTO
    return int(np.clip(fitting // 16 * 16, *GPU_BATCHES))


def photo_batches(
    inputs: Iterable[Run | Batch], options: DecodeOptions, device: str, reading: LoaderOptions
) -> Generator[Batch, None, None]:
    """Call ``read_batches``, with defaults that suit ``device`` for the options that ``reading`` leaves unset."""
    size = batch_size_on(device) if reading.batch_size is None else reading.batch_size
    workers = thread_count() if reading.workers is None else reading.workers
    gpu = None
    if device != "cpu":
        is_wanted = may_gpu_decode() and options.resample in FILTERS
        decodes = is_wanted and all(device_for_stage(stage, device) != "cpu" for stage in GPU_DECODING)
        gpu = GpuDecoding(device, decodes, reading.cpu_only_count)
    return read_batches(inputs, options, size, workers, gpu, reading.seconds)


def filter_of(extractor: Extractor) -> int:
    """Return the resampling filter that photos are resized with for an extractor."""
    return extractor.spec.resample if isinstance(extractor, Backbone) else BILINEAR


class ScoringOptions(NamedTuple):
    """Which columns are computed for each photo, besides the ``embedding`` of a model that has one."""

    refine: str
    regions: int = 0
    """The number of regions in the patch ``code``. With 0 there is no such column."""
    best: int | None = None
    """If given, ``scores`` is replaced by a ranking of this many best concepts, and of those that are confident."""
    analyzers: tuple[Analyzer, ...] = ()


class Pipeline:
    """Runs a model's extractor, scorer and context on one device.

    Set ``stage_seconds`` to a dict to collect each stage's time. On a GPU, that stops the stages from overlapping.
    """

    def __init__(
        self, record: ModelRecord, context: "Context | None", device: str, extractor: Extractor | None = None
    ) -> None:
        self.device = device
        self._given_extractor = extractor  # From training, which may have loaded its backbone already.
        self.stage_seconds: dict[str, float] | None = None
        self._record, self._context, self._thresholds = record, context, DeviceCopies(record.thresholds)
        self._scorer: Scoring = scorer_class_for(record.method, "on_regions" in record.scorer).from_state(
            record.scorer, device
        )
        self._general = cast_type(ZeroShot, ZeroShot.from_state(record.general, device)) if record.general else None
        self._photo_batch_size = AdaptiveBatchSize(device)
        self._long_batch_size = AdaptiveBatchSize(device, 1 if device == "cpu" else GPU_LONG_PICTURES)
        self._embedding_batch_size = AdaptiveBatchSize(device, EMBEDDING_BATCH)

    @cached_property
    def extractor(self) -> Extractor:
        extractor = self._given_extractor or stored_extractor(
            self._record.features, self._record.extractor, self.device
        )
        if isinstance(extractor, Backbone) and extractor.spec.grid:
            extractor.fit_code_basis(self._zero_shot.lexicon.texts[: self._zero_shot.lexicon.background])
        return extractor

    @property
    def _zero_shot(self) -> ZeroShot:
        """The zero-shot scorer of a model with patches: the scorer itself, or the one that it builds on."""
        return cast_type(ZeroShot, getattr(self._scorer, "names", self._scorer))

    @property
    def _codec(self) -> PatchCodec:
        assert self._zero_shot.coding is not None
        return self._zero_shot.coding

    def run(
        self, inputs: Iterable[Run | Batch], options: ScoringOptions, reading: LoaderOptions, read_metadata: bool
    ) -> Generator[Batch, None, None]:
        """Decode and score photos. A GPU gets the next batch before the host waits for the last one's results."""
        size = self._default_batch_size if reading.batch_size is None else reading.batch_size
        decoding = self._record.decode_options._replace(read_metadata=read_metadata)
        batches = photo_batches(inputs, decoding, self.device, reading._replace(batch_size=size))
        waiting: deque[Callable[[], Batch]] = deque()
        with closing(batches):
            while True:
                with self._timed("decode"):
                    batch = next(batches, None)
                if batch is None:
                    break
                if reading.find_copies:
                    batch = batch.with_copies(reading.find_copies(batch.content_hash))
                waiting.append(self._start(batch, options, size))
                if self.device == "cpu" or len(waiting) > 1:
                    yield waiting.popleft()()
        yield from (finish() for finish in waiting)

    def score_whole(self, values: np.ndarray, options: ScoringOptions, codes: np.ndarray | None = None) -> Columns:
        """Score existing whole-image features [n, d]: stored embeddings with their codes, or ready-made blobs."""

        def start(rows: slice) -> Callable[[], Columns]:
            coded = None if codes is None else self._to_device(codes[rows].copy())
            whole = self._to_device(values[rows].astype(np.float32))
            return self._launch(lambda whole: self._score(Features.of_whole(whole, coded), options), whole)

        return _joined([finish() for finish in self._embedding_batch_size(start, len(values))])

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> list[Box]:
        """Return a box for each of ``concepts``, from the patch ``code`` of a photo of ``size`` (width, height)."""
        if not concepts:
            return []
        trained = len(self._context.concepts) if self._general and self._context else sys.maxsize
        patches = self._codec.decode(code[None])
        heat = np.empty((len(concepts), patches.shares.shape[1]))
        with one_blas_thread():
            for scorer, selected in (
                (self._scorer, np.less(concepts, trained)),
                (self._general, np.greater_equal(concepts, trained)),
            ):
                if selected.any():
                    heat[selected] = cast_type(PatchScorer, scorer).heat(
                        patches, np.compress(selected, concepts).tolist()
                    )
        return boxes_of(heat, size)

    def reasons(
        self, embedding: np.ndarray, code: np.ndarray, concepts: list[int], size: tuple[int, int]
    ) -> "list[Reason]":
        """Return the blobsets behind each of ``concepts``. Only a blobset scorer on patches has them."""
        return cast_type("RegionScorer", self._scorer).reasons(embedding, code, concepts, size, self._blob_names)

    @cached_property
    def _blob_names(self) -> "BlobNames":
        from gpu_hcp.tagging.regional import BlobNames

        return BlobNames(cast_type("RegionScorer", self._scorer).projection, cast_type(Backbone, self.extractor))

    @cached_property
    def _default_batch_size(self) -> int:
        """The batch size, computed once, because GPU memory that a run leaves cached would shrink the next run's."""
        return batch_size_on(self.device)

    @cached_property
    def _gpu_runner(self) -> "GpuRunner":
        from gpu_hcp.model.gpu_runner import GpuRunner

        return GpuRunner(self.device)

    @cached_property
    def _can_capture_graph(self) -> bool:
        """Whether the model can run as a CUDA graph.

        It cannot if a stage runs on the CPU, or if the image kernels use their torch implementations, whose loops
        depend on the data.
        """
        unrelated = *GPU_DECODING, *FUSED_KERNELS
        stages = (stage for stage in self._record.stages if stage not in unrelated and has_gpu_toolkit(stage))
        all_on_gpu = all(device_for_stage(stage, self.device) != "cpu" for stage in stages)
        return all_on_gpu and (has_cupy() or Stage.MEAN_SHIFT not in self._record.stages)

    def _to_device(self, values: Array) -> Array:
        if self.device == "cpu" and self._has_embeddings:
            return values
        import torch

        from gpu_hcp.core.cuda_streams import sent

        if self.device != "cpu" and isinstance(values, np.ndarray):
            return sent(values, self.device)
        return torch.as_tensor(values, device=self.device)

    def _start(self, batch: Batch, options: ScoringOptions, size: int) -> Callable[[], Batch]:
        """Start scoring a batch, in parts if memory is short, and return a function that waits for the result."""

        def start(rows: slice) -> Callable[[], Columns]:
            graph_key = options if self.stage_seconds is None and self._can_capture_graph else None
            full = min(size, self._photo_batch_size.most or size)
            return self._launch(
                partial(self.compute, options=options), self._to_device(batch.pixels[rows]), graph_key, full
            )

        parts = self._photo_batch_size(start, len(batch.pixels))
        long_rows, long_parts = self._start_long(batch, options)
        batch = batch.without("windows")

        def finish() -> Batch:
            if not parts:
                nothing = np.empty((0, len(self._record.concepts)), np.float32)
                return batch.without("pixels").with_columns(score_columns(nothing, options.best, np.empty(0)))
            columns = _joined([wait() for wait in parts])
            if long_rows:
                columns = _with_rows(columns, long_rows, _joined([wait() for wait in long_parts]))
            scored = batch.with_columns(columns)
            results = analyzed(scored.columns, options.analyzers, self._record.embedding_space)
            return scored.with_columns(results).without("pixels")

        return finish

    def _start_long(self, batch: Batch, options: ScoringOptions) -> tuple[list[int], list[Callable[[], Columns]]]:
        """Start scoring the windows of a batch's long pictures. Return their rows, and what waits for the results."""
        rows = [row for row, windows in enumerate(batch.columns.get("windows", ())) if windows is not None]

        def start(part: slice) -> Callable[[], Columns]:
            windows, (widths, heights) = batch.columns["windows"][rows[part]], batch.dimensions[rows[part]].T
            pictures = long_pictures(list(map(len, windows)), heights > widths)
            compute = partial(self._compute_long, pictures=pictures, options=options)
            return self._launch(compute, self._to_device(np.concatenate(windows)))

        return rows, self._long_batch_size(start, len(rows))

    def _launch(
        self, compute: Callable[[Array], Columns], values: Array, graph_key: ScoringOptions | None = None, size: int = 0
    ) -> Callable[[], Columns]:
        """Queue ``compute`` on the GPU, or run it now on the CPU. Return a function that gives its results."""
        if self.device != "cpu":
            return self._gpu_runner.start(compute, values, graph_key, size)
        computed = {name: on_host(column) for name, column in compute(values).items()}
        return lambda: computed

    def compute(self, pixels: Array, options: ScoringOptions) -> Columns:
        """Compute the columns for ``pixels``, uint8 [n, side, side, 3], on the device and without synchronising."""
        computed = self._extract_and_score(pixels, options)
        with one_blas_thread():
            for analyzer in options.analyzers:
                if analyzer.on_device:
                    computed |= analyzer.compute(pixels)
        return computed

    def _extract_and_score(self, pixels: Array, options: ScoringOptions) -> Columns:
        if not isinstance(backbone := self.extractor, Backbone):
            from gpu_hcp.features.regions.pictures import Pictures

            pictures = Pictures.on(self.device, pixels)
            with library(pictures.pixels).inference_mode():
                with self._timed("features"):
                    features, _ = self.extractor.extract(pictures)
                return self._score(features, options)
        with self._timed("features"):
            whole, patches = backbone.runtime.encode_image(pixels)
            scorer_regions = self._codec.regions if patches is not None and self._record.method != "zero-shot" else 0
            counts = {scorer_regions, options.regions} - {0} if patches is not None else set()
            codes = {count: backbone.encode(patches, count) for count in counts}
        # Scoring the rounded embedding makes a later rescore agree with indexing afresh.
        embeddings = cast(whole, "float16")
        features = Features.of_whole(cast(embeddings, "float32"), codes.get(scorer_regions), patches)
        computed = self._score(features, options) | {"embedding": embeddings}
        if options.regions in codes:
            computed["code"] = codes[options.regions]
        return computed

    def _compute_long(self, windows: Array, pictures: list[LongPicture], options: ScoringOptions) -> Columns:
        """Compute a row for each long picture from its ``windows``. A concept gets its best score in any of them."""
        backbone = cast_type(Backbone, self.extractor)
        with self._timed("features"):
            whole, patches = backbone.runtime.encode_image(windows)
        features = Features.of_whole(cast(whole, "float32"), None, patches)
        scores = self._score(features, options._replace(best=None))["scores"]
        xp = library(scores)
        highest = xp.stack([xp.amax(scores[each.windows], 0) for each in pictures])
        computed = score_columns(highest, options.best, *self._thresholds.beside(highest))
        computed["embedding"] = xp.concatenate([mean_embedding(whole[each.windows]) for each in pictures])
        if patches is not None and options.regions:
            pooled = xp.concatenate([pooled_patches(patches[each.windows], each.is_tall) for each in pictures])
            computed["code"] = backbone.encode(pooled, options.regions)
        return computed

    def _score(self, features: Features, options: ScoringOptions) -> Columns:
        with self._timed("scorer"):
            scores = self._scorer.score(features)
            general = self._general.score(features)[:, scores.shape[1] :] if self._general else None
        with self._timed("context"), one_blas_thread():
            if self._context is not None:
                scores = self._context.refine(scores, options.refine)
            scores = on_host(scores) if self.device == "cpu" else scores
            if general is not None:
                scores = library(general).concatenate([scores, general], 1)
            return score_columns(scores, options.best, *self._thresholds.beside(scores))

    @property
    def _has_embeddings(self) -> bool:
        return self._record.embedding_space is not None

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        """Add the time that the block takes to ``stage_seconds``, if that is set."""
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


def _with_rows(columns: Columns, rows: list[int], new: Columns) -> Columns:
    """Replace these ``rows`` with the ``new`` ones, in the columns that those have."""
    old = {name: columns[name] for name in new}
    order = np.arange(len(next(iter(old.values()))))
    order[rows] = len(order) + np.arange(len(rows))
    return columns | {name: column[order] for name, column in _joined([old, new]).items()}
