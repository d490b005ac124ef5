"""Checks the stages from files to pixels on the device against Pillow."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image

from gpu_hcp.core.arrays import on_host
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.jpeg import END
from gpu_hcp.decode.jpeg_scan import prepare_for_gpu
from gpu_hcp.decode.nvjpeg import decode_jpegs
from gpu_hcp.decode.pixels import DecodeOptions, square
from gpu_hcp.readers import Finder, GpuDecoding, read_batches
from gpu_hcp.self_check.comparison import DisagreementError, agree, picture
from gpu_hcp_kernels.resize import FILTERS

SIDE = 64
_SIZES = (64, 64), (41, 97), (150, 131), (333, 257), (640, 530), (1200, 70), (90, 500), (67, 65)


def copying(device: str) -> None:
    """Check copies through pinned memory, with enough batches that every part of the buffer is reused."""
    _check_loader(GpuDecoding(device, share=0.0), _SIZES * 3, tolerance=0.0)


def decoding(device: str) -> None:
    """Check nvJPEG on a GPU, or the decoding workers on the CPU."""
    if device == "cpu":
        return _check_loader(None, _SIZES, tolerance=0.0)
    with tempfile.TemporaryDirectory() as folder:
        # Call the decoder directly. The data loader would hide one that cannot start, by falling back to the CPU.
        files = _write_jpegs(Path(folder), _SIZES)
        contents = [np.fromfile(file, np.uint8) for file in files]
        decoded = decode_jpegs([torch.from_numpy(each[: prepare_for_gpu(each.data)]) for each in contents], device)
        for actual, file in zip(decoded, files, strict=True):
            with Image.open(file) as image:
                agree("pixels", actual.permute(1, 2, 0)[None], np.asarray(image.convert("RGB"))[None], 0.03)


def resizing(device: str) -> None:
    """Check the resize kernel with every filter and EXIF orientation, alone and then in the data loader."""
    stored, orientations = [picture(seed, *size) for seed, size in enumerate(_SIZES)], np.arange(1, 9)
    planes = [torch.tensor(pixels, device=device).permute(2, 0, 1).contiguous() for pixels in stored]
    for resample in FILTERS:
        actual = torch.zeros(len(stored), SIDE, SIDE, 3, dtype=torch.uint8, device=device)
        load_kernel("resize", "squares", device)(
            planes, np.array(_SIZES), orientations, orientations - 1, actual, resample
        )
        expected = [
            square(_with_orientation(pixels, orientation), DecodeOptions(SIDE, resample)).pixels
            for orientation, pixels in enumerate(stored, 1)
        ]
        agree("pixels", actual, np.stack(expected), 0.02)
    _check_loader(GpuDecoding(device, share=0.5), _SIZES * 3, tolerance=0.03)
    _check_damaged_files(device)


def damaged_copies(intact: bytes) -> dict[str, bytes]:
    """Return copies of a JPEG file that still start and end as one does, by what is wrong with them."""
    scan = intact.rindex(b"\xff\xda")
    start, middle = scan + 2 + intact[scan + 3], (scan + len(intact)) // 2
    return {
        "a cut scan": intact[:middle] + END,
        "an empty scan": intact[:start] + END,
        "a hole in the scan": intact[: start + 9] + intact[middle:],
        "a stray marker": intact[:middle] + b"\xff\xd3" + intact[middle:],
        "no Huffman tables": intact.replace(b"\xff\xc4", b"\xff\xfe"),
        "no quantisation tables": intact.replace(b"\xff\xdb", b"\xff\xfe"),
    }


def _check_damaged_files(device: str) -> None:
    """Check that damaged files among intact ones get exactly the CPU's pixels, or fail as they do there."""
    with tempfile.TemporaryDirectory() as folder:
        files = _write_jpegs(Path(folder), _SIZES)
        for file, (damage, content) in zip(files[1:], damaged_copies(files[4].read_bytes()).items(), strict=False):
            file.with_stem(f"{file.stem} with {damage}").write_bytes(content)
        (on_cpu,), (on_gpu,) = (
            list(read_batches(Finder(folder), DecodeOptions(SIDE), 16, 2, gpu))
            for gpu in (None, GpuDecoding(device, 1))
        )
    if on_gpu.failures() != on_cpu.failures():
        raise DisagreementError("other damaged files fail than on the CPU")
    damaged = np.array([" with " in Path(name).name for name in on_cpu.sources.names()])
    agree("the pixels of damaged files", on_host(on_gpu.pixels)[damaged], on_cpu.pixels[damaged], 0.0)


def _check_loader(gpu_decoding: GpuDecoding | None, sizes: Sequence[tuple[int, int]], tolerance: float) -> None:
    """Load JPEGs of those sizes through the data loader, and compare them with decoding in this process."""
    with tempfile.TemporaryDirectory() as folder:
        files = _write_jpegs(Path(folder), sizes)
        batches = list(read_batches(Finder(files), DecodeOptions(SIDE), 4, 2, gpu=gpu_decoding))
        for failure in (failure for batch in batches for failure in batch.failures()):
            raise DisagreementError(f"an intact photo fails: {failure.reason}")
        expected = np.stack([decode(file.read_bytes(), DecodeOptions(SIDE)).pixels for file in files])
        agree("pixels", np.concatenate([on_host(batch.pixels) for batch in batches]), expected, tolerance)


def _write_jpegs(folder: Path, sizes: Sequence[tuple[int, int]]) -> list[Path]:
    """Write JPEGs of those sizes, with every orientation and chroma subsampling, and some in greyscale."""
    files = [folder / f"{number}.jpg" for number in range(len(sizes))]
    for number, (file, size) in enumerate(zip(files, sizes, strict=True)):
        image = _with_orientation(picture(number, *size), 1 + number % 8).convert("L" if number % 4 == 3 else "RGB")
        image.save(file, quality=90, subsampling=number % 4 % 3, exif=image.getexif())
    return files


def _with_orientation(pixels: np.ndarray, orientation: int) -> Image.Image:
    """Return the pixels as an image that has that EXIF orientation tag."""
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.info["exif"] = exif.tobytes()
    return image
