"""Folds a SigLIP checkpoint's weights into the fewest matrix products, for both the OpenVINO and the torch runtime.

- The normalisation of pixel values is folded into the patch embedding.
- Each layer norm's scale and shift are folded into the product that follows it, and q, k and v become one product.
- The pooling head's probe is constant, so its attention logits become one product with the tokens.
- For 8-bit arithmetic, the residual stream can be multiplied by a fixed rotation, which is folded into the weights on
  both sides (as in QuaRot). SigLIP has a few channels that are far larger than the rest. After the rotation and a layer
  norm, every channel is close to standard normal, so one fixed range fits all.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.backbones.checkpoint import Checkpoint
from gpu_hcp.backbones.spec import ModelSpec

PIXEL_CENTRE = 128
"""It is subtracted from pixel values before the patch embedding. The differences are exact in bfloat16."""
TANH_GELU = "gelu_pytorch_tanh"


class Affine(NamedTuple):
    """The affine map ``x @ weight.T + bias``."""

    weight: Any
    bias: Any

    def then(self, other: "Affine") -> "Affine":
        """Return the map that applies this one and then ``other``."""
        return Affine(other.weight @ self.weight, other.weight @ self.bias + other.bias)


class Mlp(NamedTuple):
    """A feed-forward block: ``stream += down(activation(up(normalised(stream))))``."""

    up: Affine
    down: Affine


class Layer(NamedTuple):
    """A transformer layer: ``stream += out(attention(qkv(normalised(stream))))``, and then ``mlp``."""

    qkv: Affine
    out: Affine
    mlp: Mlp


class PoolingHead(NamedTuple):
    """The attention-pooling head, which reads the last layer's normalised tokens and starts a new residual stream."""

    probe: Any
    """[heads, width]: a token's attention logits are its products with these rows."""
    values: Any
    """[heads, width, width / heads]: from each head's weighted mean of the tokens to its value."""
    out: Affine
    """From the joined values to the stream."""
    alone: Affine
    """From one token to the stream, if the head attends to that token alone."""
    mlp: Mlp


class FoldedTower:
    """The folded weights of the image or the text tower, as float32 arrays. They are read and folded on demand.

    ``weights(name)`` returns an array of the tower, and ``config`` is the tower's part of config.json.
    """

    def __init__(self, weights: Callable[[str], np.ndarray], config: dict[str, Any], rotated: bool) -> None:
        self._weights, self._rotated = weights, rotated
        self.width, self.heads = config.get("hidden_size", 768), config.get("num_attention_heads", 12)
        self.depth, self.epsilon = config.get("num_hidden_layers", 12), config.get("layer_norm_eps", 1e-6)
        self.activation = config.get("hidden_act", TANH_GELU)

    @classmethod
    def of(cls, checkpoint: Checkpoint, part: str, rotated: bool) -> "FoldedTower":
        """Read the ``vision`` or ``text`` tower of a checkpoint that has its weights in one file."""
        config = checkpoint.settings("config.json")[f"{part}_config"]
        return cls(lambda name: checkpoint.weight(f"{part}_model.{name}"), config, rotated)

    @classmethod
    def of_module(cls, module: Any, rotated: bool) -> "FoldedTower":
        """Read a tower that transformers has loaded, on the CPU and in float32."""
        weights = module.state_dict()
        return cls(lambda name: weights[name].numpy(), module.config.to_dict(), rotated)

    @cached_property
    def rotation(self) -> Affine | None:
        """The rotation of the residual stream, if any. It leaves (1, ..., 1) fixed, so it commutes with layer norms."""
        if not self._rotated:
            return None
        starts = np.random.default_rng(0).standard_normal((2, self.width, self.width))
        starts[..., 0] = 1
        first, second = np.linalg.qr(starts).Q
        first[:, 0] = second[:, 0]
        return Affine((first @ second.T).astype(np.float32), np.zeros(self.width, np.float32))

    def patch_embedding(self, spec: ModelSpec) -> tuple[int, Affine]:
        """Return a patch's side, and the map from its pixels [side * side * 3], less ``PIXEL_CENTRE``, to the stream.

        The map's bias is [grid², width], as it includes each patch's position embedding.
        """
        kernel, bias = self._affine("embeddings.patch_embedding")
        side = kernel.shape[-1]
        mean, deviation = (255 * np.tile(np.array(part, "f4"), side**2) for part in (spec.image_mean, spec.image_std))
        kernel = kernel.transpose(0, 2, 3, 1).reshape(self.width, -1) / deviation
        positions = resized_positions(self.positions(), spec.input_side // side)
        biases = positions + bias + kernel @ (PIXEL_CENTRE - mean)
        weight, biases = self._into_stream(Affine(kernel, biases.T))
        return side, Affine(weight, biases.T)

    def positions(self) -> np.ndarray:
        """Return the checkpoint's position embeddings [length, width], which are not rotated."""
        return self._weights("embeddings.position_embedding.weight")

    def layers(self) -> Iterator[Layer]:
        for number in range(self.depth):
            name = f"encoder.layers.{number}"
            parts = [self._affine(f"{name}.self_attn.{part}_proj") for part in "qkv"]
            qkv = Affine(*map(np.concatenate, zip(*parts, strict=True)))
            yield Layer(
                self._after_norm(f"{name}.layer_norm1", qkv),
                self._into_stream(self._affine(f"{name}.self_attn.out_proj")),
                self._mlp(f"{name}.layer_norm2", f"{name}.mlp"),
            )

    def pooling_head(self) -> PoolingHead:
        """Return the image tower's head. Its output is still rotated."""
        stacked = (np.split(self._weights(f"head.attention.in_proj_{part}"), 3) for part in Affine._fields)
        query, key, value = map(Affine, *stacked)
        key, value = (self._after_norm("post_layernorm", part) for part in (key, value))
        probe = query.weight @ self._weights("head.probe").ravel() + query.bias
        by_head = self.heads, self.width // self.heads, self.width
        out = self._into_stream(self._affine("head.attention.out_proj"))
        alone = value.then(out)
        # The attention weights sum to 1, so the values' bias passes through, and the keys' bias has no effect.
        return PoolingHead(
            (probe[:, None] * key.weight).reshape(by_head).sum(1) / by_head[1] ** 0.5,
            value.weight.reshape(by_head).mT,
            Affine(out.weight, alone.bias),
            alone,
            self._mlp("head.layernorm", "head.mlp"),
        )

    def text_head(self) -> Affine:
        """Return the map from the text tower's last normalised token to the embedding."""
        return self._after_norm("final_layer_norm", self._affine("head"))

    def _mlp(self, norm: str, name: str) -> Mlp:
        return Mlp(self._after_norm(norm, self._affine(f"{name}.fc1")), self._into_stream(self._affine(f"{name}.fc2")))

    def _after_norm(self, norm: str, layer: Affine) -> Affine:
        """Return ``layer`` with the layer norm's scale and shift, and the inverse rotation, folded into it."""
        scale, shift = self._affine(norm)
        weight = layer.weight * scale
        return Affine(weight @ self.rotation.weight.T if self.rotation else weight, layer.weight @ shift + layer.bias)

    def _into_stream(self, layer: Affine) -> Affine:
        """Return ``layer`` followed by the rotation."""
        return Affine(*(self.rotation.weight @ part for part in layer)) if self.rotation else layer

    def _affine(self, name: str) -> Affine:
        return Affine(self._weights(f"{name}.weight"), self._weights(f"{name}.bias"))


def resized_positions(table: np.ndarray, grid: int) -> np.ndarray:
    """Resize position embeddings [g², c] to [grid², c]. Nearest neighbours tag better than interpolation does."""
    old = round(len(table) ** 0.5)
    nearest = (2 * np.arange(grid) + 1) * old // (2 * grid)
    return table[(old * nearest[:, None] + nearest).ravel()]
