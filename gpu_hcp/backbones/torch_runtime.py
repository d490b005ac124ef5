"""Runs any backbone that transformers can load, on any device. SigLIP's image tower runs as ``torch_siglip``."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Resampling
from torch import Tensor

from gpu_hcp.backbones.onednn import pack_linear_layers
from gpu_hcp.backbones.runtime import Embeddings
from gpu_hcp.backbones.siglip_weights import FoldedTower
from gpu_hcp.backbones.spec import BUILT_IN, ModelSpec
from gpu_hcp.backbones.torch_siglip import SiglipImageTower
from gpu_hcp.core.arrays import Array, on_host
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.thread_budget import limit_torch_to_quota

CPU_BATCH_SIZE = 16
"""With fewer images the matrix products are inefficient, and more do not fit the CPU's cache."""
TEXT_BATCH_SIZE = 32
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def compute_dtype(device: str) -> torch.dtype:
    """Return ``GPU_HCP_DTYPE`` if set, else bfloat16 where the hardware has it, since emulating it is slow."""
    if name := os.environ.get("GPU_HCP_DTYPE"):
        if name not in DTYPES:
            raise UsageError(f"GPU_HCP_DTYPE is {name!r}: use {' or '.join(DTYPES)}")
        return DTYPES[name]
    if device.startswith("cuda"):
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class TorchRuntime:
    """Runs a dual encoder such as SigLIP or CLIP, a vision transformer, or a convolutional network.

    Each tower moves to the device when it is first used, so tagging never pays for the text tower.
    """

    name = "torch"

    def __init__(self, spec: ModelSpec, device: str, network: Any = None, dtype: torch.dtype | None = None) -> None:
        limit_torch_to_quota()
        self._spec, self._device, self._dtype = spec, device, dtype or compute_dtype(device)
        self.dtype = str(self._dtype).removeprefix("torch.")
        self._given_network, self._is_compiled = network, os.environ.get("GPU_HCP_COMPILE") == "1"
        self._mean, self._deviation = (
            255 * torch.tensor(colour, device=device)[:, None, None] for colour in (spec.image_mean, spec.image_std)
        )

    @torch.no_grad()
    def encode_image(self, pixels: Array) -> Embeddings:
        on_device = torch.as_tensor(pixels, device=self._device)
        if self._spec.grid:
            whole, patches = map(_joined, zip(*map(self._siglip, _batches(on_device)), strict=True))
            patches = patches.float() if patches.is_cpu or isinstance(pixels, np.ndarray) else patches
            patches /= torch.linalg.vector_norm(patches, dim=2, keepdim=True, dtype=torch.float32).clamp(1e-12)
        else:
            whole, patches = _joined([self._forward(values)[0] for values in self._preprocess(on_device)]), None
        return Embeddings(
            _like(pixels, F.normalize(whole.float())), None if patches is None else _like(pixels, patches)
        )

    @torch.no_grad()
    def tokens(self, pixels: Tensor) -> Tensor:
        """Return the last layer's patch tokens [n, g, g, c] for uint8 [n, side, side, 3] of any side."""
        assert not self._spec.resized, "only the tower of torch_siglip resizes its position embeddings"
        return torch.cat([self._forward(values)[1] for values in self._preprocess(pixels.to(self._device))]).to(
            pixels.device
        )

    @torch.no_grad()
    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        tokenizer, length = self._text_tower
        # SigLIP pools the last position, so it must be padded as it was in training.
        tokenised = tokenizer(list(texts), padding="max_length", max_length=length, truncation=True)
        names = ["input_ids"]
        if self._spec.text_masks and "attention_mask" in tokenised:
            names.append("attention_mask")
        inputs = (torch.tensor(tokenised[name]).to(self._device).split(TEXT_BATCH_SIZE) for name in names)
        batches = (dict(zip(names, batch, strict=True)) for batch in zip(*inputs, strict=True))
        embeddings = [self._model.get_text_features(**batch).pooler_output for batch in batches]
        return on_host(F.normalize(torch.cat(embeddings).float()))

    def fits(self, text: str) -> bool:
        tokenizer, length = self._text_tower
        return len(tokenizer(text, verbose=False)["input_ids"]) <= length

    def _preprocess(self, pixels: Tensor) -> Iterator[Tensor]:
        """Yield normalised batches [b, 3, input_side, input_side]."""
        for part in _batches(pixels):
            values = (part.permute(0, 3, 1, 2) - self._mean) / self._deviation
            if part.shape[1] != self._spec.input_side:
                # torch can antialias only these two filters, so take the one that is nearer to the spec's.
                mode = "bicubic" if self._spec.resample in (Resampling.BICUBIC, Resampling.LANCZOS) else "bilinear"
                values = F.interpolate(values, self._spec.input_side, mode=mode, antialias=True)
            yield values

    def _forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image embeddings [n, d], not yet normalised, and the patch tokens [n, g, g, c]."""
        output = self._vision_tower(pixel_values=values.to(self._dtype))
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3)), hidden.permute(0, 2, 3, 1)
        grid = math.isqrt(hidden.shape[1])
        tokens = hidden[:, -grid * grid :].unflatten(1, (grid, grid))
        if self._reads_text:
            return output.pooler_output, tokens
        # The class token, if there is one. A classifier's checkpoint has no trained pooler.
        return hidden[:, 0] if hidden.shape[1] > grid * grid else hidden.mean(1), tokens

    @cached_property
    def _model(self) -> Any:
        return self._spec.checkpoint.network() if self._given_network is None else self._given_network

    @property
    def _reads_text(self) -> bool:
        return hasattr(self._model, "get_text_features")

    @cached_property
    def _siglip(self) -> SiglipImageTower:
        """The image tower of a SigLIP. A built-in one is read without transformers, which takes seconds to import."""
        checkpoint = self._spec.checkpoint
        if self._given_network is None and any(checkpoint == spec.checkpoint for spec in BUILT_IN.values()):
            checkpoint.check_unchanged()
            tower = FoldedTower.of(checkpoint, "vision", rotated=False)
        else:
            tower = FoldedTower.of_module(self._model.vision_model, rotated=False)
        return SiglipImageTower(tower, self._spec, self._device, self._dtype)

    @cached_property
    def _vision_tower(self) -> Any:
        """transformers' own image tower as a callable, moved to the device and optimised for it."""
        model = self._model
        if not hasattr(model, "get_image_features") and model.main_input_name != "pixel_values":
            raise InputError(f"{self._spec.name} does not take pictures. Give an image backbone")
        tower = self._move_to_device("vision_model", "visual_projection") if self._reads_text else [model]
        tower[0].to(self._device, self._dtype)
        for part in tower[0].modules():
            if isinstance(part, torch.nn.MultiheadAttention) and part.batch_first:
                part.register_forward_pre_hook(_tokens_outermost)
        if self._is_compiled:
            # The layers share one compiled graph, so compiling each by itself costs as much as compiling one.
            for layers in (part for part in tower[0].modules() if isinstance(part, torch.nn.ModuleList)):
                for layer in layers:
                    layer.compile(dynamic=True)
        elif (self._device, self._dtype) == ("cpu", torch.bfloat16):
            pack_linear_layers(tower[0])
        return model.get_image_features if self._reads_text else model

    @cached_property
    def _text_tower(self) -> tuple[Any, int]:
        """The tokenizer and the length of a text in tokens. Getting them moves the text tower to the device."""
        self._move_to_device("text_model", "text_projection")
        return self._spec.checkpoint.tokenizer(), self._model.config.text_config.max_position_embeddings

    def _move_to_device(self, *names: str) -> list[Any]:
        parts = [getattr(self._model, name) for name in names if hasattr(self._model, name)]
        return [part.to(self._device, self._dtype) for part in parts]


def _batches(pixels: Tensor) -> Sequence[Tensor]:
    return pixels.split(CPU_BATCH_SIZE) if pixels.is_cpu else [pixels]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _like(pixels: Array, values: Tensor) -> Array:
    """Return ``values`` as the same type of array as ``pixels``, and on their device."""
    return on_host(values) if isinstance(pixels, np.ndarray) else values.to(pixels.device)


def _tokens_outermost(_: torch.nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    """Lay out the keys and values token-major, or torch copies the pooling head's weights for each token."""
    if len(inputs) != 3 or inputs[1] is not inputs[2]:
        return None
    tokens = inputs[1].transpose(0, 1).contiguous().transpose(0, 1)
    return inputs[0], tokens, tokens
