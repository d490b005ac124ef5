"""The feed of a card against that of the CPU. On the pretend card, torchvision's CPU decoder stands in for nvJPEG."""

import os
import shutil
import sys
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cuda_offline.simulated_gpu import SIMULATED_GPU, simulated_gpu
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.decode import nvjpeg
from gpu_hcp.decode.pixels import UPRIGHT, DecodeOptions
from gpu_hcp.readers import Finder, GpuDecoding, loader, read_batches
from gpu_hcp.readers.decode_balancer import MIN_ROUTE_FRACTION, DecodeBalancer
from gpu_hcp.readers.worker_jobs import FACTS, Report
from gpu_hcp.self_check.decoding import damaged_copies
from gpu_hcp_kernels.resize import FILTERS, blocks

PLAIN = 6 + 8 + 1 + 2


@pytest.fixture
def mixed(photos):
    """JPEGs of every orientation and of several sizes and kinds, a shard, other formats, and broken files."""
    picture = Image.open(photos / "0.jpg").resize((16, 12)).resize((333, 251), Image.Resampling.BICUBIC)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112], exif.get_ifd(0x8769)[0x9003] = orientation, f"2024:06:0{orientation} 12:00:00"
        picture.save(photos / f"turned{orientation}.jpg", exif=exif)
    picture.resize((1500, 900)).save(photos / "large.jpg", progressive=True)
    for mode in ("L", "CMYK"):
        picture.convert(mode).save(photos / f"{mode}.jpg")
    picture.save(photos / "other.png")
    (photos / "half.jpg").write_bytes((photos / "1.jpg").read_bytes()[:1000])
    os.mkfifo(photos / "pipe.jpg")
    (photos / "endless.jpg").symlink_to("/dev/zero")
    with tarfile.open(photos / "shard.tar", "w") as shard:
        for name in ("4.jpg", "turned5.jpg"):
            shard.add(photos / name, name)
    return photos


def read(folder, on):
    """What is known of each photo, the pixels, and how many the card decoded."""
    found = list(read_batches(Finder(folder), DecodeOptions(48, read_metadata=True), 3, 2, gpu=on))
    facts = {name: np.concatenate([batch.columns[name] for batch in found]) for name in FACTS.names}
    known = [values.tobytes() for name, values in facts.items() if name != "file_span"]
    pixels = np.concatenate([torch.as_tensor(batch.pixels).cpu() for batch in found]).astype(int)
    return (
        (known, [failure for batch in found for failure in batch.failures()]),
        pixels,
        int(facts["file_span"].any(1).sum()),
    )


def by_gpu(folder, on):
    (known, pixels, count), (expected_known, expected, _) = read(folder, on), read(folder, None)
    assert known == expected_known
    assert np.abs(pixels - expected).mean((1, 2, 3)).max() < 3
    return count


def test_plain_jpegs_go_to_the_card_and_all_is_as_on_the_host(mixed, gpu):
    assert by_gpu(mixed, GpuDecoding(gpu, share=1.0)) == PLAIN
    assert 0 < by_gpu(mixed, GpuDecoding(gpu, share=0.5)) < PLAIN
    assert by_gpu(mixed, GpuDecoding(gpu, share=0.0)) == 0
    assert by_gpu(mixed, GpuDecoding(gpu, share=1.0, cpu_only_count=6)) == PLAIN - 6


def test_files_with_no_room_left_are_decoded_on_the_cores(mixed, gpu, monkeypatch):
    monkeypatch.setattr(loader, "ROOM", (mixed / "turned1.jpg").stat().st_size * 2 // 3)
    assert 0 < by_gpu(mixed, GpuDecoding(gpu, share=1.0)) < PLAIN


def test_a_jpeg_that_the_card_refuses_is_decoded_on_the_cores(mixed, gpu, monkeypatch):
    refused, decode, learned = (mixed / "L.jpg").read_bytes(), nvjpeg.decode_jpegs, []

    def choosy(files, device):
        if refused in (file.numpy().tobytes() for file in files):
            raise RuntimeError("nvjpegDecodeBatched failed")
        return decode(files, device)

    monkeypatch.setattr(nvjpeg, "decode_jpegs", choosy)
    monkeypatch.setattr(nvjpeg, "CHUNK_PIXELS", 200_000)
    assert by_gpu(mixed, GpuDecoding(gpu, share=1.0)) == PLAIN - 1
    monkeypatch.setattr(DecodeBalancer, "learn", lambda self, reports, seconds, pixels: learned.append(pixels))
    read([mixed / "L.jpg", mixed / "turned1.jpg"], GpuDecoding(gpu, share=1.0))
    assert learned == [333 * 251]


def test_damaged_jpegs_never_reach_the_card(mixed, gpu):
    for damage, content in damaged_copies((mixed / "turned6.jpg").read_bytes()).items():
        (mixed / f"{damage}.jpg").write_bytes(content)
    assert by_gpu(mixed, GpuDecoding(gpu, share=1.0)) == PLAIN


def test_large_files_get_smaller_batches_so_that_the_card_can_have_them_all(photos, gpu, monkeypatch):
    files = [shutil.copy(photos / "0.jpg", photos / f"copy{number}.jpg") for number in range(96)]
    monkeypatch.setattr(loader, "ROOM", files[0].stat().st_size // 3)
    batches = list(read_batches(Finder(files), DecodeOptions(16), 16, 2, gpu=GpuDecoding(gpu, share=1.0)))
    assert (sum(map(len, batches)), len(batches[0]), len(batches[-2])) == (96, 16, 4)
    assert (batches[0].file_span.any(1).mean() < 0.4, batches[-2].file_span.any(1).all()) == (True, True)


def test_torchcodec_decodes_once_torchvision_no_longer_does(monkeypatch):
    successor = SimpleNamespace(
        decode_jpeg=lambda files, *, mode, device: [(len(file), mode, device) for file in files]
    )
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", successor)
    monkeypatch.delattr("torchvision.io.decode_jpeg")
    assert nvjpeg.decode_jpegs([torch.zeros(3)], "cuda:1") == [(3, "RGB", "cuda:1")]


def test_a_card_with_no_memory_for_a_batch_gets_it_from_the_host(mixed, gpu, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "empty", full)
    assert by_gpu(mixed, GpuDecoding(gpu, share=1.0)) == 0


def test_a_batch_of_any_shapes_takes_one_launch_and_memory_is_pinned_for_a_long_run_only(mixed):
    with simulated_gpu() as did:
        list(read_batches(Finder(mixed), DecodeOptions(16), 64, 2, gpu=GpuDecoding(SIMULATED_GPU, share=1.0)))
        assert (did.launches, did.ever_pinned) == (["squares"], False)
        list(read_batches(Finder(mixed), DecodeOptions(16), 2, 2, gpu=GpuDecoding(SIMULATED_GPU, share=0.0)))
        assert (did.ever_pinned, did.pinned) == (True, set())


def test_the_kernel_squares_as_pillow_does(gpu):
    shapes = st.tuples(st.integers(1, 400), st.integers(1, 400), st.integers(1, 8))

    @given(st.lists(shapes, min_size=1, max_size=4), st.integers(1, 24), st.sampled_from(FILTERS))
    def check(batch, side, resample):
        random, table = np.random.default_rng(side), np.array(batch)
        stored = [random.integers(256, size=(height, width, 3), dtype=np.uint8) for width, height, _ in batch]
        planes = [torch.tensor(each, device=gpu).permute(2, 0, 1) for each in stored]
        out, rows = torch.full((len(batch) + 1, side, side, 3), 7, dtype=torch.uint8, device=gpu), np.arange(len(batch))
        load_kernel("resize", "squares", gpu)(planes, table[:, :2], table[:, 2], len(batch) - rows, out, resample)
        assert (out[0] == 7).all()
        for row, (width, height, turn), block in zip(rows, batch, blocks(table[:, :2], side).tolist(), strict=True):
            box = 0, 0, width / block[0], height / block[1]
            image = Image.fromarray(stored[row]).reduce(tuple(block)).resize((side, side), resample, box)
            expected = np.asarray(image.transpose(UPRIGHT[turn]) if turn > 1 else image)
            assert np.abs(out[-1 - row].cpu().numpy() - expected.astype(int)).max() <= 2

    check()


def test_a_picture_that_is_not_as_its_header_says_is_never_read(gpu):
    out = torch.zeros(1, 8, 8, 3, dtype=torch.uint8, device=gpu)
    with pytest.raises(RuntimeError, match="another size"):
        load_kernel("resize", "squares", gpu)(
            [out[0].permute(2, 0, 1)], np.array([[800, 8]]), [1], [0], out, FILTERS[0]
        )


@pytest.mark.parametrize(
    ("card_rate", "share"), [(16_000, 0.55), (4000, 0.22), (20, MIN_ROUTE_FRACTION), (1e7, 1 - MIN_ROUTE_FRACTION)]
)
def test_the_card_and_the_cores_come_to_finish_together(card_rate, share):
    """Sixteen cores each decode 1,000 photos a second, and read 10,000."""
    router = DecodeBalancer(cores=16)
    for number in range(12):
        sent = round(512 * router.share)
        decoding = (512 - sent) / 1000
        report = Report(512, seconds=decoding + 512 / 10_000, plain_seconds=decoding, plain_pixels=512 - sent)
        router.learn([report], sent / card_rate + (not number), sent)
    assert router.share == pytest.approx(share, abs=0.005)
