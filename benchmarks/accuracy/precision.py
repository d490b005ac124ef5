"""Measures what each kind of arithmetic does to the tags of ``everyday/``'s test photos, beside float32.

It needs no GPU. bfloat16 and FP8 take the GPU's code path on the tests' simulated GPU, where each operation's result is
rounded as a GPU rounds it, and products are summed in float32. gpu-hcp does not run FP8: only this script has it.
"""

from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import gpu_hcp
from benchmarks.support.harness import at_most, data_folder, finish
from benchmarks.support.stand_ins import simulated_gpu
from gpu_hcp.backbones import torch_runtime
from gpu_hcp.backbones.siglip_weights import Affine, FoldedTower
from gpu_hcp.backbones.torch_siglip import SiglipImageTower
from gpu_hcp.core.metrics import mean_average_precision
from gpu_hcp.labels import read_labels
from gpu_hcp.model.gpu_runner import GpuRunner
from gpu_hcp.readers import Finder, LoaderOptions

FP8_MAX = torch.finfo(torch.float8_e4m3fn).max
FP8_SCALE = 4.0
"""The fixed factor on the inputs of products. After the rotation, nearly all of them are far below ``FP8_MAX`` / 4."""


class Float32Sums(TorchDispatchMode):
    """Computes bfloat16 products in float32 and rounds the result, which a CPU without bfloat16 does far quicker."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.overloadpacket.__name__
        if (
            not (name in ("mm", "bmm", "addmm", "addmm_") or "attention" in name)
            or arguments[0].dtype != torch.bfloat16
        ):
            return operation(*arguments, **(options or {}))
        result = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, arguments), **(options or {}))
        if name == "addmm_":
            return arguments[0].copy_(result)
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


def in_fp8(values: torch.Tensor, scale: float) -> torch.Tensor:
    return (values.float() * scale).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn).float() / scale


class Fp8Tower(SiglipImageTower):
    """Rounds both inputs of the layers' products to FP8, on rotated weights. As in int8, it spares the first layer."""

    def __init__(self, _: FoldedTower, spec, device: str, dtype: torch.dtype) -> None:
        tower = FoldedTower.of(spec.checkpoint, "vision", rotated=True)
        super().__init__(tower, spec, device, dtype)
        self._rotation = self._on_device(tower.rotation.weight)
        products = (each for layer in self._layers[1:] for each in (layer.qkv, layer.out, *layer.mlp))
        self._rounded = {id(each): in_fp8(each.weight, FP8_MAX / each.weight.abs().max().item()) for each in products}

    def __call__(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(part @ self._rotation for part in super().__call__(pixels))

    def _linear(self, values: torch.Tensor, layer: Affine) -> torch.Tensor:
        if id(layer) not in self._rounded:
            return super()._linear(values, layer)
        return (in_fp8(values, FP8_SCALE) @ self._rounded[id(layer)].T + layer.bias).to(values.dtype)

    def _norm_and_add_bias(self, stream: torch.Tensor, last: Affine) -> torch.Tensor:
        return self._norm(stream)  # ``_linear`` adds the bias.

    def _add_product(self, stream: torch.Tensor, values: torch.Tensor, layer: Affine) -> torch.Tensor:
        return stream.add_(self._linear(values, layer))


def scores_in(arithmetic: str, model: gpu_hcp.Model, photos: list) -> np.ndarray:
    on_gpu = arithmetic in ("bfloat16", "fp8")
    settings = {"GPU_HCP_DTYPE": "bfloat16" if on_gpu else "float32", "GPU_HCP_DECODE": "cores"}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict("os.environ", {} if arithmetic == "int8" else settings))
        if on_gpu:
            for context in (
                simulated_gpu(),
                mock.patch.object(GpuRunner, "_capture", return_value=None),
                Float32Sums(),
            ):
                stack.enter_context(context)
        if arithmetic == "fp8":
            stack.enter_context(mock.patch.object(torch_runtime, "SiglipImageTower", Fp8Tower))
        placed = gpu_hcp.Model(model.record, "cuda" if on_gpu else "cpu")
        return np.concatenate([batch.scores for batch in placed.score_batches(Finder(photos), LoaderOptions(8))])


def main() -> None:
    folder = data_folder() / "everyday"
    labels = read_labels(folder / "test.json")
    photos = [image.path for image in labels.images]
    model = gpu_hcp.train(method="zero-shot", vocabulary=folder / "words.txt", device="cpu")
    scores = {each: scores_in(each, model, photos) for each in ("float32", "int8", "bfloat16", "fp8")}
    truth, expected = labels.matrix(model.concepts), scores["float32"] >= model.thresholds
    figures = {
        each: {
            "map": mean_average_precision(found, truth),
            "confident_tags_changed": ((found >= model.thresholds) != expected).sum() / expected.sum(),
        }
        for each, found in scores.items()
    }
    gaps = {each: abs(figures[each]["map"] - figures["float32"]["map"]) for each in ("int8", "bfloat16")}
    finish("precision", figures, [at_most(f"{each}: mAP from float32's", gap, 0.005) for each, gap in gaps.items()])


if __name__ == "__main__":
    main()
