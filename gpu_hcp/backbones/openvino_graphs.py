"""Builds SigLIP's image and text towers as int8 OpenVINO graphs, directly from the checkpoint's weights.

Naive int8 activations ruin SigLIP, as a few channels are far larger than the rest. Three measures avoid that without
any calibration data:

- The residual stream is multiplied by a fixed rotation, which is folded into the weights on both sides (as in QuaRot).
  After a layer norm, every channel is then close to standard normal, so one fixed range fits all.
- The outputs of attention and GELU are quantised with a scale for each token, and zero is represented exactly.
- The first layer stays in floating point, because it alone would cause more error than all the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.backbones.openvino_import import openvino
from gpu_hcp.backbones.runtime import resized_positions
from gpu_hcp.backbones.spec import ModelSpec

VERSION = 1
"""Part of the cache key of compiled graphs. Raise it whenever a graph changes."""
NORMAL_RANGE = 4.2
"""The output of a layer norm is quantised within this many standard deviations of zero."""
GELU_MINIMUM = -0.17
GELU_ZERO = 15
"""The zero point, out of 255, of quantised GELU outputs."""

Node = Any


class Affine(NamedTuple):
    """The affine map ``x @ weight.T + bias``."""

    weight: np.ndarray
    bias: np.ndarray

    def then(self, other: "Affine") -> "Affine":
        """Return the map that applies this one and then ``other``."""
        return Affine(other.weight @ self.weight, other.weight @ self.bias + other.bias)


@dataclass
class TowerBuilder:
    """Builds the graph of one tower.

    ``weights(name)`` returns a float32 array of the tower, and ``config`` is the tower's part of config.json. Without
    ``quantised``, the same graph is built in floating point, as a reference.
    """

    weights: Callable[[str], np.ndarray]
    config: dict[str, Any]
    quantised: bool = True

    def __post_init__(self) -> None:
        if self.config.get("hidden_act", "gelu_pytorch_tanh") != "gelu_pytorch_tanh":
            raise ValueError(f"it has no graph for the activation {self.config['hidden_act']}")
        self._op = openvino().opset13
        self._width, self._heads = self.config.get("hidden_size", 768), self.config.get("num_attention_heads", 12)

    def image_encoder(self, spec: ModelSpec, count: int) -> Any:
        """Return a graph from uint8 [count, side, side, 3] to [count, 1 + grid², d]: image, then patch embeddings."""
        op, kernel = self._op, self.weights("embeddings.patch_embedding.weight")
        patch = kernel.shape[-1]
        grid = spec.input_side // patch
        pixels = op.parameter([count, spec.input_side, spec.input_side, 3], np.uint8)
        patches = op.transpose(self._reshape(pixels, count * grid, patch, grid, 3 * patch), np.array([0, 2, 1, 3]))
        # Pixel values minus 128 are exact in bfloat16.
        patches = op.subtract(op.convert(self._reshape(patches, count, grid * grid, -1), "f32"), self._constant(128))
        mean, deviation = (255 * np.tile(np.float32(part), patch * patch) for part in (spec.image_mean, spec.image_std))  # type: ignore[arg-type]
        kernel = kernel.transpose(0, 2, 3, 1).reshape(self._width, -1) / deviation
        embed = Affine(kernel, self.weights("embeddings.patch_embedding.bias") + kernel @ (128 - mean))
        positions = resized_positions(self.weights("embeddings.position_embedding.weight"), grid)
        stream = op.add(
            self._float_linear(patches, embed.then(self._rotation)), self._constant(positions @ self._rotation.weight.T)
        )
        tokens = self._layer_norm(self._encoder_layers(stream, count, grid * grid))
        return openvino().Model([self._pooling_head(tokens, count)], [pixels])

    def text_encoder(self, count: int) -> Any:
        """Return a graph from token embeddings, float32 [count, length, c], to text embeddings [count, d]."""
        op, positions = self._op, self.weights("embeddings.position_embedding.weight")
        tokens = op.parameter([count, *positions.shape], np.float32)
        stream = self._float_linear(op.add(tokens, self._constant(positions)), self._rotation)
        last = op.gather(self._encoder_layers(stream, count, len(positions)), np.array([len(positions) - 1]), 1)
        head = self._fold_norm("final_layer_norm", self._affine("head"))
        return openvino().Model([self._reshape(self._float_linear(self._layer_norm(last), head), count, -1)], [tokens])

    def _encoder_layers(self, stream: Node, count: int, length: int) -> Node:
        """Apply all transformer layers to the rotated residual stream [count, length, width]."""
        op = self._op
        for number in range(self.config.get("num_hidden_layers", 12)):
            layer, in_float = f"encoder.layers.{number}", number == 0
            normalised = self._layer_norm(stream)
            parts = []
            for name in "qkv":
                projection = self._fold_norm(f"{layer}.layer_norm1", self._affine(f"{layer}.self_attn.{name}_proj"))
                heads = self._reshape(
                    self._static_linear(normalised, projection, in_float), count, length, self._heads, -1
                )
                parts.append(op.transpose(heads, np.array([0, 2, 1, 3])))
            attended = op.transpose(op.scaled_dot_product_attention(*parts), np.array([0, 2, 1, 3]))
            attended = self._reshape(attended, count, length, self._width)
            out = self._affine(f"{layer}.self_attn.out_proj").then(self._rotation)
            step = op.multiply(self._token_max(op.abs(attended), 1e-6), self._constant(1 / 127))
            stream = op.add(stream, self._per_token_linear(attended, out, step, 128, in_float))
            stream = self._add_mlp(stream, f"{layer}.layer_norm2", f"{layer}.mlp", in_float)
        return stream

    def _add_mlp(self, stream: Node, norm: str, name: str, in_float: bool) -> Node:
        op, first = self._op, self._fold_norm(norm, self._affine(f"{name}.fc1"))
        hidden = self._static_linear(self._layer_norm(stream), first, in_float, gelu=True)
        levels = 255 - GELU_ZERO
        step = op.multiply(self._token_max(hidden, -GELU_MINIMUM * levels / GELU_ZERO), self._constant(1 / levels))
        return op.add(
            stream,
            self._per_token_linear(hidden, self._affine(f"{name}.fc2").then(self._rotation), step, GELU_ZERO, in_float),
        )

    def _pooling_head(self, tokens: Node, count: int) -> Node:
        """Apply the attention-pooling head to all tokens together, and to each alone, where attention is trivial."""
        op, heads, width = self._op, self._heads, self._width
        stacked = (np.split(self.weights(f"head.attention.in_proj_{part}"), 3) for part in Affine._fields)
        query, key, value = map(Affine, *stacked)
        key, value = (self._fold_norm("post_layernorm", part) for part in (key, value))
        probe = query.weight @ self.weights("head.probe").ravel() + query.bias
        # The probe is constant, so a head's logit is one linear function of the token.
        probe_weights = (probe[:, None] * key.weight).reshape(heads, -1, width).sum(1) / (width // heads) ** 0.5
        attention = op.softmax(op.matmul(tokens, self._constant(probe_weights), False, True), 1)
        values = self._float_linear(tokens, value)
        weighted = op.multiply(self._reshape(values, count, -1, heads, width // heads), op.unsqueeze(attention, 3))
        pooled = self._reshape(op.reduce_sum(weighted, np.array([1])), count, 1, width)
        out = self._affine("head.attention.out_proj").then(self._rotation)
        stream = self._float_linear(op.concat([pooled, values], 1), out)
        stream = self._add_mlp(stream, "head.layernorm", "head.mlp", in_float=False)
        return self._float_linear(stream, self._rotation._replace(weight=self._rotation.weight.T))

    @cached_property
    def _rotation(self) -> Affine:
        """A rotation that leaves (1, ..., 1) fixed, so that it commutes with a layer norm."""
        starts = np.random.default_rng(0).standard_normal((2, self._width, self._width))
        starts[..., 0] = 1
        first, second = np.linalg.qr(starts).Q
        first[:, 0] = second[:, 0]
        return Affine((first @ second.T).astype(np.float32), np.zeros(self._width, np.float32))

    def _affine(self, name: str) -> Affine:
        return Affine(self.weights(f"{name}.weight"), self.weights(f"{name}.bias"))

    def _fold_norm(self, norm: str, layer: Affine) -> Affine:
        """Return ``layer`` with the inverse rotation and the layer norm's scale and shift folded into it."""
        scale, shift = self._affine(norm)
        return Affine((layer.weight * scale) @ self._rotation.weight.T, layer.weight @ shift + layer.bias)

    def _layer_norm(self, stream: Node) -> Node:
        """Normalise each token, without the learned scale and shift."""
        return self._op.mvn(stream, np.array([2]), True, self.config.get("layer_norm_eps", 1e-6), "inside_sqrt")

    def _float_linear(self, values: Node, layer: Affine) -> Node:
        product = self._op.matmul(values, self._constant(layer.weight), False, True)
        return self._op.add(product, self._constant(layer.bias[None, None]))

    def _static_linear(self, values: Node, layer: Affine, in_float: bool, gelu: bool = False) -> Node:
        """Apply a linear layer to a layer norm's output, which is quantised with the fixed ``NORMAL_RANGE``."""
        if self.quantised and not in_float:
            return self._int8_linear(values, layer, NORMAL_RANGE / 127, 128, gelu)
        product = self._float_linear(values, layer)
        return self._op.gelu(product, "tanh") if gelu else product

    def _per_token_linear(self, values: Node, layer: Affine, step: Node, zero: int, in_float: bool) -> Node:
        """Apply a linear layer to values that are quantised with one ``step`` [count, length, 1] for each token."""
        if in_float or not self.quantised:
            return self._float_linear(values, layer)
        op = self._op
        steps = op.multiply(values, op.divide(self._constant(1), step))
        product = self._int8_linear(steps, layer._replace(bias=0 * layer.bias), 1.0, zero)
        return op.add(op.multiply(product, step), self._constant(layer.bias[None, None]))

    def _int8_linear(self, values: Node, layer: Affine, step: float, zero: int, gelu: bool = False) -> Node:
        """Apply a linear layer in integers, with ``values`` quantised to ``step * (byte - zero)``.

        It is written as a 1x1 convolution, as OpenVINO's matrix product has no fast kernel on AVX2.
        """
        op, scales = self._op, np.abs(layer.weight).max(1) / 127 + 1e-20
        int8_weight = np.rint(layer.weight / scales[:, None]).astype(np.int8)
        count, length, _ = values.get_output_shape(0)
        limits = (self._constant([[[limit]]]) for limit in (-zero * step, (255 - zero) * step, 0, 255))
        rounded = self._reshape(op.fake_quantize(values, *limits, 256), count, 1, length, -1)
        weight = op.convert(op.constant(int8_weight.reshape(*int8_weight.shape, 1, 1)), "f32")
        weight = op.multiply(weight, self._constant(step * scales.reshape(-1, 1, 1, 1)))
        product = op.convolution(op.transpose(rounded, np.array([0, 3, 1, 2])), weight, [1, 1], [0, 0], [0, 0], [1, 1])
        product = op.add(
            product, self._constant((layer.bias - zero * step * scales * int8_weight.sum(1)).reshape(1, -1, 1, 1))
        )
        product = op.gelu(product, "tanh") if gelu else product
        return self._reshape(op.transpose(product, np.array([0, 2, 3, 1])), count, length, -1)

    def _token_max(self, values: Node, floor: float) -> Node:
        return self._op.maximum(self._op.reduce_max(values, np.array([2]), True), self._constant(floor))

    def _reshape(self, values: Node, *shape: int) -> Node:
        return self._op.reshape(values, np.array(shape), False)

    def _constant(self, values: Any) -> Node:
        return self._op.constant(np.asarray(values, np.float32, order="C"))
