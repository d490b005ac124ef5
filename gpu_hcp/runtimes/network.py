"""Runs a pretrained network on one device: pixels or texts in, float32 out."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.runtimes.checkpoint import Checkpoint
from gpu_hcp.runtimes.packing import pack_linear_layers

CPU_PICTURES_AT_ONCE = 16
"""Fewer leave the matrix products small, and more do not fit the cache."""
TEXTS_AT_ONCE = 32
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def compute_dtype(device: str) -> torch.dtype:
    """``GPU_HCP_DTYPE`` if set; else bfloat16 where the hardware has it, since emulating it is slow."""
    if name := os.environ.get("GPU_HCP_DTYPE"):
        if name not in DTYPES:
            raise UsageError(f"GPU_HCP_DTYPE is {name!r}: use {' or '.join(DTYPES)}")
        return DTYPES[name]
    if device.startswith("cuda"):
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class Network:
    """A dual encoder such as SigLIP or CLIP, a vision transformer, or a convolutional network.

    Each tower moves to the device when it is first used, so tagging never pays for the text tower.
    """

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.device, self.dtype = device, compute_dtype(device)
        self._checkpoint = checkpoint
        self._model = checkpoint.network()
        self.reads_text = hasattr(self._model, "get_text_features")

    @torch.no_grad()
    def see(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised pixels [n, 3, side, side] -> embeddings [n, d] and patch tokens [n, g, g, c]."""
        parts = values.split(CPU_PICTURES_AT_ONCE) if values.is_cpu else [values]
        embeddings, tokens = zip(*map(self._see, parts), strict=True)
        return F.normalize(torch.cat(embeddings).float()), tokens[0] if len(parts) == 1 else torch.cat(tokens)

    @torch.no_grad()
    def read(self, texts: Sequence[str]) -> Tensor:
        """[n, d] of length 1. A text is cut at the tokenizer's limit, 64 tokens for SigLIP."""
        if not self.reads_text:
            raise UsageError(f"{self._checkpoint.name} cannot read text. Use a backbone that can, such as siglip")
        tokenizer, length = self._text_tower
        # SigLIP pools the last position, so it must be padded as it was in training.
        tokens = tokenizer(list(texts), padding="max_length", max_length=length, truncation=True)["input_ids"]
        parts = torch.tensor(tokens).to(self.device).split(TEXTS_AT_ONCE)
        found = [self._model.get_text_features(input_ids=part).pooler_output for part in parts]
        return F.normalize(torch.cat(found).float())

    def _see(self, values: Tensor) -> tuple[Tensor, Tensor]:
        output = self._vision_tower(pixel_values=values.to(self.dtype))
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3)), hidden.permute(0, 2, 3, 1)
        grid = math.isqrt(hidden.shape[1])
        tokens = hidden[:, -grid * grid :].unflatten(1, (grid, grid))
        if self.reads_text:
            return output.pooler_output, tokens
        # The class token, if there is one. A classifier's checkpoint has no trained pooler.
        return hidden[:, 0] if hidden.shape[1] > grid * grid else hidden.mean(1), tokens

    @cached_property
    def _vision_tower(self) -> Any:
        model = self._model
        if not hasattr(model, "get_image_features") and model.main_input_name != "pixel_values":
            raise InputError(f"{self._checkpoint.name} does not take pictures. Give an image backbone")
        tower = self._placed("vision_model", "visual_projection") if self.reads_text else [model]
        tower[0].to(self.device, self.dtype)
        for part in tower[0].modules():
            if isinstance(part, torch.nn.MultiheadAttention) and part.batch_first:
                part.register_forward_pre_hook(_tokens_outermost)
        if os.environ.get("GPU_HCP_COMPILE") == "1":
            # Layer by layer: they share one compiled graph, so the work is that of one.
            for layers in (part for part in tower[0].modules() if isinstance(part, torch.nn.ModuleList)):
                for layer in layers:
                    layer.compile(dynamic=True)
        elif (self.device, self.dtype) == ("cpu", torch.bfloat16):
            pack_linear_layers(tower[0])
        return model.get_image_features if self.reads_text else model

    @cached_property
    def _text_tower(self) -> tuple[Any, int]:
        self._placed("text_model", "text_projection")
        return self._checkpoint.tokenizer(), self._model.config.text_config.max_position_embeddings

    def _placed(self, *names: str) -> list[Any]:
        parts = [getattr(self._model, name) for name in names if hasattr(self._model, name)]
        return [part.to(self.device, self.dtype) for part in parts]


def _tokens_outermost(_: torch.nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    """The same values, laid out as SigLIP's pooling head reads them. Else torch copies its weights for each token."""
    if len(inputs) != 3 or inputs[1] is not inputs[2]:
        return None
    tokens = inputs[1].transpose(0, 1).contiguous().transpose(0, 1)
    return inputs[0], tokens, tokens
