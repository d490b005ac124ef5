"""Builds SigLIP's image and text towers as int8 OpenVINO graphs, from their folded and rotated weights.

Naive int8 activations ruin SigLIP. Three measures avoid that without any calibration data:

- After the rotation that ``siglip_weights`` describes, one fixed range fits the output of every layer norm.
- The outputs of attention and GELU are quantised with a scale for each token, and zero is represented exactly.
- The first layer stays in floating point after its attention, because that would cause more error than all the rest.
"""

from typing import Any

import numpy as np

from gpu_hcp.backbones.openvino_import import openvino
from gpu_hcp.backbones.siglip_weights import PIXEL_CENTRE, TANH_GELU, Affine, FoldedTower, Mlp
from gpu_hcp.backbones.spec import ModelSpec

VERSION = 2
"""Part of the cache key of compiled graphs. Raise it whenever a graph changes."""
NORMAL_RANGE = 4.2
"""The output of a layer norm is quantised within this many standard deviations of zero."""
GELU_MINIMUM = -0.17
GELU_ZERO = 15
"""The zero point, out of 255, of quantised GELU outputs."""

Node = Any


class TowerBuilder:
    """Builds the graph of one tower. Without ``quantised``, the same graph is in floating point, as a reference."""

    def __init__(self, tower: FoldedTower, quantised: bool = True) -> None:
        if tower.activation != TANH_GELU:
            raise ValueError(f"it has no graph for the activation {tower.activation}")
        assert tower.rotation is not None
        self._tower, self._rotation, self._quantised, self._op = tower, tower.rotation, quantised, openvino().opset13

    def image_encoder(self, spec: ModelSpec, count: int) -> Any:
        """Return a graph from uint8 [count, side, side, 3] to [count, 1 + grid², d]: image, then patch embeddings."""
        op, (patch, embedding) = self._op, self._tower.patch_embedding(spec)
        grid = spec.input_side // patch
        pixels = op.parameter([count, spec.input_side, spec.input_side, 3], np.uint8)
        patches = op.transpose(self._reshape(pixels, count * grid, patch, grid, 3 * patch), np.array([0, 2, 1, 3]))
        patches = op.convert(self._reshape(patches, count, grid * grid, -1), "f32")
        stream = self._float_linear(op.subtract(patches, self._constant(PIXEL_CENTRE)), embedding)
        tokens = self._layer_norm(self._encoder_layers(stream))
        return openvino().Model([self._pooling_head(tokens, count)], [pixels])

    def text_encoder(self) -> Any:
        """Return a graph from one text's token embeddings, float32 [1, length, c], to its embedding [1, d]."""
        op, positions = self._op, self._tower.positions()
        tokens = op.parameter([1, *positions.shape], np.float32)
        stream = self._float_linear(op.add(tokens, self._constant(positions)), self._rotation)
        last = self._layer_norm(self._encoder_layers(stream, only_last_token=True))
        return openvino().Model([self._reshape(self._float_linear(last, self._tower.text_head()), 1, -1)], [tokens])

    def _encoder_layers(self, stream: Node, only_last_token: bool = False) -> Node:
        """Apply all transformer layers to the residual stream [count, length, width].

        With ``only_last_token``, the result has that token alone, which saves most of the last layer's work.
        """
        op = self._op
        for number, layer in enumerate(self._tower.layers()):
            in_float = number == 0 or not self._quantised
            attended = self._attention(self._layer_norm(stream), layer.qkv)
            if only_last_token and number == self._tower.depth - 1:
                last = np.array([stream.get_output_shape(0)[1] - 1])
                stream, attended = op.gather(stream, last, 1), op.gather(attended, last, 1)
            step = op.multiply(self._token_max(op.abs(attended), 1e-6), self._constant(1 / 127))
            stream = op.add(stream, self._per_token_linear(attended, layer.out, step, 128, in_float))
            stream = self._add_mlp(stream, layer.mlp, in_float)
        return stream

    def _attention(self, normalised: Node, qkv: Affine) -> Node:
        """Return the heads' joined outputs. On a CPU, three products are quicker than one that must then be split."""
        op, (count, length, width), parts = self._op, normalised.get_output_shape(0), []
        for projection in map(Affine, np.split(qkv.weight, 3), np.split(qkv.bias, 3)):
            projected = self._static_linear(normalised, projection, in_float=not self._quantised)
            by_head = self._reshape(projected, count, length, self._tower.heads, -1)
            parts.append(op.transpose(by_head, np.array([0, 2, 1, 3])))
        attended = op.transpose(op.scaled_dot_product_attention(*parts), np.array([0, 2, 1, 3]))
        return self._reshape(attended, count, length, width)

    def _add_mlp(self, stream: Node, mlp: Mlp, in_float: bool) -> Node:
        op, levels = self._op, 255 - GELU_ZERO
        hidden = self._static_linear(self._layer_norm(stream), mlp.up, in_float)
        # GELU hardly changes a token's largest value. Taking that first lets GELU and the rounding be one pass.
        step = op.multiply(self._token_max(hidden, -GELU_MINIMUM * levels / GELU_ZERO), self._constant(1 / levels))
        return op.add(stream, self._per_token_linear(self._gelu(hidden), mlp.down, step, GELU_ZERO, in_float))

    def _gelu(self, values: Node) -> Node:
        """Apply GELU's tanh form, rewritten with one exponential. On AVX2, OpenVINO's own takes four times as long."""
        op, slope = self._op, -2 * (2 / np.pi) ** 0.5
        cubic = op.add(
            op.multiply(op.multiply(values, values), self._constant(0.044715 * slope)), self._constant(slope)
        )
        return op.divide(values, op.add(op.exp(op.multiply(values, cubic)), self._constant(1)))

    def _pooling_head(self, tokens: Node, count: int) -> Node:
        """Apply the attention-pooling head to all tokens together, and to each alone."""
        op, head, in_float = self._op, self._tower.pooling_head(), not self._quantised
        attention = op.softmax(op.matmul(tokens, self._constant(head.probe), False, True), 1)
        means = op.unsqueeze(op.matmul(attention, tokens, True, False), 2)
        values = self._reshape(op.matmul(means, self._constant(head.values[None]), False, False), count, 1, -1)
        stream = op.concat([self._float_linear(values, head.out), self._static_linear(tokens, head.alone, in_float)], 1)
        inverse_rotation = self._rotation._replace(weight=self._rotation.weight.T)
        return self._float_linear(self._add_mlp(stream, head.mlp, in_float), inverse_rotation)

    def _layer_norm(self, stream: Node) -> Node:
        """Normalise each token, without the learned scale and shift."""
        return self._op.mvn(stream, np.array([2]), True, self._tower.epsilon, "inside_sqrt")

    def _float_linear(self, values: Node, layer: Affine) -> Node:
        product = self._op.matmul(values, self._constant(layer.weight), False, True)
        return self._op.add(product, self._constant(np.array(layer.bias, ndmin=3)))

    def _static_linear(self, values: Node, layer: Affine, in_float: bool) -> Node:
        """Apply a linear layer to a layer norm's output, which is quantised with the fixed ``NORMAL_RANGE``."""
        if in_float:
            return self._float_linear(values, layer)
        return self._int8_linear(values, layer, NORMAL_RANGE / 127, 128)

    def _per_token_linear(self, values: Node, layer: Affine, step: Node, zero: int, in_float: bool) -> Node:
        """Apply a linear layer to values that are quantised with one ``step`` [count, length, 1] for each token."""
        if in_float:
            return self._float_linear(values, layer)
        op = self._op
        steps = op.multiply(values, op.divide(self._constant(1), step))
        product = self._int8_linear(steps, layer._replace(bias=0 * layer.bias), 1.0, zero)
        return op.add(op.multiply(product, step), self._constant(layer.bias[None, None]))

    def _int8_linear(self, values: Node, layer: Affine, step: float, zero: int) -> Node:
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
        return self._reshape(op.transpose(product, np.array([0, 2, 3, 1])), count, length, -1)

    def _token_max(self, values: Node, floor: float) -> Node:
        return self._op.maximum(self._op.reduce_max(values, np.array([2]), True), self._constant(floor))

    def _reshape(self, values: Node, *shape: int) -> Node:
        return self._op.reshape(values, np.array(shape), False)

    def _constant(self, values: Any) -> Node:
        return self._op.constant(np.asarray(values, np.float32, order="C"))
