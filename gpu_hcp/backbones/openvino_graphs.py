"""SigLIP's towers as OpenVINO graphs in 8 bits, built straight from the checkpoint's weights.

Plain 8-bit activations ruin SigLIP, as a few channels are far larger than the rest. No photos are needed to avoid that:

- The residual stream is turned by a fixed rotation, which is folded into the weights on both sides (as in QuaRot).
  After a layer norm every channel is then close to a standard normal value, and one fixed range fits all.
- What attention and GELU give is scaled token by token, with zero on the grid.
- The first layer stays in floating point: alone, it would give more error than all the others.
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
"""Part of the cache's key: raise it with any change to a graph."""
NORMAL_RANGE = 4.2
LEAST_GELU = -0.17
GELU_ZERO = 15
"""The level, of 255, that stands for zero after GELU."""

Node = Any


class Affine(NamedTuple):
    """``x @ weight.T + bias``"""

    weight: np.ndarray
    bias: np.ndarray

    def then(self, other: "Affine") -> "Affine":
        return Affine(other.weight @ self.weight, other.weight @ self.bias + other.bias)


@dataclass
class TowerBuilder:
    """``weights(name)`` gives a float32 array of the tower, and ``config`` is its part of config.json."""

    weights: Callable[[str], np.ndarray]
    config: dict[str, Any]
    quantised: bool = True

    def __post_init__(self) -> None:
        if self.config.get("hidden_act", "gelu_pytorch_tanh") != "gelu_pytorch_tanh":
            raise ValueError(f"it has no graph for the activation {self.config['hidden_act']}")
        self._op = openvino().opset13
        self._width, self._heads = self.config.get("hidden_size", 768), self.config.get("num_attention_heads", 12)

    def image_encoder(self, spec: ModelSpec, count: int) -> Any:
        """uint8 [count, side, side, 3] to [count, 1 + grid², d]: the whole photo's embedding, then each cell's."""
        op, kernel = self._op, self.weights("embeddings.patch_embedding.weight")
        patch = kernel.shape[-1]
        grid = spec.input_side // patch
        pixels = op.parameter([count, spec.input_side, spec.input_side, 3], np.uint8)
        patches = op.transpose(self._shaped(pixels, count * grid, patch, grid, 3 * patch), np.array([0, 2, 1, 3]))
        # Pixels less 128 are exact in bfloat16.
        patches = op.subtract(op.convert(self._shaped(patches, count, grid * grid, -1), "f32"), self._constant(128))
        mean, deviation = (255 * np.tile(np.float32(part), patch * patch) for part in (spec.image_mean, spec.image_std))  # type: ignore[arg-type]
        kernel = kernel.transpose(0, 2, 3, 1).reshape(self._width, -1) / deviation
        embed = Affine(kernel, self.weights("embeddings.patch_embedding.bias") + kernel @ (128 - mean))
        positions = resized_positions(self.weights("embeddings.position_embedding.weight"), grid)
        stream = op.add(self._exact(patches, embed.then(self._turn)), self._constant(positions @ self._turn.weight.T))
        tokens = self._normalised(self._encoded(stream, count, grid * grid))
        return openvino().Model([self._pooled(tokens, count)], [pixels])

    def text_encoder(self, count: int) -> Any:
        """The tokens' embeddings, float32 [count, length, c], to the texts' [count, d]."""
        op, positions = self._op, self.weights("embeddings.position_embedding.weight")
        tokens = op.parameter([count, *positions.shape], np.float32)
        stream = self._exact(op.add(tokens, self._constant(positions)), self._turn)
        last = op.gather(self._encoded(stream, count, len(positions)), np.array([len(positions) - 1]), 1)
        head = self._after_norm("final_layer_norm", self._affine("head"))
        return openvino().Model([self._shaped(self._exact(self._normalised(last), head), count, -1)], [tokens])

    def _encoded(self, stream: Node, count: int, length: int) -> Node:
        op = self._op
        for number in range(self.config.get("num_hidden_layers", 12)):
            layer, exact, normalised = f"encoder.layers.{number}", not number, self._normalised(stream)
            parts = []
            for name in "qkv":
                projection = self._after_norm(f"{layer}.layer_norm1", self._affine(f"{layer}.self_attn.{name}_proj"))
                heads = self._shaped(self._of_normal(normalised, projection, exact), count, length, self._heads, -1)
                parts.append(op.transpose(heads, np.array([0, 2, 1, 3])))
            attended = op.transpose(op.scaled_dot_product_attention(*parts), np.array([0, 2, 1, 3]))
            attended = self._shaped(attended, count, length, self._width)
            out = self._affine(f"{layer}.self_attn.out_proj").then(self._turn)
            step = op.multiply(self._largest(op.abs(attended), 1e-6), self._constant(1 / 127))
            stream = op.add(stream, self._by_token(attended, out, step, 128, exact))
            stream = self._with_perceptron(stream, f"{layer}.layer_norm2", f"{layer}.mlp", exact)
        return stream

    def _with_perceptron(self, stream: Node, norm: str, name: str, exact: bool) -> Node:
        op, first = self._op, self._after_norm(norm, self._affine(f"{name}.fc1"))
        hidden = self._of_normal(self._normalised(stream), first, exact, gelu=True)
        levels = 255 - GELU_ZERO
        step = op.multiply(self._largest(hidden, -LEAST_GELU * levels / GELU_ZERO), self._constant(1 / levels))
        return op.add(
            stream, self._by_token(hidden, self._affine(f"{name}.fc2").then(self._turn), step, GELU_ZERO, exact)
        )

    def _pooled(self, tokens: Node, count: int) -> Node:
        """The attention-pooling head on all tokens, and on each alone, where its attention has nothing to choose."""
        op, heads, width = self._op, self._heads, self._width
        stacked = (np.split(self.weights(f"head.attention.in_proj_{part}"), 3) for part in Affine._fields)
        query, key, value = map(Affine, *stacked)
        key, value = (self._after_norm("post_layernorm", part) for part in (key, value))
        probe = query.weight @ self.weights("head.probe").ravel() + query.bias
        # The probe is constant, so a head's logit is one linear function of the token.
        asking = (probe[:, None] * key.weight).reshape(heads, -1, width).sum(1) / (width // heads) ** 0.5
        attention = op.softmax(op.matmul(tokens, self._constant(asking), False, True), 1)
        values = self._exact(tokens, value)
        weighted = op.multiply(self._shaped(values, count, -1, heads, width // heads), op.unsqueeze(attention, 3))
        whole = self._shaped(op.reduce_sum(weighted, np.array([1])), count, 1, width)
        out = self._affine("head.attention.out_proj").then(self._turn)
        stream = self._exact(op.concat([whole, values], 1), out)
        stream = self._with_perceptron(stream, "head.layernorm", "head.mlp", exact=False)
        return self._exact(stream, self._turn._replace(weight=self._turn.weight.T))

    @cached_property
    def _turn(self) -> Affine:
        """A rotation that leaves (1, ..., 1) where it is, so that it commutes with a layer norm."""
        starts = np.random.default_rng(0).standard_normal((2, self._width, self._width))
        starts[..., 0] = 1
        first, second = np.linalg.qr(starts).Q
        first[:, 0] = second[:, 0]
        return Affine((first @ second.T).astype(np.float32), np.zeros(self._width, np.float32))

    def _affine(self, name: str) -> Affine:
        return Affine(self.weights(f"{name}.weight"), self.weights(f"{name}.bias"))

    def _after_norm(self, norm: str, layer: Affine) -> Affine:
        """Takes the turned, normalised stream: the norm's scale and shift are folded in."""
        scale, shift = self._affine(norm)
        return Affine((layer.weight * scale) @ self._turn.weight.T, layer.weight @ shift + layer.bias)

    def _normalised(self, stream: Node) -> Node:
        return self._op.mvn(stream, np.array([2]), True, self.config.get("layer_norm_eps", 1e-6), "inside_sqrt")

    def _exact(self, values: Node, layer: Affine) -> Node:
        product = self._op.matmul(values, self._constant(layer.weight), False, True)
        return self._op.add(product, self._constant(layer.bias[None, None]))

    def _of_normal(self, values: Node, layer: Affine, exact: bool, gelu: bool = False) -> Node:
        if self.quantised and not exact:
            return self._in_bytes(values, layer, NORMAL_RANGE / 127, 128, gelu)
        product = self._exact(values, layer)
        return self._op.gelu(product, "tanh") if gelu else product

    def _by_token(self, values: Node, layer: Affine, step: Node, zero: int, exact: bool) -> Node:
        if exact or not self.quantised:
            return self._exact(values, layer)
        op = self._op
        steps = op.multiply(values, op.divide(self._constant(1), step))
        product = self._in_bytes(steps, layer._replace(bias=0 * layer.bias), 1.0, zero)
        return op.add(op.multiply(product, step), self._constant(layer.bias[None, None]))

    def _in_bytes(self, values: Node, layer: Affine, step: float, zero: int, gelu: bool = False) -> Node:
        """``values`` are rounded to ``step`` times a byte less ``zero``, and multiplied as whole numbers.

        It is written as a 1x1 convolution, as OpenVINO's matrix product has no fast kernel on AVX2.
        """
        op, scales = self._op, np.abs(layer.weight).max(1) / 127 + 1e-20
        whole = np.rint(layer.weight / scales[:, None]).astype(np.int8)
        count, length, _ = values.get_output_shape(0)
        limits = (self._constant([[[limit]]]) for limit in (-zero * step, (255 - zero) * step, 0, 255))
        rounded = self._shaped(op.fake_quantize(values, *limits, 256), count, 1, length, -1)
        weight = op.convert(op.constant(whole.reshape(*whole.shape, 1, 1)), "f32")
        weight = op.multiply(weight, self._constant(step * scales.reshape(-1, 1, 1, 1)))
        product = op.convolution(op.transpose(rounded, np.array([0, 3, 1, 2])), weight, [1, 1], [0, 0], [0, 0], [1, 1])
        product = op.add(
            product, self._constant((layer.bias - zero * step * scales * whole.sum(1)).reshape(1, -1, 1, 1))
        )
        product = op.gelu(product, "tanh") if gelu else product
        return self._shaped(op.transpose(product, np.array([0, 2, 3, 1])), count, length, -1)

    def _largest(self, values: Node, least: float) -> Node:
        return self._op.maximum(self._op.reduce_max(values, np.array([2]), True), self._constant(least))

    def _shaped(self, values: Node, *shape: int) -> Node:
        return self._op.reshape(values, np.array(shape), False)

    def _constant(self, values: Any) -> Node:
        return self._op.constant(np.asarray(values, np.float32, order="C"))
