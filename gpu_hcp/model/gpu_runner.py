"""Keeps a card busy: a batch is one launch of a graph, and its results come back while the next is computed.

Unverified: it has not run on a GPU.
"""

import logging
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core import cuda_streams
from gpu_hcp.core.errors import DeviceError, cause_of
from gpu_hcp.model.tags import Ranked
from gpu_hcp.readers import Columns

BATCHES_BEFORE_A_GRAPH = 3
"""Of one kind. Capturing costs as much as a few batches."""
FIRST_WIDTH = 64
"""Columns of tags that are fetched. It grows if a photo has more."""
Compute = Callable[[Tensor], Columns]


class _Graph(NamedTuple):
    replay: Callable[[], None]
    pixels: Tensor
    results: Columns

    def __call__(self, pixels: Tensor) -> Columns:
        """A shorter batch is filled up by what the last one left. No photo's result depends on another's."""
        self.pixels[: len(pixels)].copy_(pixels)
        self.replay()
        return self.results


class GpuRunner:
    def __init__(self, device: str) -> None:
        self._device, self._width, self._lock = device, FIRST_WIDTH, threading.Lock()
        self._kind: Hashable = None
        self._size = self._seen = 0
        self._graph: _Graph | None = None

    def start(self, compute: Compute, pixels: Tensor, kind: Hashable, size: int) -> Callable[[], Columns]:
        """Queues ``compute``, and returns what waits for its results on the host.

        ``size`` is that of a full batch. Computations of one ``kind`` are the same, and None is for one that no graph
        can hold.
        """
        with self._lock:
            if kind is None:
                return self._fetched(compute(pixels), len(pixels))
            if (kind, size) != (self._kind, self._size):
                self._kind, self._size, self._seen, self._graph = kind, size, 0, None
            if 4 * len(pixels) < size:
                return self._fetched(compute(pixels), len(pixels))
            self._seen += 1
            if self._seen == BATCHES_BEFORE_A_GRAPH + 1:
                self._graph = self._captured(compute, pixels)
            return self._fetched((self._graph or compute)(pixels), len(pixels))

    def _captured(self, compute: Compute, pixels: Tensor) -> _Graph | None:
        """It is captured on black pictures, and must then give for these what plain launches do."""
        try:
            fixed = pixels.new_zeros(self._size, *pixels.shape[1:])
            fixed[: len(pixels)].copy_(pixels)
            expected = compute(fixed)
            fixed.zero_()
            replay, results = cuda_streams.captured(lambda: compute(fixed), self._device)
            graph = _Graph(replay, fixed, results)
            if all(map(_alike, _floats(graph(pixels)), _floats(expected))):
                return graph
            cause = "its results differ"
        except Exception as error:  # Whatever it is, plain launches will meet it too, or be right.
            cause = cause_of(error)
        message = "gpu-hcp: the model cannot run as a graph on %s, so its kernels are launched one by one: %s"
        logging.getLogger("gpu_hcp").warning(message, self._device, cause)
        return None

    def _fetched(self, computed: Columns, count: int) -> Callable[[], Columns]:
        # Copies, as the graph's next replay overwrites its results.
        best = None if "scores" in computed else Ranked(*(part[:count].clone() for part in Ranked.of(computed)))
        sent = computed | best.narrowed(self._width).columns() if best else computed
        host = {name: cuda_streams.fetched(column[:count]) for name, column in sent.items()}
        copied = cuda_streams.event_on(torch.cuda.current_stream(self._device))

        def finish() -> Columns:
            copied.synchronize()
            # Pinned memory is scarce, so all is copied out of it but the codes, which nobody keeps past a commit.
            found = {name: np.array(column.numpy(), copy=name != "code") for name, column in host.items()}
            if best:
                ranking = Ranked.of(found)
                if (width := int(ranking.counts.max())) > ranking.scores.shape[1]:
                    self._width = width + width // 4
                    ranking = Ranked(*(part.cpu().numpy() for part in best.narrowed(width)))
                found |= ranking.narrowed(width).columns()
            if not np.isfinite(found["ranked_scores" if best else "scores"]).all():
                raise DeviceError(f"{self._device} gave scores that are no numbers. Run gpu-hcp info --verify")
            return found

        return finish


def _floats(computed: Columns) -> list[Tensor]:
    """Return the results that a graph must get right: all scores or else each photo's best, and the embeddings."""
    scores = computed["scores"] if "scores" in computed else computed["ranked_scores"][:, :1]
    return [part.float() for part in (scores, computed.get("embedding")) if part is not None]


def _alike(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).abs().sum() <= 0.01 * expected.abs().sum())
