"""The data loader on a GPU against that on the CPU."""

import os
import shutil
import tarfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cuda_offline.simulated_gpu import SIMULATED_GPU, simulated_gpu
from gpu_hcp.core import cuda_streams
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.decode import gpu_decoder
from gpu_hcp.decode.pixels import UPRIGHT, DecodeOptions
from gpu_hcp.readers import Finder, GpuDecoding, loader, read_batches
from gpu_hcp.readers.worker_jobs import FACTS
from gpu_hcp.self_check.decoding import damaged_copies, packed
from gpu_hcp_kernels.resize import FILTERS, REDUCING_GAP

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
    np.testing.assert_array_equal(pixels, expected)
    return count


def test_plain_jpegs_go_to_the_card_and_all_is_as_on_the_host(mixed, gpu):
    assert by_gpu(mixed, GpuDecoding(gpu)) == PLAIN
    assert by_gpu(mixed, GpuDecoding(gpu, decodes=False)) == 0
    assert by_gpu(mixed, GpuDecoding(gpu, cpu_only_count=6)) == PLAIN - 6


def test_files_with_no_room_left_are_decoded_on_the_cores(mixed, gpu, monkeypatch):
    monkeypatch.setattr(loader, "ROOM", (mixed / "turned1.jpg").stat().st_size * 2 // 3)
    assert 0 < by_gpu(mixed, GpuDecoding(gpu)) < PLAIN


def test_files_far_apart_in_the_shared_memory_are_copied_apart(mixed, gpu, monkeypatch):
    monkeypatch.setattr(gpu_decoder, "_COPIED_GAP", 0)
    assert by_gpu(mixed, GpuDecoding(gpu)) == PLAIN


def test_large_files_are_pinned(mixed, gpu, monkeypatch):
    pinned, pin = [], cuda_streams.pinned
    monkeypatch.setattr(cuda_streams, "pinned", lambda memory, on: pinned.append(memory.ndim) or pin(memory, on))
    by_gpu(mixed, GpuDecoding(gpu))
    monkeypatch.setattr(gpu_decoder, "_PINNED_FILE_BYTES", 100)
    assert by_gpu(mixed, GpuDecoding(gpu)) == PLAIN
    assert (pinned[0], sorted(pinned[1:])) == (4, [1, 4])  # The pixels have four axes, and the files one.


def test_a_jpeg_with_a_trailer_goes_to_the_card_too(mixed, gpu):
    (mixed / "motion.jpg").write_bytes((mixed / "turned6.jpg").read_bytes() + b"a video \xff\xd0 follows")
    assert by_gpu(mixed, GpuDecoding(gpu)) == PLAIN + 1


def test_real_photos_get_exactly_the_pixels_of_the_cpu(data, gpu):
    files = [*sorted(data.glob("everyday/images/*.jpg"))[:4], *data.glob("formats/*/*.jpg")]
    assert by_gpu([file for file in files if file.stat().st_size < 200_000], GpuDecoding(gpu)) > 10


def test_damaged_jpegs_are_left_to_the_cpu(mixed, gpu):
    for damage, content in damaged_copies((mixed / "turned6.jpg").read_bytes()).items():
        (mixed / f"{damage}.jpg").write_bytes(content)
    assert by_gpu(mixed, GpuDecoding(gpu)) == PLAIN


def test_large_files_get_smaller_batches_so_that_the_card_can_have_them_all(photos, gpu, monkeypatch):
    files = [shutil.copy(photos / "0.jpg", photos / f"copy{number}.jpg") for number in range(96)]
    monkeypatch.setattr(loader, "ROOM", files[0].stat().st_size // 3)
    batches = list(read_batches(Finder(files), DecodeOptions(16), 16, 2, gpu=GpuDecoding(gpu)))
    assert (sum(map(len, batches)), len(batches[0]), len(batches[-2])) == (96, 16, 4)
    assert (batches[0].file_span.any(1).mean() < 0.4, batches[-2].file_span.any(1).all()) == (True, True)


@pytest.mark.parametrize("allocation", ["torch.empty", "torch.Tensor.new_zeros"])
def test_a_card_with_no_memory_for_a_batch_or_its_files_gets_it_from_the_host(mixed, gpu, allocation, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(allocation, full)
    assert by_gpu(mixed, GpuDecoding(gpu)) == 0


def test_a_batch_of_any_shapes_is_decoded_at_once_and_memory_is_pinned_for_a_long_run_only(mixed):
    with simulated_gpu() as did:
        list(read_batches(Finder(mixed), DecodeOptions(16), 64, 2, gpu=GpuDecoding(SIMULATED_GPU)))
        assert (did.launches.count("decode_blocks"), did.launches.count("squares"), did.ever_pinned) == (1, 1, False)
        list(read_batches(Finder(mixed), DecodeOptions(16), 2, 2, gpu=GpuDecoding(SIMULATED_GPU, decodes=False)))
        assert (did.ever_pinned, did.pinned) == (True, set())


def test_the_kernel_squares_as_pillow_does(gpu):
    shapes = st.tuples(st.integers(4, 400), st.integers(1, 400), st.integers(1, 8))

    @given(st.lists(shapes, min_size=1, max_size=4), st.integers(1, 24), st.sampled_from(FILTERS))
    def check(batch, side, resample):
        random, table = np.random.default_rng(side), np.array(batch)
        stored = [random.integers(256, size=(height, width, 3), dtype=np.uint8) for width, height, _ in batch]
        out, rows = torch.full((len(batch) + 1, side, side, 3), 7, dtype=torch.uint8, device=gpu), np.arange(len(batch))
        load_kernel("resize", "squares", gpu)(packed(stored, gpu), table[:, 2], len(batch) - rows, out, resample)
        assert (out[0] == 7).all()
        for row, turn in zip(rows, table[:, 2], strict=True):
            image = Image.fromarray(stored[row]).resize((side, side), resample, reducing_gap=REDUCING_GAP)
            np.testing.assert_array_equal(out[-1 - row].cpu(), image.transpose(UPRIGHT[turn]) if turn > 1 else image)

    check()
