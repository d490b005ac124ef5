"""Keeps a GPU busy: each batch is one launch of a CUDA graph, and its results are copied while the next one runs."""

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

WARM_UP_BATCHES = 3
"""How many batches of one computation run before its graph is captured, which costs as much as a few batches."""
GRAPH_FILL = 0.75
"""A graph always computes a full batch, so a batch with less than this fraction of that is launched without it."""
FIRST_WIDTH = 64
"""How many of each photo's ranked concepts are copied to the host at first. The number grows if a photo has more."""
Compute = Callable[[Tensor], Columns]


class _Graph(NamedTuple):
    """A captured CUDA graph, with its static input and output tensors."""

    replay: Callable[[], None]
    pixels: Tensor
    results: Columns

    def __call__(self, pixels: Tensor) -> Columns:
        """Replay the graph. A short batch is padded with the last one's pixels, which cannot affect other rows."""
        self.pixels[: len(pixels)].copy_(pixels)
        self.replay()
        return self.results


class GpuRunner:
    """Launches a model's batches on one GPU, as a CUDA graph where it can, and fetches the results asynchronously."""

    def __init__(self, device: str) -> None:
        self._device, self._width, self._lock = device, FIRST_WIDTH, threading.Lock()
        self._graph_key: Hashable = None
        self._size = self._batch_count = 0
        self._graph: _Graph | None = None

    def start(self, compute: Compute, pixels: Tensor, graph_key: Hashable, size: int) -> Callable[[], Columns]:
        """Queue ``compute(pixels)``, and return a function that waits for the results as NumPy arrays.

        ``size`` is the size of a full batch. Calls with equal ``graph_key`` run the same computation, and can share a
        graph. None marks a computation that cannot be captured.
        """
        with self._lock:
            if graph_key is None:
                return self._start_fetch(compute(pixels), len(pixels))
            if (graph_key, size) != (self._graph_key, self._size):
                self._graph_key, self._size, self._batch_count, self._graph = graph_key, size, 0, None
            if len(pixels) < GRAPH_FILL * size:
                return self._start_fetch(compute(pixels), len(pixels))
            self._batch_count += 1
            if self._batch_count == WARM_UP_BATCHES + 1:
                self._graph = self._capture(compute, pixels)
            return self._start_fetch((self._graph or compute)(pixels), len(pixels))

    def _capture(self, compute: Compute, pixels: Tensor) -> _Graph | None:
        """Capture a graph on black images, and check it against eager execution on ``pixels``.

        Return None on failure.
        """
        try:
            static_input = pixels.new_zeros(self._size, *pixels.shape[1:])
            static_input[: len(pixels)].copy_(pixels)
            expected = compute(static_input)
            static_input.zero_()
            replay, results = cuda_streams.captured(lambda: compute(static_input), self._device)
            graph = _Graph(replay, static_input, results)
            if all(map(_are_close, _checked_outputs(graph(pixels)), _checked_outputs(expected))):
                return graph
            cause = "its results differ"
        except Exception as error:  # Eager execution will either raise it again or give the right results.
            cause = cause_of(error)
        message = "gpu-hcp: the model cannot run as a graph on %s, so its kernels are launched one by one: %s"
        logging.getLogger("gpu_hcp").warning(message, self._device, cause)
        return None

    def _start_fetch(self, computed: Columns, count: int) -> Callable[[], Columns]:
        """Start copying the first ``count`` rows to the host, and return a function that waits for them."""
        # The ranking is cloned, because the graph's next replay overwrites its outputs.
        best = None if "scores" in computed else Ranked(*(part[:count].clone() for part in Ranked.of(computed)))
        to_copy = computed | best.narrowed(self._width).columns() if best else computed
        host = {name: cuda_streams.fetched(column[:count]) for name, column in to_copy.items()}
        copied = cuda_streams.event_on(torch.cuda.current_stream(self._device))

        def finish() -> Columns:
            copied.synchronize()
            # Pinned memory is scarce, so results are copied out of it, except the codes, which no caller keeps
            # past a commit.
            results = {name: np.array(column.numpy(), copy=name != "code") for name, column in host.items()}
            if best:
                ranking = Ranked.of(results)
                if (width := int(ranking.counts.max())) > ranking.scores.shape[1]:
                    self._width = width + width // 4
                    ranking = Ranked(*(part.cpu().numpy() for part in best.narrowed(width)))
                results |= ranking.narrowed(width).columns()
            if not np.isfinite(results["ranked_scores" if best else "scores"]).all():
                raise DeviceError(f"{self._device} gave scores that are no numbers. Run gpu-hcp info --verify")
            return results

        return finish


def _checked_outputs(computed: Columns) -> list[Tensor]:
    """Return the results that a graph must get right: all scores or else each photo's best, and the embeddings."""
    scores = computed["scores"] if "scores" in computed else computed["ranked_scores"][:, :1]
    return [part.float() for part in (scores, computed.get("embedding")) if part is not None]


def _are_close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).abs().sum() <= 0.01 * expected.abs().sum())
