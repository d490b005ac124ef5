"""Runs SigLIP in int8 on a CPU through OpenVINO. It needs neither torch nor transformers.

Each tower is compiled once for each type of CPU, and is then loaded from the cache.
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
from gpu_hcp.backbones.siglip_weights import FoldedTower
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.arrays import Array, beside, on_host, unit
from gpu_hcp.core.cache import cache_file, keep, recall
from gpu_hcp.core.system import cpu_identity
from gpu_hcp_kernels.threads import thread_count

TOKENS_PER_REQUEST = 200
"""With fewer, the matrix products are too small to be efficient, and more gain nothing."""
THREADS_PER_REQUEST = {"vision": 1, "text": 2}
"""One request on each core has the best throughput. A search waits for a few texts, so each of those gets two."""
LEAST_COSINE = 0.97
"""A quantised tower is used only if its output has this cosine similarity to that of the floating-point graph."""


@cache
def float_type() -> str:
    """Return the type of the unquantised arithmetic: ``bf16`` if the CPU has the instructions, else ``f32``."""
    capped = re.fullmatch("AVX2.*|AVX512_CORE(_VNNI)?", _instruction_cap())  # OpenVINO's report ignores the cap.
    native = "BF16" in openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bf16" if native and not capped else "f32"


def _instruction_cap() -> str:
    return os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()


class OpenVinoRuntime:
    """The int8 runtime. Each encoder must be started before it is used."""

    name, dtype = "openvino", "int8"

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec

    def start_image_encoder(self) -> None:
        spec = self._spec
        if not spec.grid:
            raise ValueError(f"it runs only SigLIP with regions, which this model on {spec.name} is not")
        blocks = np.random.default_rng(0).integers(256, size=(1, 7, 7, 3), dtype=np.uint8)
        nearest = np.arange(spec.input_side) * 7 // spec.input_side
        count = max(1, TOKENS_PER_REQUEST // spec.grid**2)
        shape = count, spec.input_side, spec.image_mean, spec.image_std
        self._image_encoder = self._load_tower(
            "vision", shape, lambda tower: tower.image_encoder(spec, count), blocks[:, nearest][:, :, nearest]
        )

    def start_text_encoder(self) -> None:
        from sentencepiece import SentencePieceProcessor

        checkpoint = self._spec.checkpoint
        self._length = checkpoint.settings("config.json")["text_config"].get("max_position_embeddings", 64)
        # This gives the same tokens as tokenizer.json, which takes twenty times as long to load.
        with checkpoint.fetching():
            self._tokenizer = SentencePieceProcessor(model_proto=checkpoint.file("tokenizer.model").read_bytes())
        sample = self._token_embeddings(["a red boat"])
        self._text_encoder = self._load_tower("text", None, lambda tower: tower.text_encoder(), sample)

    def stop_text_encoder(self) -> None:
        for name in ("_tokenizer", "_text_encoder"):
            vars(self).pop(name, None)

    def encode_image(self, pixels: Array) -> Embeddings:
        embeddings = beside(self._image_encoder.embed(on_host(pixels)), pixels)
        return Embeddings(embeddings[:, 0], embeddings[:, 1:])

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        return self._text_encoder.embed(self._token_embeddings(list(texts)))

    def fits(self, text: str) -> bool:
        return len(self._tokens(text)) <= self._length

    def _tokens(self, text: str) -> list[int]:
        return [*self._tokenizer.encode(text.encode(errors="replace")), self._tokenizer.eos_id()]

    def _token_embeddings(self, texts: list[str]) -> np.ndarray:
        """Return float32 [n, length, c]. The embedding table takes 0.8 GB, so only the needed rows are read."""
        # SigLIP pools the last position, so a text must be padded as it was in training.
        ids = np.full((len(texts), self._length), self._tokenizer.pad_id())
        for row, text in zip(ids, texts, strict=True):
            tokens = self._tokens(text)
            row[: len(tokens)] = tokens
        rows, inverse = np.unique(ids, return_inverse=True)
        return self._spec.checkpoint.rows("text_model.embeddings.token_embedding.weight", rows.tolist())[inverse]

    def _load_tower(
        self, part: str, shape: object, build: Callable[[openvino_graphs.TowerBuilder], Any], sample: np.ndarray
    ) -> "_CompiledTower":
        """Load the ``vision`` or ``text`` tower from the cache, or build it, check it on ``sample`` and cache it.

        ``shape`` is part of the cache key, and must hold everything that ``build`` depends on besides the weights.
        """
        ov, spec = openvino(), self._spec
        core, threads = ov.Core(), thread_count()
        streams = max(1, threads // THREADS_PER_REQUEST[part])
        settings = {"NUM_STREAMS": str(streams), "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        settings |= {"INFERENCE_PRECISION_HINT": float_type(), "ENABLE_HYPER_THREADING": True}
        path = cache_file(
            "towers", openvino_graphs.VERSION, ov.__version__, _processor(), spec.checkpoint.space, part, shape
        )
        if (content := recall(path, mapped=True)) is not None:
            with suppress(RuntimeError):
                return _CompiledTower(
                    core.import_model(ov.Tensor(content, shared_memory=True), "CPU", settings), content
                )

        def compiled(quantised: bool) -> Any:
            tower = FoldedTower.of(spec.checkpoint, part, rotated=True)
            return core.compile_model(build(openvino_graphs.TowerBuilder(tower, quantised)), "CPU", settings)

        spec.checkpoint.check_unchanged()
        expected = _CompiledTower(compiled(False)).embed(sample)
        requests = _CompiledTower(model := compiled(True))
        cosine = (requests.embed(sample) * expected).sum(-1).mean()
        if not cosine >= LEAST_COSINE:
            raise ValueError(f"on this processor its 8-bit results are wrong, at a cosine of {cosine:.3f}")
        keep(path, model.export_model().getbuffer())
        return requests


class _CompiledTower:
    """A compiled graph, with two inference requests for each core, so that no core waits for Python."""

    def __init__(self, model: Any, weights: np.ndarray | None = None) -> None:
        """``weights`` is the mapped memory that ``model`` uses, which must stay alive as long as the model."""
        self._model, self._lock = model, threading.Lock()
        self._requests: list[Any] = []
        self._weights = weights

    def embed(self, inputs: np.ndarray) -> np.ndarray:
        """Return the output for each input, L2-normalised along its last axis."""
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
    """Identify the CPU for the cache key, as machines of different types may share one home folder."""
    return [cpu_identity(), _instruction_cap()]
