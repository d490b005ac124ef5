"""Runs a model's stages on its device: pixels go in once, and only scores and what an index keeps come back.

A zero-shot model on a CPU runs on NumPy arrays, and never imports torch.
"""

import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_hcp.core.arrays import Array, cast, library, on_host, one_blas_thread, ranking
from gpu_hcp.core.errors import DeviceError
from gpu_hcp.io.images import Batch, Reading, Source, read_batches
from gpu_hcp.io.images.pixels import BILINEAR
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.boxes import Box, boxes_of
from gpu_hcp.methods.embedding.zero_shot import ZeroShot
from gpu_hcp.methods.extractor import Extractor, Features
from gpu_hcp.methods.method_names import scorer_class
from gpu_hcp.model.annotation import ScoredBatch
from gpu_hcp.model.extractors import stored_extractor
from gpu_hcp.model.record import ModelRecord
from gpu_hcp_kernels.threads import thread_count

if TYPE_CHECKING:
    from gpu_hcp.methods.feng_bhanu.context import Context

CPU_BATCH = 32
CPU_PHOTOS_A_THREAD = 4
WHOLE_AT_ONCE = 1024
GPU_BATCHES = (16, 512)
GPU_BYTES_PER_PHOTO = 64 << 20
"""A generous guess at a photo's working memory. If it is too low, the batch is halved."""


def photo_batches(
    sources: Iterable[Source], side: int, device: str, reading: Reading, described: bool, resample: int = BILINEAR
) -> Generator[Batch, None, None]:
    """``read_batches`` with the batch size and the workers defaulting to what suits ``device``."""
    size, workers = reading.batch_size, reading.workers
    if size is None and device != "cpu":
        import torch

        fitting = torch.cuda.mem_get_info(device)[0] // GPU_BYTES_PER_PHOTO
        size = int(np.clip(fitting // 16 * 16, *GPU_BATCHES))
    size = max(CPU_BATCH, CPU_PHOTOS_A_THREAD * thread_count()) if size is None else size
    workers = thread_count() if workers is None else workers
    return read_batches(sources, side, size, workers, described, None if device == "cpu" else device, resample)


def filter_of(extractor: Extractor) -> int:
    return extractor.spec.resample if isinstance(extractor, Backbone) else BILINEAR


class Pipeline:
    """``stage_seconds``, if set to a dict, collects each stage's time; on a GPU that stops their overlap."""

    def __init__(
        self, record: ModelRecord, context: "Context | None", device: str, extractor: Extractor | None = None
    ) -> None:
        self.device = device
        self._given = extractor  # Training's, whose backbone may be loaded already.
        self.stage_seconds: dict[str, float] | None = None
        self._record, self._context = record, context
        self._scorer: Any = scorer_class(record.method).from_state(record.scorer, device)
        self._general: Any = ZeroShot.from_state(record.general, device) if record.general else None
        self._most: int | None = None  # The photos that fit in memory at once, when that is known.

    @cached_property
    def extractor(self) -> Extractor:
        extractor = self._given or stored_extractor(self._record.features, self._record.extractor, self.device)
        if isinstance(extractor, Backbone) and extractor.spec.grid:
            extractor.aim_codes(self._names.lexicon.texts[: self._names.lexicon.background])
        return extractor

    @property
    def _names(self) -> Any:
        """The ``ZeroShot`` of a model that has cells."""
        return getattr(self._scorer, "names", self._scorer)

    def run(
        self, sources: Iterable[Source], refine: str, reading: Reading, described: bool, regions: int = 0
    ) -> Generator[ScoredBatch, None, None]:
        """A GPU gets the next batch before the host waits for the last one's results."""
        side, resample = self.extractor.side, filter_of(self.extractor)
        batches = photo_batches(sources, side, self.device, reading, described, resample)
        waiting: list[Callable[[], ScoredBatch]] = []
        with closing(batches):
            while True:
                with self._stage("decode"):
                    batch = next(batches, None)
                if batch is None:
                    break
                waiting.append(self._start(batch, refine, regions))
                if self.device == "cpu" or len(waiting) > 1:
                    yield waiting.pop(0)()
        yield from (finish() for finish in waiting)

    def score_whole(self, values: np.ndarray, refine: str, codes: np.ndarray | None = None) -> ScoredBatch:
        """Scores features [n, d] that were made earlier: stored embeddings with their codes, or ready-made blobs."""
        parts = []
        for start in range(0, len(values), WHOLE_AT_ONCE):
            rows = slice(start, start + WHOLE_AT_ONCE)
            whole, coded = (
                self._sent(values[rows].astype(np.float32)),
                None if codes is None else self._sent(codes[rows].copy()),
            )
            parts.append(list(map(on_host, self._judge(Features.of_whole(whole, coded), refine))))
        scores, order = map(np.concatenate, zip(*parts, strict=True))
        return ScoredBatch([], scores, order)

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> list[Box]:
        """Where each of ``concepts`` shows most in a photo of ``size``, from its code."""
        if not concepts:
            return []
        trained = len(self._context.concepts) if self._general and self._context else sys.maxsize
        cells = self._names.coding.decode(code[None])
        heat = np.empty((len(concepts), cells.shares.shape[1]))
        with one_blas_thread():
            for scorer, own in (
                (self._scorer, np.less(concepts, trained)),
                (self._general, np.greater_equal(concepts, trained)),
            ):
                if own.any():
                    heat[own] = scorer.heat(cells, np.compress(own, concepts).tolist())
        return boxes_of(heat, size)

    def _sent(self, values: np.ndarray) -> Array:
        if self.device == "cpu" and self._embeds:
            return values
        import torch

        return torch.tensor(values, device=self.device)

    def _start(self, batch: Batch, refine: str, regions: int) -> Callable[[], ScoredBatch]:
        if not len(batch.pixels):
            scores = np.empty((0, len(self._record.concepts)), np.float32)
            return lambda: ScoredBatch(batch.photos, scores, scores.astype(np.int32))
        results, copied = self._within_memory(batch.pixels, refine, regions), None
        if self.device != "cpu":
            results = [part.to("cpu", non_blocking=True) for part in results]
            copied = library(results[0]).cuda.current_stream(self.device).record_event()

        def finish() -> ScoredBatch:
            if copied is not None:
                copied.synchronize()
            return ScoredBatch(batch.photos, *map(on_host, results))

        return finish

    def _within_memory(self, pixels: Array, refine: str, regions: int) -> list[Array]:
        while True:
            step = min(self._most or len(pixels), len(pixels))
            try:
                parts = [self._compute(pixels[at : at + step], refine, regions) for at in range(0, len(pixels), step)]
                columns = zip(*parts, strict=True)
                return parts[0] if len(parts) == 1 else [library(column[0]).concatenate(column) for column in columns]
            # CuPy's is a MemoryError, and torch's exists only once torch is imported.
            except (MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)) as error:
                if step == 1:
                    raise DeviceError(
                        f"{self.device} has too little free memory for one photo. "
                        "Stop other jobs on it, or choose another --device"
                    ) from error
                self._most = step // 2
            if self.device != "cpu":
                library(pixels).cuda.empty_cache()

    def _compute(self, pixels: Array, refine: str, regions: int = 0) -> list[Array]:
        if not isinstance(backbone := self.extractor, Backbone):
            from gpu_hcp.methods.regions.pictures import Pictures

            pictures = Pictures.on(self.device, pixels)
            with library(pictures.pixels).inference_mode():
                with self._stage("features"):
                    features, _ = self.extractor.extract(pictures)
                return self._judge(features, refine)
        with self._stage("features"):
            whole, cells = backbone.runtime.see(pixels)
            scored = self._names.coding.regions if cells is not None and self._record.method == "linear" else 0
            codes = {count: backbone.encode(cells, count) for count in {scored, regions} if count and cells is not None}
        # Scoring the rounded embedding makes a later rescore agree with indexing afresh.
        embeddings = cast(whole, "float16")
        features = Features.of_whole(cast(embeddings, "float32"), codes.get(scored), cells)
        return [*self._judge(features, refine), embeddings, *([codes[regions]] if regions in codes else [])]

    def _judge(self, features: Features, refine: str) -> list[Array]:
        with self._stage("scorer"):
            scores = self._scorer.score(features)
            general = self._general and self._general.score(features)[:, scores.shape[1] :]
        with self._stage("context"), one_blas_thread():
            if self._context is not None:
                scores = self._context.refine(scores, refine)
            if general is not None:
                scores = library(general).concatenate([on_host(scores) if self.device == "cpu" else scores, general], 1)
            return [scores, ranking(scores)]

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
