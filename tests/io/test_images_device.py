"""The GPU's decoding path against the CPU's. With no GPU, torchvision's CPU decoder stands in for nvJPEG."""

import numpy as np
import pytest
import torch
from PIL import Image

from gpu_hcp.io.images import Finder, read_batches
from gpu_hcp.io.images import device as on_device


@pytest.fixture(autouse=True)
def _decode_with_torchvision(monkeypatch):
    monkeypatch.setattr(on_device, "DECODING_DEVICES", ("cuda", "cpu"))


@pytest.fixture
def mixed(photos):
    """JPEGs of every orientation and of several sizes and kinds, other formats, and broken files."""
    picture = Image.open(photos / "0.jpg").resize((16, 12)).resize((333, 251), Image.Resampling.BICUBIC)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture.save(photos / f"turned{orientation}.jpg", exif=exif)
    picture.resize((1500, 900)).save(photos / "large.jpg", progressive=True)
    for mode in ("L", "CMYK"):
        picture.convert(mode).save(photos / f"{mode}.jpg")
    picture.save(photos / "other.png")
    (photos / "half.jpg").write_bytes((photos / "1.jpg").read_bytes()[:1000])
    return photos


def read(folder, device):
    found = list(read_batches(Finder(folder), 64, 7, 2, device=device))
    facts = [(p.source.name, p.error, p.size, p.orientation) for batch in found for p in batch.photos]
    return facts, np.concatenate([torch.as_tensor(batch.pixels).cpu() for batch in found]).astype(int)


def assert_as_on_the_host(folder, device):
    (facts, pixels), (expected_facts, expected) = read(folder, device), read(folder, None)
    assert facts == expected_facts
    assert np.abs(pixels - expected).mean((1, 2, 3)).max() < 3


def test_pixels_and_failures_are_those_of_the_host(mixed, device):
    assert_as_on_the_host(mixed, device)


def test_a_jpeg_that_the_device_refuses_is_decoded_on_the_host(mixed, device, monkeypatch):
    refused, decode, decoded = (mixed / "turned6.jpg").read_bytes(), on_device.decode_jpegs, []

    def choosy(files, device):
        if refused in files:
            raise RuntimeError("nvjpegDecodeBatched failed")
        decoded.extend(files)
        return decode(files, device)

    monkeypatch.setattr(on_device, "decode_jpegs", choosy)
    assert_as_on_the_host(mixed, device)
    assert len(decoded) == 6 + 7 + 2
