"""Whole models on fake tensors of ``cuda:0``: from pixels to ranked scores, nothing touches the host."""

import pytest
import torch

import gpu_hcp
from cuda_offline.emulator import pretend_gpu
from cuda_offline.stand_in import HostTensors, fake_gpu
from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.backbones.checkpoint import Checkpoint
from gpu_hcp.backbones.siglip_weights import FoldedTower
from gpu_hcp.core.heads import Priors, fit_heads
from gpu_hcp.model.pipeline import Pipeline, ScoringOptions
from gpu_hcp.papers.feng_bhanu.context import WalkSettings
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars


@pytest.mark.parametrize(
    ("method", "features"),
    [
        ("exemplar-svm", "classic"),
        ("generative", "backbone"),
        ("apriori-dd", "blobs"),
        ("linear", "backbone"),
        ("zero-shot", "backbone"),
    ],
)
def test_a_batch_stays_on_the_device(method, features, scenes, backbone, monkeypatch, tmp_path):
    labels = tmp_path / "few.csv"
    labels.write_text("".join((scenes / "train.csv").read_text().splitlines(True)[:13]))
    labels = scenes / "train.json" if method == "linear" else labels  # With boxes, for its detectors.
    features = backbone if features == "backbone" else features
    model = gpu_hcp.train(labels, images=scenes / "images", method=method, features=features, device="cpu")
    monkeypatch.setenv("GPU_HCP_DTYPE", "bfloat16")
    if model.record.has_backbone:  # Real weights are loaded before tensors become fake.
        network = model.pipeline.extractor.spec.checkpoint.network()
        monkeypatch.setattr(Checkpoint, "network", lambda _: network)
        weights = {name: values.numpy() for name, values in network.vision_model.state_dict().items()}
        tower = FoldedTower(weights.__getitem__, network.config.vision_config.to_dict(), rotated=False)
        monkeypatch.setattr(FoldedTower, "of_module", lambda *_, **__: tower)
    with pretend_gpu(lambda source, name: lambda *arguments: None), fake_gpu():
        pipeline = Pipeline(model.record, model.context.with_walk(WalkSettings()), "cuda:0")
        pixels = torch.empty(4, *[pipeline.extractor.side] * 2, 3, dtype=torch.uint8, device="cuda:0")
        for refine in ("none", "walk", "learned"):
            pipeline.compute(pixels, wanted := ScoringOptions(refine, 4, 3, ANALYZERS))  # sends the weights, once
            with HostTensors() as host:
                found = pipeline.compute(pixels, wanted)
            assert host.operations == []
            assert {str(column.device) for column in found.values()} == {"cuda:0"}
            assert (found["ranked_scores"].shape, len(found["sketch"])) == ((4, len(model.concepts)), 4)


def test_training_makes_no_tensor_on_the_default_device():
    """It needs real values, so the roles are swapped: the CPU is the device, and meta the host."""
    rows = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    exemplars = torch.arange(3)
    problem = rows, exemplars, exemplars * 0, (torch.arange(200) >= 3)[None], (10.0, 0.1)

    def fit():
        return train_exemplars(*problem, fused=False), *fit_heads(
            rows, rows[None, :, :2], rows[:, 2:4] > 0, Priors(1, 1)
        )

    with torch.device("meta"):
        found = fit()
    torch.testing.assert_close(found, fit())
