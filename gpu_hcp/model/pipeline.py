"""Runs a model's stages on its device: pixels go in once, and only scores and embeddings come back."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core.errors import DeviceError
from gpu_hcp.io.images import Batch, Source, read_batches
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.extractor import Extractor, Features
from gpu_hcp.methods.feature_names import extractor_class
from gpu_hcp.methods.feng_bhanu.context import Context
from gpu_hcp.methods.method_names import scorer_class
from gpu_hcp.methods.regions.pictures import Pictures
from gpu_hcp.model.annotation import ScoredBatch
from gpu_hcp_kernels.threads import thread_count

CPU_BATCH = 32
WHOLE_AT_ONCE = 1024
GPU_BATCHES = (16, 512)
GPU_BYTES_PER_PHOTO = 64 << 20
"""A generous guess at a photo's working memory. If it is too low, the batch is halved."""


def photo_batches(
    sources: Iterable[Source], side: int, device: str, size: int | None, workers: int | None, hashes: bool
) -> Generator[Batch, None, None]:
    """``read_batches`` with the batch size and the workers defaulting to what suits ``device``."""
    if size is None and device != "cpu":
        fitting = torch.cuda.mem_get_info(device)[0] // GPU_BYTES_PER_PHOTO
        size = int(np.clip(fitting // 16 * 16, *GPU_BATCHES))
    size, workers = CPU_BATCH if size is None else size, thread_count() if workers is None else workers
    return read_batches(sources, side, size, workers, hashes, None if device == "cpu" else device)


class Pipeline:
    """``stage_seconds``, if set to a dict, collects each stage's time; on a GPU that stops their overlap."""

    def __init__(self, tree: Tree, context: Context, device: str, extractor: Extractor | None = None) -> None:
        self.device = device
        if extractor is not None:
            self.extractor = extractor  # Training's, whose backbone may be loaded already.
        self.stage_seconds: dict[str, float] | None = None
        self._tree, self._context = tree, context
        self._scorer = scorer_class(tree["method"]).from_state(tree["scorer"], device)
        self._most: int | None = None  # The photos that fit in memory at once, when that is known.

    @cached_property
    def extractor(self) -> Extractor:
        return extractor_class(self._tree["features"]).from_state(self._tree["extractor"], self.device)

    def run(
        self,
        sources: Iterable[Source],
        refine: str,
        batch_size: int | None,
        workers: int | None,
        hashes: bool,
    ) -> Generator[ScoredBatch, None, None]:
        """A GPU gets the next batch before the host waits for the last one's results."""
        batches = photo_batches(sources, self.extractor.side, self.device, batch_size, workers, hashes)
        waiting: list[Callable[[], ScoredBatch]] = []
        with closing(batches):
            while True:
                with self._stage("decode"):
                    batch = next(batches, None)
                if batch is None:
                    break
                waiting.append(self._start(batch, refine))
                if self.device == "cpu" or len(waiting) > 1:
                    yield waiting.pop(0)()
        yield from (finish() for finish in waiting)

    @torch.inference_mode()
    def score_whole(self, values: np.ndarray, refine: str) -> ScoredBatch:
        """Scores features [n, d] that were made earlier: stored embeddings, or ready-made blobs."""
        blocks = (
            Features.of_whole(block.to(self.device).float()) for block in torch.tensor(values).split(WHOLE_AT_ONCE)
        )
        parts = zip(*(self._judge(block, refine) for block in blocks), strict=True)
        scores, ranking = (torch.cat(column).cpu().numpy() for column in parts)
        return ScoredBatch([], scores, ranking)

    @torch.inference_mode()
    def _start(self, batch: Batch, refine: str) -> Callable[[], ScoredBatch]:
        if not len(batch.pixels):
            scores = np.empty((0, len(self._context.concepts)), np.float32)
            return lambda: ScoredBatch(batch.photos, scores, scores.astype(np.int32))
        results = [part.to("cpu", non_blocking=True) for part in self._within_memory(batch.pixels, refine)]
        copied = None if self.device == "cpu" else torch.cuda.current_stream(self.device).record_event()

        def finish() -> ScoredBatch:
            if copied is not None:
                copied.synchronize()
            return ScoredBatch(batch.photos, *(part.numpy() for part in results))

        return finish

    def _within_memory(self, pixels: Any, refine: str) -> list[Tensor]:
        while True:
            step = min(self._most or len(pixels), len(pixels))
            try:
                parts = [self._compute(pixels[at : at + step], refine) for at in range(0, len(pixels), step)]
                return parts[0] if len(parts) == 1 else [torch.cat(column) for column in zip(*parts, strict=True)]
            except (torch.OutOfMemoryError, MemoryError) as error:  # CuPy's is a MemoryError.
                if step == 1:
                    raise DeviceError(
                        f"{self.device} has too little free memory for one photo. "
                        "Stop other jobs on it, or choose another --device"
                    ) from error
                self._most = step // 2
            torch.cuda.empty_cache()

    def _compute(self, pixels: Any, refine: str) -> list[Tensor]:
        with self._stage("features"):
            features, _ = self.extractor.extract(Pictures.on(self.device, pixels))
        if not self._embeds:
            return self._judge(features, refine)
        # Scoring the rounded embedding makes a later rescore agree with indexing afresh.
        embeddings = features.whole.half()
        return [*self._judge(Features.of_whole(embeddings.float()), refine), embeddings]

    def _judge(self, features: Features, refine: str) -> list[Tensor]:
        with self._stage("scorer"):
            scores = self._scorer.score(features)
        with self._stage("context"):
            scores = self._context.refine(scores, refine)
            return [scores, scores.argsort(dim=1, descending=True, stable=True).int()]

    @property
    def _embeds(self) -> bool:
        return self._tree["embedding_space"] is not None

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.stage_seconds is not None:
            if self.device != "cpu":
                torch.cuda.synchronize(self.device)
            self.stage_seconds[name] = self.stage_seconds.get(name, 0.0) + time.perf_counter() - start
