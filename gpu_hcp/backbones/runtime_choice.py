"""Chooses the runtime of a backbone from the device and the environment."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gpu_hcp.backbones.long_texts import parts_of, readable
from gpu_hcp.backbones.openvino_runtime import OpenVinoRuntime
from gpu_hcp.backbones.registry import BACKBONES
from gpu_hcp.backbones.runtime import Embeddings, Runtime
from gpu_hcp.backbones.spec import BUILT_IN, ModelSpec
from gpu_hcp.core.arrays import Array, unit
from gpu_hcp.core.errors import DeviceError, GpuHcpError, UsageError, cause_of
from gpu_hcp.core.kernels import device_for_stage
from gpu_hcp.core.stages import Stage

RUNTIMES = ("auto", "openvino", "torch")
INT8_CHECKPOINTS = {BUILT_IN[name].checkpoint for name, info in BACKBONES.items() if info.runs_in_int8}
"""The checkpoints whose accuracy in int8 has been measured, and which therefore run on OpenVINO by default."""


def _requested_runtime() -> str:
    """Return ``GPU_HCP_RUNTIME``. ``auto`` becomes ``torch`` if a variable that only torch obeys is set."""
    name = os.environ.get("GPU_HCP_RUNTIME") or "auto"
    if name not in RUNTIMES:
        raise UsageError(f"GPU_HCP_RUNTIME is {name!r}: use {', '.join(RUNTIMES)}")
    for_torch = os.environ.get("GPU_HCP_DTYPE") or os.environ.get("GPU_HCP_COMPILE") == "1"
    return "torch" if name == "auto" and for_torch else name


def uses_openvino(spec: ModelSpec, device: str) -> bool:
    """Return whether the backbone should run on the int8 OpenVINO runtime."""
    requested = _requested_runtime()
    return device == "cpu" and (
        requested == "openvino" or (requested == "auto" and spec.checkpoint in INT8_CHECKPOINTS)
    )


class ChosenRuntime:
    """Runs a backbone on OpenVINO where that applies and can start, and else on torch. Towers load on first use."""

    def __init__(self, spec: ModelSpec, device: str) -> None:
        self._spec, self._device = spec, device_for_stage(Stage.BACKBONES, device)
        self._openvino = OpenVinoRuntime(spec) if uses_openvino(spec, self._device) else None

    @property
    def name(self) -> str:
        return self._image_runtime.name

    @property
    def dtype(self) -> str:
        return self._image_runtime.dtype

    def encode_image(self, pixels: Array) -> Embeddings:
        return self._image_runtime.encode_image(pixels)

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """Return L2-normalised float32 [n, d]. A text over the tower's limit gets the mean of its parts."""
        parts = [self.text_parts(readable(text)) for text in texts]
        embeddings = self._text_runtime.encode_text([part for each in parts for part in each])
        if len(embeddings) == len(texts):
            return embeddings
        return unit(np.add.reduceat(embeddings, np.cumsum([0, *map(len, parts[:-1])])))

    def text_parts(self, text: str) -> list[str]:
        """Return what the text tower is given for a text: the text itself, or its parts if it is too long."""
        return parts_of(text.lower() if self._spec.lower_case else text, self._text_runtime.fits)

    def stop_text_encoder(self) -> None:
        """Free the text tower and its tokenizer, which take more memory than tagging does."""
        vars(self).pop("_text_runtime", None)
        if self._openvino:
            self._openvino.stop_text_encoder()

    @cached_property
    def _image_runtime(self) -> Runtime:
        return self._start(OpenVinoRuntime.start_image_encoder)

    @cached_property
    def _text_runtime(self) -> Runtime:
        if not self._spec.reads_text:
            raise UsageError(f"{self._spec.name} cannot read text. Use a backbone that can, such as siglip2")
        # Other checkpoints' tokenizers may need preprocessing that only transformers does.
        if self._spec.checkpoint not in INT8_CHECKPOINTS:
            return self._torch
        return self._start(OpenVinoRuntime.start_text_encoder)

    @cached_property
    def _torch(self) -> Runtime:
        from gpu_hcp.backbones.torch_runtime import TorchRuntime

        return TorchRuntime(self._spec, self._device)

    def _start(self, start: Callable[[OpenVinoRuntime], None]) -> Runtime:
        if self._openvino is None:
            return self._torch
        try:
            start(self._openvino)
        except GpuHcpError:
            raise  # The checkpoint is at fault, so torch would fail too.
        except Exception as error:  # A native library fails in many ways.
            self._openvino = None
            if _requested_runtime() == "openvino":
                raise DeviceError(f"OpenVINO cannot start: {cause_of(error)}. Unset GPU_HCP_RUNTIME") from error
            message = "gpu-hcp: OpenVINO cannot start, so the backbone runs on torch, which is slower: %s"
            logging.getLogger("gpu_hcp").warning(message, cause_of(error))
            return self._torch
        return self._openvino
