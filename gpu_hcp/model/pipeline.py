"""Runs a model's stages on its device: pixels go in once, and only what the caller keeps comes back.

A zero-shot model on a CPU runs on NumPy arrays, and never imports torch.
"""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_hcp.core.arrays import Array, Copies, cast, library, on_host, one_blas_thread
from gpu_hcp.core.kernels import has_cupy, is_possible, place_of
from gpu_hcp.core.memory import Halving
from gpu_hcp.core.stages import CARD_DECODING, Stage
from gpu_hcp.io.images import Batch, Reading, Run
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.boxes import Box, boxes_of
from gpu_hcp.methods.embedding.zero_shot import ZeroShot
from gpu_hcp.methods.extractor import Extractor, Features
from gpu_hcp.methods.sketches import sketches_of
from gpu_hcp.model.annotation import Computed, ScoredBatch, Wanted
from gpu_hcp.model.extractors import stored_extractor
from gpu_hcp.model.feeding import batch_size_on, filter_of, photo_batches
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.model.scorers import scorer_kind

if TYPE_CHECKING:
    from gpu_hcp.methods.feng_bhanu.context import Context
    from gpu_hcp.model.card import CardRunner

WHOLE_AT_ONCE = 1024


class Pipeline:
    """``stage_seconds``, if set to a dict, collects each stage's time; on a GPU that stops their overlap."""

    def __init__(
        self, record: ModelRecord, context: "Context | None", device: str, extractor: Extractor | None = None
    ) -> None:
        self.device = device
        self._given = extractor  # Training's, whose backbone may be loaded already.
        self.stage_seconds: dict[str, float] | None = None
        self._record, self._context, self._thresholds = record, context, Copies(record.thresholds)
        self._scorer: Any = scorer_kind(record.method, "on_regions" in record.scorer).from_state(record.scorer, device)
        self._general: Any = ZeroShot.from_state(record.general, device) if record.general else None
        self._photos_fitting, self._rows_fitting = Halving(device), Halving(device, WHOLE_AT_ONCE)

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
        self, sources: Iterable[Run], wanted: Wanted, reading: Reading, described: bool
    ) -> Generator[ScoredBatch, None, None]:
        """A GPU gets the next batch before the host waits for the last one's results."""
        size = self._usual_size if reading.batch_size is None else reading.batch_size
        side, resample = self.extractor.side, filter_of(self.extractor)
        reading, managed = reading._replace(batch_size=size), self._record.managed
        batches = photo_batches(sources, side, self.device, reading, described, resample, managed)
        waiting: deque[Callable[[], ScoredBatch]] = deque()
        with closing(batches):
            while True:
                with self._stage("decode"):
                    batch = next(batches, None)
                if batch is None:
                    break
                waiting.append(self._start(batch, wanted, size))
                if self.device == "cpu" or len(waiting) > 1:
                    yield waiting.popleft()()
        yield from (finish() for finish in waiting)

    def score_whole(self, values: np.ndarray, wanted: Wanted, codes: np.ndarray | None = None) -> ScoredBatch:
        """Scores features [n, d] that were made earlier: stored embeddings with their codes, or ready-made blobs."""

        def start(rows: slice) -> Callable[[], Computed]:
            coded = None if codes is None else self._sent(codes[rows].copy())
            whole = self._sent(values[rows].astype(np.float32))
            return self._queued(lambda whole: self._judge(Features.of_whole(whole, coded), wanted), whole)

        return ScoredBatch.joined([finish() for finish in self._rows_fitting(start, len(values))])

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

    def reasons(self, embedding: np.ndarray, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> list[Any]:
        """Of a scorer of blobsets on cells."""
        return self._scorer.reasons(embedding, code, concepts, size)

    @cached_property
    def _usual_size(self) -> int:
        """Kept, as the memory that a run leaves cached would make the next one's batches smaller."""
        return batch_size_on(self.device)

    @cached_property
    def _card(self) -> "CardRunner":
        from gpu_hcp.model.card import CardRunner

        return CardRunner(self.device)

    @cached_property
    def _fits_a_graph(self) -> bool:
        """Not with a stage on the CPU, nor with the image kernels' twins, which loop on values."""
        stages = (stage for stage in self._record.stages if stage not in CARD_DECODING and is_possible(stage))
        whole = all(place_of(stage, self.device) != "cpu" for stage in stages)
        return whole and (has_cupy() or Stage.MEAN_SHIFT not in self._record.stages)

    def _sent(self, values: Array) -> Array:
        if self.device == "cpu" and self._embeds:
            return values
        import torch

        return torch.as_tensor(values, device=self.device)

    def _start(self, batch: Batch, wanted: Wanted, size: int) -> Callable[[], ScoredBatch]:
        def start(rows: slice) -> Callable[[], Computed]:
            kind = wanted if self.stage_seconds is None and self._fits_a_graph else None
            full = min(size, self._photos_fitting.most or size)
            return self._queued(partial(self.compute, wanted=wanted), self._sent(batch.pixels[rows]), kind, full)

        parts = self._photos_fitting(start, len(batch.pixels))
        if not parts:
            nothing = Computed.of_scores(np.empty((0, len(self._record.concepts)), np.float32), wanted, np.empty(0))
            parts.append(lambda: nothing)
        return lambda: ScoredBatch.joined([finish() for finish in parts], batch.photos)

    def _queued(
        self, compute: Callable[[Array], Computed], values: Array, kind: Wanted | None = None, size: int = 0
    ) -> Callable[[], Computed]:
        if self.device != "cpu":
            return self._card.start(compute, values, kind, size)
        computed = compute(values).each(on_host)
        return lambda: computed

    def compute(self, pixels: Array, wanted: Wanted) -> Computed:
        """On the device, which it never waits for."""
        computed = self._tagged(pixels, wanted)
        with one_blas_thread():
            return computed._replace(sketches=sketches_of(pixels)) if wanted.sketch else computed

    def _tagged(self, pixels: Array, wanted: Wanted) -> Computed:
        if not isinstance(backbone := self.extractor, Backbone):
            from gpu_hcp.methods.regions.pictures import Pictures

            pictures = Pictures.on(self.device, pixels)
            with library(pictures.pixels).inference_mode():
                with self._stage("features"):
                    features, _ = self.extractor.extract(pictures)
                return self._judge(features, wanted)
        with self._stage("features"):
            whole, cells = backbone.runtime.see(pixels)
            scored = self._names.coding.regions if cells is not None and self._record.method != "zero-shot" else 0
            counts = {scored, wanted.regions} - {0} if cells is not None else set()
            codes = {count: backbone.encode(cells, count) for count in counts}
        # Scoring the rounded embedding makes a later rescore agree with indexing afresh.
        embeddings = cast(whole, "float16")
        features = Features.of_whole(cast(embeddings, "float32"), codes.get(scored), cells)
        return self._judge(features, wanted)._replace(embeddings=embeddings, codes=codes.get(wanted.regions))

    def _judge(self, features: Features, wanted: Wanted) -> Computed:
        with self._stage("scorer"):
            scores = self._scorer.score(features)
            general = self._general and self._general.score(features)[:, scores.shape[1] :]
        with self._stage("context"), one_blas_thread():
            if self._context is not None:
                scores = self._context.refine(scores, wanted.refine)
            scores = on_host(scores) if self.device == "cpu" else scores
            if general is not None:
                scores = library(general).concatenate([scores, general], 1)
            return Computed.of_scores(scores, wanted, *self._thresholds.beside(scores))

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
