"""Runs SigLIP on a CPU through OpenVINO, in 8 bits. It needs neither torch nor transformers.

A tower is converted once for each kind of processor, and then loads from the cache.
"""

import io
import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpu_hcp.core.arrays import Array, beside, on_host, unit
from gpu_hcp.io.cache import cache_file, keep, recall
from gpu_hcp.runtimes import graphs
from gpu_hcp.runtimes.quiet_openvino import openvino
from gpu_hcp.runtimes.runtime import Embeddings
from gpu_hcp.runtimes.spec import ModelSpec
from gpu_hcp_kernels.threads import run_sliced, thread_count

TEXTS_AT_ONCE = 3
"""About as many tokens as a photo has."""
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


class TunedRuntime:
    name, dtype = "openvino", "int8"

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec

    def start_seeing(self) -> None:
        spec = self._spec
        if not spec.grid:
            raise ValueError(f"it runs only SigLIP with regions, which this model on {spec.name} is not")
        blots = np.random.default_rng(0).integers(256, size=(1, 7, 7, 3), dtype=np.uint8)
        places = np.arange(spec.input_side) * 7 // spec.input_side
        self._eyes = self._started("vision", lambda tower: tower.seeing(spec), lambda: blots[:, places][:, :, places])

    def start_reading(self) -> None:
        from tokenizers import Tokenizer

        checkpoint = self._spec.checkpoint
        length = checkpoint.settings("config.json")["text_config"].get("max_position_embeddings", 64)
        with checkpoint.fetching():
            self._tokenizer = Tokenizer.from_file(str(checkpoint.file("tokenizer.json")))
        # SigLIP pools the last position, so a text must be padded as it was in training.
        self._tokenizer.enable_truncation(length)
        self._tokenizer.enable_padding(length=length, pad_id=self._tokenizer.token_to_id("<pad>"))
        self._reader = self._started(
            "text", lambda tower: tower.reading(TEXTS_AT_ONCE), lambda: self._tokens(["a red boat"] * TEXTS_AT_ONCE)
        )

    def stop_reading(self) -> None:
        for name in ("_tokenizer", "_reader"):
            vars(self).pop(name, None)

    def see(self, pixels: Array) -> Embeddings:
        found = beside(self._eyes.each(on_host(pixels)[:, None])[:, 0], pixels)
        return Embeddings(found[:, 0], found[:, 1:])

    def read(self, texts: Sequence[str]) -> np.ndarray:
        tokens = self._tokens([*texts, *[""] * (-len(texts) % TEXTS_AT_ONCE)])
        found = self._reader.each(tokens.reshape(-1, TEXTS_AT_ONCE, *tokens.shape[1:]))
        return found.reshape(len(tokens), -1)[: len(texts)]

    def _tokens(self, texts: list[str]) -> np.ndarray:
        """float32 [n, length, c]. The table takes 0.8 GB, so only these rows of it are read."""
        numbers = np.array([each.ids for each in self._tokenizer.encode_batch(texts)])
        rows, places = np.unique(numbers, return_inverse=True)
        return self._spec.checkpoint.rows("text_model.embeddings.token_embedding.weight", rows.tolist())[places]

    def _started(
        self, part: str, build: Callable[[graphs.Tower], Any], sample: Callable[[], np.ndarray]
    ) -> "_Requests":
        ov, spec = openvino(), self._spec
        core, threads = ov.Core(), thread_count()
        # A request a core is faster than all cores on one request.
        settings = {"NUM_STREAMS": str(threads), "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        settings |= {"INFERENCE_PRECISION_HINT": float_type(), "ENABLE_HYPER_THREADING": True}
        shape = (spec.input_side, spec.image_mean, spec.image_std) if part == "vision" else TEXTS_AT_ONCE
        path = cache_file("towers", graphs.VERSION, ov.__version__, _processor(), spec.checkpoint.space, part, shape)
        if content := recall(path):
            with suppress(RuntimeError):
                return _Requests(core.import_model(io.BytesIO(content), "CPU", settings))

        def compiled(quantised: bool) -> Any:
            config = spec.checkpoint.settings("config.json")[f"{part}_config"]
            tower = graphs.Tower(lambda name: spec.checkpoint.weight(f"{part}_model.{name}"), config, quantised)
            return core.compile_model(build(tower), "CPU", settings)

        spec.checkpoint.check_unchanged()
        expected = _Requests(compiled(False)).each(sample()[None])
        requests = _Requests(model := compiled(True))
        cosine = (requests.each(sample()[None]) * expected).sum(-1).mean()
        if not cosine >= LEAST_COSINE:
            raise ValueError(f"on this processor its 8-bit results are wrong, at a cosine of {cosine:.3f}")
        keep(path, model.export_model().getbuffer())
        return requests


class _Requests:
    """A compiled graph, which any thread may run."""

    def __init__(self, model: Any) -> None:
        self._model, self._own = model, threading.local()

    def each(self, inputs: np.ndarray) -> np.ndarray:
        """The output for each input, with its last axis at length 1."""
        outputs = np.empty((len(inputs), *self._model.output().shape), np.float32)
        run_sliced(self._run, len(inputs), inputs, outputs)
        return outputs

    def _run(self, start: int, stop: int, inputs: np.ndarray, outputs: np.ndarray) -> None:
        if not hasattr(self._own, "request"):
            self._own.request = self._model.create_infer_request()
        for row in range(start, stop):
            outputs[row] = unit(self._own.request.infer(np.ascontiguousarray(inputs[row]), share_outputs=True)[0])


def _processor() -> list[str]:
    """What a compiled graph depends on, as machines of different kinds may share one home folder."""
    flags = re.search(r"(?m)^(flags|Features).*", Path("/proc/cpuinfo").read_text())
    return [flags[0] if flags else "", _instruction_cap()]
