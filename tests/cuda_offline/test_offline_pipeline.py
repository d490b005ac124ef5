"""Whole models on the stand-in device: from pixels to ranked scores, nothing touches the host."""

import pytest
import torch

import gpu_hcp
from cuda_offline.emulator import pretend_gpu
from cuda_offline.stand_in import HostTensors
from gpu_hcp.core.heads import Priors, fit_heads
from gpu_hcp.io.images.device import squares
from gpu_hcp.methods.feng_bhanu.context import WalkSettings
from gpu_hcp.methods.feng_bhanu.hinge import train_exemplars
from gpu_hcp.model.pipeline import Pipeline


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
    monkeypatch.setattr("gpu_hcp.methods.regions.pictures.has_kernels", lambda *_: True)
    pipeline = Pipeline(model.record, model.context.with_walk(WalkSettings()), "meta")
    decoded = torch.empty(4, 3, 480, 640, dtype=torch.uint8, device="meta")

    def batch(refine):
        return pipeline._compute(squares(decoded, pipeline.extractor.side, 2, 6), refine, regions=4)

    with pretend_gpu(lambda source, name: lambda *arguments: None):
        for refine in ("none", "walk", "learned"):
            batch(refine)  # sends the weights, once
            with HostTensors() as host:
                scores, ranking, *_ = found = batch(refine)
            assert host.operations == []
            assert all(part.is_meta for part in found)
            assert scores.shape == ranking.shape == (4, len(model.concepts))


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
