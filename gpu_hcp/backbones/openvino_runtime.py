"""Runs SigLIP on a CPU through OpenVINO, in 8 bits. It needs neither torch nor transformers.

A tower is converted once for each kind of processor, and then loads from the cache.
"""

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from gpu_hcp.backbones import openvino_graphs
from gpu_hcp.backbones.openvino_import import openvino
from gpu_hcp.backbones.runtime import Embeddings
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.arrays import Array, beside, on_host, unit
from gpu_hcp.core.cache import cache_file, keep, recall
from gpu_hcp.core.system import cpu_identity
from gpu_hcp_kernels.threads import thread_count

TOKENS_AT_ONCE = 200
"""In a request. Fewer leave the matrix products small, and more gain nothing."""
LEAST_COSINE = 0.97
"""Between a converted tower's output and its twin's in floating point, or the conversion is not used."""


@cache
def float_type() -> str:
    """Of what is not in 8 bits: ``bf16`` where the processor has the instructions, else ``f32``."""
    capped = re.fullmatch("AVX2.*|AVX512_CORE(_VNNI)?", _instruction_cap())  # OpenVINO's report overlooks that.
    native = "BF16" in openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bf16" if native and not capped else "f32"


def _instruction_cap() -> str:
    return os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()


class OpenVinoRuntime:
    name, dtype = "openvino", "int8"

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec

    def start_image_encoder(self) -> None:
        spec = self._spec
        if not spec.grid:
            raise ValueError(f"it runs only SigLIP with regions, which this model on {spec.name} is not")
        blots = np.random.default_rng(0).integers(256, size=(1, 7, 7, 3), dtype=np.uint8)
        places = np.arange(spec.input_side) * 7 // spec.input_side
        count = max(1, TOKENS_AT_ONCE // spec.grid**2)
        shape = count, spec.input_side, spec.image_mean, spec.image_std
        self._eyes = self._started(
            "vision", shape, lambda tower: tower.image_encoder(spec, count), blots[:, places][:, :, places]
        )

    def start_text_encoder(self) -> None:
        from sentencepiece import SentencePieceProcessor

        checkpoint = self._spec.checkpoint
        self._length = length = checkpoint.settings("config.json")["text_config"].get("max_position_embeddings", 64)
        # It gives the tokens that tokenizer.json does, which takes twenty times as long to load.
        with checkpoint.fetching():
            self._tokenizer = SentencePieceProcessor(model_proto=checkpoint.file("tokenizer.model").read_bytes())
        count = max(1, TOKENS_AT_ONCE // length)
        self._reader = self._started(
            "text", count, lambda tower: tower.text_encoder(count), self._tokens(["a red boat"])
        )

    def stop_text_encoder(self) -> None:
        for name in ("_tokenizer", "_reader"):
            vars(self).pop(name, None)

    def encode_image(self, pixels: Array) -> Embeddings:
        found = beside(self._eyes.each(on_host(pixels)), pixels)
        return Embeddings(found[:, 0], found[:, 1:])

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        return self._reader.each(self._tokens(list(texts)))

    def _tokens(self, texts: list[str]) -> np.ndarray:
        """float32 [n, length, c]. The table takes 0.8 GB, so only these rows of it are read."""
        # SigLIP pools the last position, so a text must be padded as it was in training.
        numbers = np.full((len(texts), self._length), self._tokenizer.pad_id())
        for row, text in zip(numbers, texts, strict=True):
            pieces = [
                *self._tokenizer.encode(text.encode(errors="replace"))[: self._length - 1],
                self._tokenizer.eos_id(),
            ]
            row[: len(pieces)] = pieces
        rows, places = np.unique(numbers, return_inverse=True)
        return self._spec.checkpoint.rows("text_model.embeddings.token_embedding.weight", rows.tolist())[places]

    def _started(
        self, part: str, shape: object, build: Callable[[openvino_graphs.TowerBuilder], Any], sample: np.ndarray
    ) -> "_Requests":
        """``shape`` is all that ``build`` depends on besides the weights."""
        ov, spec = openvino(), self._spec
        core, threads = ov.Core(), thread_count()
        # A request a core is faster than all cores on one request.
        settings = {"NUM_STREAMS": str(threads), "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        settings |= {"INFERENCE_PRECISION_HINT": float_type(), "ENABLE_HYPER_THREADING": True}
        path = cache_file(
            "towers", openvino_graphs.VERSION, ov.__version__, _processor(), spec.checkpoint.space, part, shape
        )
        if (content := recall(path, mapped=True)) is not None:
            with suppress(RuntimeError):
                return _Requests(core.import_model(ov.Tensor(content, shared_memory=True), "CPU", settings), content)

        def compiled(quantised: bool) -> Any:
            config = spec.checkpoint.settings("config.json")[f"{part}_config"]
            tower = openvino_graphs.TowerBuilder(
                lambda name: spec.checkpoint.weight(f"{part}_model.{name}"), config, quantised
            )
            return core.compile_model(build(tower), "CPU", settings)

        spec.checkpoint.check_unchanged()
        expected = _Requests(compiled(False)).each(sample)
        requests = _Requests(model := compiled(True))
        cosine = (requests.each(sample) * expected).sum(-1).mean()
        if not cosine >= LEAST_COSINE:
            raise ValueError(f"on this processor its 8-bit results are wrong, at a cosine of {cosine:.3f}")
        keep(path, model.export_model().getbuffer())
        return requests


class _Requests:
    """A compiled graph, with two requests for each core, so that a core never waits for Python."""

    def __init__(self, model: Any, weights: np.ndarray | None = None) -> None:
        """``weights`` is the memory that ``model`` reads, which must last as long."""
        self._model, self._lock = model, threading.Lock()
        self._requests: list[Any] = []
        self._weights = weights

    def each(self, inputs: np.ndarray) -> np.ndarray:
        """The output for each input, with its last axis at length 1."""
        shape = tuple(self._model.output().shape)
        # A graph takes a fixed number of inputs, so the last is repeated to fill it.
        groups = np.arange(len(inputs) + -len(inputs) % shape[0]).clip(max=len(inputs) - 1).reshape(-1, shape[0])
        outputs, count = np.empty((len(groups), *shape), np.float32), min(len(groups), 2 * thread_count())
        with self._lock:
            self._requests += [self._model.create_infer_request() for _ in range(count - len(self._requests))]
            try:
                for row in range(len(groups) + count):
                    request = self._requests[row % count]
                    if row >= count:
                        request.wait()
                        outputs[row - count] = unit(request.get_output_tensor().data)
                    if row < len(groups):
                        request.start_async(inputs[groups[row]])
            except BaseException:
                self._requests.clear()  # Some may still be running.
                raise
        return outputs.reshape(-1, *shape[1:])[: len(inputs)]


def _processor() -> list[str]:
    """What a compiled graph depends on, as machines of different kinds may share one home folder."""
    return [cpu_identity(), _instruction_cap()]
