"""SigLIP's image tower as few torch operations on folded weights. It needs nothing from transformers.

A layer is four matrix products, one attention, two norms and two additions of a bias. On a GPU, GELU and the residual
additions happen in the products' epilogues, and each bias is added by a norm's kernel, so none of them makes a pass
over memory of its own.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpu_hcp.backbones import onednn
from gpu_hcp.backbones.siglip_weights import PIXEL_CENTRE, TANH_GELU, Affine, FoldedTower, Layer, Mlp
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.kernels import device_for_stage, load_kernel
from gpu_hcp.core.stages import Stage
from gpu_hcp_kernels import layer_norm

_CUDNN_BATCH_STEP = 64
"""cuDNN's attention builds a plan for each batch size, which can take longer than a batch. It gets only multiples."""
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class SiglipImageTower:
    """Embeds photos and their patches. ``torch.compile`` is not used, as it made this tower slower on a GPU."""

    def __init__(self, tower: FoldedTower, spec: ModelSpec, device: str, dtype: torch.dtype) -> None:
        self._heads, self._epsilon, self._device, self._dtype = tower.heads, tower.epsilon, device, dtype
        self._activation = None if tower.activation == TANH_GELU else _activation_named(tower.activation)
        self._is_packed = device == "cpu" and dtype == torch.bfloat16 and onednn.has_bfloat16()
        can_fuse = dtype == torch.bfloat16 and layer_norm.fits(tower.width)
        is_fused = can_fuse and device_for_stage(Stage.LAYER_NORMS, device) != "cpu"
        self._fused_norm = load_kernel("layer_norm", "norm_and_add", device) if is_fused else None
        self._patch, (kernel, positions) = tower.patch_embedding(spec)
        self._kernel, self._positions = self._on_device(kernel), self._on_device(positions)
        self._layers: list[Layer] = list(map(self._on_device, tower.layers()))
        self._head = self._on_device(tower.pooling_head())

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings [n, d] and [n, grid², d] of uint8 [n, side, side, 3]. They are not yet normalised."""
        count, patch, grid = len(pixels), self._patch, pixels.shape[1] // self._patch
        cropped = pixels[:, : grid * patch, : grid * patch].reshape(count, grid, patch, grid, 3 * patch)
        patches = cropped.transpose(2, 3).to(self._dtype, memory_format=torch.contiguous_format).sub_(PIXEL_CENTRE)
        # The residual stream is one matrix [n * grid², width], so that each product is a single call.
        stream = self._positions.repeat(count, 1).addmm_(patches.view(count * grid * grid, -1), self._kernel.T)
        with sdpa_kernel(_WITHOUT_CUDNN) if pixels.is_cuda and count % _CUDNN_BATCH_STEP else nullcontext():
            for layer in self._layers:
                stream = self._layer(stream, layer, count)
        return self._pooling_head(self._norm(stream), count)

    def _layer(self, stream: Tensor, layer: Layer, count: int) -> Tensor:
        normalised = self._norm_and_add_bias(stream, layer.out)
        qkv = self._linear(normalised, layer.qkv).view(count, len(stream) // count, 3, self._heads, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(query, key, value)
        stream = self._add_product(stream, attended.transpose(1, 2).reshape(stream.shape), layer.out)
        return self._add_mlp(stream, layer.mlp)

    def _pooling_head(self, tokens: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Apply the attention-pooling head to each photo's tokens together, and to each token alone."""
        head, by_photo = self._head, tokens.unflatten(0, (count, -1))
        means = (by_photo @ head.probe.T).softmax(1).mT @ by_photo
        values = (means.transpose(0, 1) @ head.values).transpose(0, 1).flatten(1)
        whole = self._add_mlp(self._linear(values, head.out), head.mlp)
        return whole, self._add_mlp(self._linear(tokens, head.alone), head.mlp).view(by_photo.shape)

    def _add_mlp(self, stream: Tensor, mlp: Mlp) -> Tensor:
        hidden = self._activated_linear(self._norm_and_add_bias(stream, mlp.down), mlp.up)
        return self._add_product(stream, hidden, mlp.down)

    def _norm_and_add_bias(self, stream: Tensor, last: Affine) -> Tensor:
        """Start a block: return the normalised stream, and then add the bias of the block's ``last`` layer to it.

        Through torch, a product's epilogue can add either a bias or a matrix. The bias is the cheaper to add apart.
        """
        if self._fused_norm:
            return self._fused_norm(stream, last.bias, self._epsilon)
        normalised = self._norm(stream)
        if not self._is_packed:  # oneDNN's product adds the bias itself.
            stream += last.bias
        return normalised

    def _norm(self, stream: Tensor) -> Tensor:
        return F.layer_norm(stream, stream.shape[1:], eps=self._epsilon)

    def _linear(self, values: Tensor, layer: Affine) -> Tensor:
        return onednn.linear(*layer, None, values) if self._is_packed else F.linear(values, *layer)

    def _activated_linear(self, values: Tensor, layer: Affine) -> Tensor:
        if self._activation:
            return self._activation(self._linear(values, layer))
        if self._is_packed:
            return onednn.linear(*layer, "tanh", values)
        if values.is_cuda:  # cuBLAS's epilogue is GELU's tanh form. On a CPU, this function applies the other form.
            return torch._addmm_activation(layer.bias, values, layer.weight.T, use_gelu=True)
        return F.gelu(self._linear(values, layer), approximate="tanh")

    def _add_product(self, stream: Tensor, values: Tensor, layer: Affine) -> Tensor:
        """End a block that ``_norm_and_add_bias`` started: add its last layer's product to ``stream``, in place."""
        if self._is_packed:
            return stream.add_(self._linear(values, layer))
        return stream.addmm_(values, layer.weight.T)

    def _on_device(self, part: Any) -> Any:
        """Return an array, or a named tuple of them, as tensors of the tower's type on its device."""
        if isinstance(part, np.ndarray):
            return torch.from_numpy(np.ascontiguousarray(part)).to(self._device).to(self._dtype)
        moved = type(part)(*map(self._on_device, part))
        if isinstance(moved, Affine) and self._is_packed:
            return moved._replace(weight=onednn.packed(moved.weight))
        return moved


def _activation_named(name: str) -> Callable[[Tensor], Tensor]:
    """Return the activation of an unusual checkpoint."""
    from transformers.activations import get_activation

    return get_activation(name)
