from types import SimpleNamespace

import pytest

from gpu_hcp.evaluation.bottleneck import bottleneck
from gpu_hcp.readers.loader import LoaderSeconds


@pytest.mark.parametrize(
    ("loading", "workers", "device", "preset", "limit", "advice"),
    [
        (LoaderSeconds(reading=50, decoding=8), 4, "cpu", "balanced", "reading", "--workers 16"),
        (LoaderSeconds(reading=50, decoding=8), 16, "cpu", "balanced", "model", "--preset fast"),
        (LoaderSeconds(decoding=30), 2, "cpu", "fast", "decoding", "--workers 4"),
        (LoaderSeconds(decoding=50), 16, "cpu", "fast", "decoding", "smaller JPEG copies"),
        (LoaderSeconds(gpu_decoding=11), 2, "cuda:0", "fast", "decoding", "--workers 4"),
        (LoaderSeconds(), 4, "cpu", "accurate", "model", "--preset balanced"),
        (LoaderSeconds(), 4, "cuda:0", "fast", "model", "Use more GPUs"),
    ],
)
def test_the_slowest_part_is_named_with_what_would_help(loading, workers, device, preset, limit, advice, monkeypatch):
    monkeypatch.setenv("GPU_HCP_THREADS", "4")
    found = bottleneck(100, loading, 10.0, workers, SimpleNamespace(device=device, spec=SimpleNamespace(preset=preset)))
    assert (found["limited_by"], found["alone_per_second"]["model"]) == (limit, 10)
    assert advice in found["advice"]
