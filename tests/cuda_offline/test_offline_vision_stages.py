"""The image stages on a stand-in device, where a stray CPU tensor or a wait for the device is an error."""

import pytest
import torch

from cuda_offline.emulator import PROGRAMS, pretend_gpu
from cuda_offline.stand_in import HostTensors
from gpu_hcp.features.kmeans import kmeans
from gpu_hcp.features.regions import meanshift
from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp.papers.feng_bhanu.features.gist import gist
from gpu_hcp.papers.feng_bhanu.features.phog import phog, phog360
from gpu_hcp.papers.feng_bhanu.features.self_similarity import self_similarity
from gpu_hcp.papers.feng_bhanu.features.sift import sift
from gpu_hcp.papers.feng_bhanu.features.words import BagOfWords
from pictures import BOXES, batch, leaves, regions

BAGS = BagOfWords(self_similarity, 300, 3), BagOfWords(sift, 1000, 1)
STAGES = "canny", "gist", "meanshift", "planes", "pooling", "selfsim", "sift"


def on_meta(fused):
    return Pictures(torch.empty(4, 256, 256, 3, dtype=torch.uint8, device="meta"), fused)


def bags(pictures, boxes):
    codebooks = (torch.zeros(shape, device=pictures.pixels.device) for shape in ((300, 30), (1000, 128)))
    return [bag.pool(pictures, boxes, codebook) for bag, codebook in zip(BAGS, codebooks, strict=True)]


def every_feature(pictures):
    boxes, _ = meanshift.salient_regions(pictures)
    return [feature(pictures, boxes) for feature in (gist, phog, phog360)] + bags(pictures, boxes)


def test_a_fused_batch_never_touches_the_host():
    launched = set()
    with pretend_gpu(lambda source, name: lambda *arguments: launched.add(name)):
        every_feature(on_meta(fused=True))  # sends the Gabor filters, once
        with HostTensors() as host:
            found = every_feature(on_meta(fused=True))
    assert host.operations == []
    assert launched == {name for stage in STAGES for name in PROGRAMS[stage].kernels}
    assert [tuple(part.shape) for part in found] == [(36, size) for size in (960, 1700, 3400, 6300, 1000)]
    assert all(part.is_meta for part in found)


def test_kmeans_touches_the_host_only_before_its_rounds():
    points = torch.empty(500, 30, device="meta")
    with HostTensors() as host:
        assert kmeans(points, 20, seed=0).is_meta
    assert host.operations[-1] == torch.ops.aten._to_copy.default
    assert host.operations.count(torch.ops.aten._to_copy.default) == 1


def test_the_twins_with_fixed_steps_run_on_meta_tensors():
    pictures, boxes = on_meta(fused=False), regions("meta", BOXES)
    found = [
        meanshift.seek_modes(meanshift.lab_colours(pictures)),
        gist(pictures, boxes),
        *bags(pictures, boxes),
    ]
    assert all(part.is_meta for part in found)


def test_the_twins_that_loop_on_values_make_no_tensor_on_the_default_device():
    """They need real values, so the roles are swapped: the CPU is the device, and meta the host."""
    pictures, boxes = batch("cpu", False, leaves(0)), regions("cpu", BOXES)
    with torch.device("meta"):
        found = meanshift.salient_regions(pictures)[0].boxes, phog360(pictures, boxes)
    pictures = batch("cpu", False, leaves(0))
    assert torch.equal(found[0], meanshift.salient_regions(pictures)[0].boxes)
    assert torch.equal(found[1], phog360(pictures, boxes))


@pytest.mark.cuda
def test_a_batch_on_a_real_gpu_never_waits_and_keeps_to_the_current_stream():
    expected = every_feature(batch("cuda:0", True, leaves(0), leaves(1)))
    pixels, stream = batch("cuda:0", True, leaves(0), leaves(1)).pixels, torch.cuda.Stream()
    late = torch.zeros_like(pixels)
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)  # a kernel on any other stream would see a black picture
            found = every_feature(Pictures(late.copy_(pixels), fused=True))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    stream.synchronize()
    torch.testing.assert_close(found, expected)
