"""Estimates the most photos a second that an H100 could tag, by tracing the model's real operations. It needs no GPU.

The default model runs on tensors with shapes but no values. Each operation is charged a launch, and the longer of the
times for its FLOPs and for reading and writing its tensors once. That is a roofline model, so the result is a ceiling
and no measurement. It leaves out decoding, and the time that the small-matrix kernels spend in shared memory.
"""

from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from math import prod
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gpu_hcp
from benchmarks.support.harness import at_least, check, finish, show_table
from benchmarks.support.stand_ins import from_tests
from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.backbones.runtime_choice import ChosenRuntime
from gpu_hcp.features.names import REGIONS
from gpu_hcp.index.tags import KEPT_SCORES
from gpu_hcp.model.pipeline import GPU_BATCHES, Pipeline, ScoringOptions
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp_kernels.raw import Program

H100 = {"bfloat16_flops": 700e12, "attention_flops": 350e12, "float32_flops": 50e12, "bytes": 3e12, "launch": 2e-6}
"""Rates a second that good kernels sustain, and the seconds of a launch in a graph.

The data sheet's peaks for the SXM model are 989 TFLOP/s in bfloat16, 67 in float32, and 3.35 TB/s.
"""
BATCH, TARGETS = GPU_BATCHES[1], {"balanced": 12_000, "fast": 22_000, "accurate": None}
PRODUCTS = {"mm", "bmm", "mv", "addmm", "addmm_", "baddbmm", "_addmm_activation"}
GATHERS = {"index", "index_select", "gather"}
FREE = {"empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view", "device"}


def footprint(tensor: torch.Tensor) -> int:
    """Return a tensor's bytes, without counting twice what is broadcast."""
    return tensor.element_size() * prod(size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step)


class Trace(TorchDispatchMode):
    """Adds up the launches, bytes, FLOPs and seconds of each stage, and the seconds of each kind of operation."""

    def __init__(self) -> None:
        super().__init__()
        self.stage, self.totals, self.operations = "scores and sketch", defaultdict(Counter), Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result, name = operation(*arguments, **(options or {})), operation.overloadpacket.__name__
        if operation.is_view or name in FREE:
            return result
        inputs, outputs = (
            [leaf for leaf in tree_leaves(part) if torch.is_tensor(leaf)] for part in (arguments, result)
        )
        flops, rate = 0, H100["float32_flops"]
        if name in PRODUCTS:
            flops = 2 * outputs[0].numel() * inputs[-2].shape[-1]
            rate = H100["bfloat16_flops"] if outputs[0].dtype == torch.bfloat16 else rate
        elif name == "convolution":
            flops, rate = 2 * outputs[0].numel() * inputs[1][0].numel(), H100["bfloat16_flops"]
        elif "attention" in name:
            flops, rate, outputs = 4 * inputs[0].numel() * inputs[1].shape[2], H100["attention_flops"], outputs[:1]
        elif name in GATHERS:
            inputs[0] = outputs[0]
        elif name == "scatter_":
            inputs = outputs = inputs[1:]
        self.charge(name, inputs + outputs, flops, rate)
        return result

    def charge(self, name: str, tensors: list[torch.Tensor], flops: int = 0, rate: float = 1.0) -> None:
        size = sum(map(footprint, tensors))
        seconds = H100["launch"] + max(flops / rate, size / H100["bytes"])
        self.totals[self.stage].update(launches=1, bytes=size, flops=flops, seconds=seconds)
        self.operations[f"{self.stage}: {name}"] += seconds

    def staged(self, owner: type, method: str, stage: str):
        """Return a patch that counts what a method does under ``stage``."""

        original = getattr(owner, method)

        def run(*arguments):
            before, self.stage = self.stage, stage
            result, self.stage = original(*arguments), before
            return result

        return mock.patch.object(owner, method, run)


def fused_attention(query, key, value, *_, **__) -> torch.Tensor:
    """Stand in for torch's choice of an attention kernel, which asks the GPU what it is."""
    return torch.ops.aten._scaled_dot_product_flash_attention(query, key, value)[0]


def trace(preset: str) -> Trace:
    record, traced = gpu_hcp.train(method="zero-shot", preset=preset, device="cpu").record, Trace()

    def launch(program: Program, name: str, grid: tuple[int, int], *arguments: object) -> None:
        traced.charge(name, list(filter(torch.is_tensor, arguments)))

    with ExitStack() as stack:
        for context in (
            mock.patch.dict("os.environ", GPU_HCP_DTYPE="bfloat16"),
            from_tests("cuda_offline.emulator").pretend_gpu(),
            from_tests("cuda_offline.stand_in").fake_gpu(),
            mock.patch.object(Program, "launch", launch),
            mock.patch("torch.nn.functional.scaled_dot_product_attention", fused_attention),
            traced.staged(ChosenRuntime, "encode_image", "backbone"),
            traced.staged(Backbone, "encode", "patch code"),
        ):
            stack.enter_context(context)
        pipeline = Pipeline(record, None, "cuda:0")
        pixels = torch.empty(BATCH, *[pipeline.extractor.side] * 2, 3, dtype=torch.uint8, device="cuda:0")
        compute = partial(pipeline.compute, pixels, ScoringOptions("none", REGIONS, KEPT_SCORES, ANALYZERS))
        compute()  # The first batch also sends the weights.
        traced.totals.clear()
        traced.operations.clear()
        with traced:
            check(len(compute()["code"]) == BATCH, "a patch code for each photo")
    return traced


def main() -> None:
    figures, targets = {"assumed": H100, "batch": BATCH}, []
    for preset, least in TARGETS.items():
        traced = trace(preset)
        stages = {
            stage: {
                "launches_a_batch": total["launches"],
                "MB_a_photo": total["bytes"] / BATCH / 1e6,
                "GFLOP_a_photo": total["flops"] / BATCH / 1e9,
                "microseconds_a_photo": 1e6 * total["seconds"] / BATCH,
            }
            for stage, total in traced.totals.items()
        }
        ceiling = BATCH / traced.operations.total()
        longest = {name: 1e6 * seconds / BATCH for name, seconds in traced.operations.most_common(12)}
        figures[preset] = {"ceiling_per_second": ceiling, "stages": stages, "longest_operations": longest}
        rows = ([stage, *(round(value, 2) for value in row.values())] for stage, row in stages.items())
        show_table(f"{preset}: at most {ceiling:.0f} photos a second", ["stage", *stages["backbone"]], rows)
        if least:
            targets.append(at_least(f"{preset}: estimated ceiling", ceiling, least))
    finish("gpu_ceiling", figures, targets, quiet=True)


if __name__ == "__main__":
    main()
