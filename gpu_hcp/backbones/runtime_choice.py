"""Chooses a backbone's runtime from the hardware."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gpu_hcp.backbones.openvino_runtime import OpenVinoRuntime
from gpu_hcp.backbones.registry import BACKBONES
from gpu_hcp.backbones.runtime import Embeddings, Runtime
from gpu_hcp.backbones.spec import BUILT_IN, ModelSpec
from gpu_hcp.core.arrays import Array
from gpu_hcp.core.errors import DeviceError, GpuHcpError, UsageError, cause_of
from gpu_hcp.core.kernels import place_of
from gpu_hcp.core.stages import Stage

RUNTIMES = ("auto", "openvino", "torch")
TUNED_CHECKPOINTS = {BUILT_IN[name].checkpoint for name, each in BACKBONES.items() if each.runs_in_int8}
"""Those whose accuracy in 8 bits has been measured."""


def asked_runtime() -> str:
    """``GPU_HCP_RUNTIME``; or ``torch``, if a variable that only torch obeys is set."""
    name = os.environ.get("GPU_HCP_RUNTIME") or "auto"
    if name not in RUNTIMES:
        raise UsageError(f"GPU_HCP_RUNTIME is {name!r}: use {', '.join(RUNTIMES)}")
    for_torch = os.environ.get("GPU_HCP_DTYPE") or os.environ.get("GPU_HCP_COMPILE") == "1"
    return "torch" if name == "auto" and for_torch else name


def is_tuned(spec: ModelSpec, device: str) -> bool:
    asked = asked_runtime()
    return device == "cpu" and (asked == "openvino" or (asked == "auto" and spec.checkpoint in TUNED_CHECKPOINTS))


class ChosenRuntime:
    """The tuned runtime where there is one, and torch elsewhere, or if that one cannot start. Towers load on use."""

    def __init__(self, spec: ModelSpec, device: str) -> None:
        self._spec, self._device = spec, place_of(Stage.BACKBONES, device)
        self._tuned = OpenVinoRuntime(spec) if is_tuned(spec, self._device) else None

    @property
    def name(self) -> str:
        return self._seeing.name

    @property
    def dtype(self) -> str:
        return self._seeing.dtype

    def encode_image(self, pixels: Array) -> Embeddings:
        return self._seeing.encode_image(pixels)

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        if not self._spec.reads_text:
            raise UsageError(f"{self._spec.name} cannot read text. Use a backbone that can, such as siglip2")
        return self._reading.encode_text([text.lower() for text in texts] if self._spec.lower_case else texts)

    def stop_text_encoder(self) -> None:
        """Frees the text tower and its tokenizer, which take more memory than tagging does."""
        vars(self).pop("_reading", None)
        if self._tuned:
            self._tuned.stop_text_encoder()

    @cached_property
    def _seeing(self) -> Runtime:
        return self._started(OpenVinoRuntime.start_image_encoder)

    @cached_property
    def _reading(self) -> Runtime:
        # Other checkpoints' tokenizers may need what only transformers does to them.
        return (
            self._started(OpenVinoRuntime.start_text_encoder)
            if self._spec.checkpoint in TUNED_CHECKPOINTS
            else self._torch
        )

    @cached_property
    def _torch(self) -> Runtime:
        from gpu_hcp.backbones.torch_runtime import TorchRuntime

        return TorchRuntime(self._spec, self._device)

    def _started(self, start: Callable[[OpenVinoRuntime], None]) -> Runtime:
        if self._tuned is None:
            return self._torch
        try:
            start(self._tuned)
        except GpuHcpError:
            raise  # The checkpoint's fault, which torch would meet too.
        except Exception as error:  # A native library fails in many ways.
            self._tuned = None
            if asked_runtime() == "openvino":
                raise DeviceError(f"OpenVINO cannot start: {cause_of(error)}. Unset GPU_HCP_RUNTIME") from error
            message = "gpu-hcp: OpenVINO cannot start, so the backbone runs on torch, which is slower: %s"
            logging.getLogger("gpu_hcp").warning(message, cause_of(error))
            return self._torch
        return self._tuned
