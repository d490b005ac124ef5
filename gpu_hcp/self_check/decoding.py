"""Checks the stages from files to pixels on the device against Pillow."""

import io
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
from gpu_hcp.decode.jpeg_tables import header_for_gpu
from gpu_hcp.decode.pixels import DecodeOptions, square
from gpu_hcp.readers import Finder, GpuDecoding, read_batches
from gpu_hcp.self_check.comparison import DisagreementError, agree, picture
from gpu_hcp_kernels.jpeg import HEADER
from gpu_hcp_kernels.resize import FILTERS, Pictures

SIDE = 64
_SIZES = (64, 64), (41, 97), (150, 131), (333, 257), (640, 530), (1200, 70), (90, 500), (67, 65)
_TOLERANCE = 0.02
"""With Pillow's own wheels the pixels are identical. A Pillow that was built on another libjpeg rounds differently."""


def copying(device: str) -> None:
    """Check copies through pinned memory, with enough batches that every part of the buffer is reused."""
    _check_loader(GpuDecoding(device, decodes=False), _SIZES * 3, tolerance=0.0)


def decoding(device: str) -> None:
    """Check the JPEG kernels on a GPU, with every reduction and with damaged files, or the workers on the CPU."""
    if device == "cpu":
        return _check_loader(None, _SIZES, tolerance=0.0)
    # Call the decoder directly. The data loader would hide one that refuses every file, by falling back to the CPU.
    files = _jpegs(_SIZES)
    for reduction in (1, 2, 4, 8):
        for actual, file in zip(decoded_on(device, files, reduction), files, strict=True):
            if actual is None:
                raise DisagreementError("an intact file is refused")
            agree("pixels", actual[None], decoded_by_pillow(file, reduction)[None], _TOLERANCE)
    for damage, file in damaged_copies(files[4]).items():
        if header_for_gpu(file) and decoded_on(device, [file], 1)[0] is not None:
            raise DisagreementError(f"a file with {damage} is accepted")


def resizing(device: str) -> None:
    """Check the resize kernel with every filter and EXIF orientation, alone and then in the data loader."""
    stored, orientations = [picture(seed, *size) for seed, size in enumerate(_SIZES)], np.arange(1, 9)
    for resample in FILTERS:
        actual = torch.zeros(len(stored), SIDE, SIDE, 3, dtype=torch.uint8, device=device)
        squares = load_kernel("resize", "squares", device)
        squares(packed(stored, device), orientations, orientations - 1, actual, resample)
        expected = [
            square(_with_orientation(pixels, orientation), DecodeOptions(SIDE, resample)).pixels
            for orientation, pixels in enumerate(stored, 1)
        ]
        agree("pixels", actual, np.stack(expected), _TOLERANCE)
    _check_loader(GpuDecoding(device), _SIZES * 3, _TOLERANCE)


def decoded_on(device: str, files: Sequence[bytes], reduction: int) -> list[np.ndarray | None]:
    """Decode files with the GPU's kernels. Return uint8 [height, width, 3] for each, or None if it was refused."""
    headers, scan_starts = zip(*filter(None, map(header_for_gpu, files)), strict=True)
    ends = np.cumsum(lengths := list(map(len, files)))
    pictures, refused = load_kernel("jpeg", "decode", device)(
        torch.frombuffer(bytearray().join(files), dtype=torch.uint8).to(device),
        np.column_stack([ends - lengths + scan_starts, ends]),
        np.frombuffer(bytearray().join(headers), HEADER),
        np.full(len(files), reduction),
    )
    parts = np.split(on_host(pictures.pixels), pictures.starts[1:])
    widths = np.ceil(pictures.extents[:, 0]).astype(int)
    return [
        None if is_refused else part.view(np.uint8).reshape(-1, width, 4)[..., :3]
        for part, width, is_refused in zip(parts, widths, refused.tolist(), strict=True)
    ]


def decoded_by_pillow(file: bytes, reduction: int) -> np.ndarray:
    """Return uint8 [height, width, 3]. The picture's sides must be at least eight times the ``reduction``, if any."""
    with Image.open(io.BytesIO(file)) as image:
        image.draft(None, (image.width // reduction, image.height // reduction))
        return np.asarray(image.convert("RGB"))


def packed(arrays: Sequence[np.ndarray], device: str) -> Pictures:
    """Return arrays of uint8 [height, width, 3] as the resize kernel takes them."""
    sizes = np.array([array.shape[1::-1] for array in arrays])
    pixels = np.concatenate([np.pad(array.reshape(-1, 3), ((0, 0), (0, 1))) for array in arrays]).view(np.int32)
    return Pictures(torch.tensor(pixels.ravel(), device=device), sizes.prod(1).cumsum() - sizes.prod(1), sizes)


def damaged_copies(intact: bytes) -> dict[str, bytes]:
    """Return copies of a JPEG file that still start as one does, by what is wrong with them."""
    scan = intact.rindex(b"\xff\xda")
    start, middle = scan + 2 + intact[scan + 3], (scan + len(intact)) // 2
    return {
        "a cut scan": intact[:middle] + END,
        "an empty scan": intact[:start] + END,
        "no end marker": intact[:middle],
        "a hole in the scan": intact[: start + 9] + intact[middle:],
        "a stray marker": intact[:middle] + b"\xff\xd3" + intact[middle:],
        "no Huffman tables": intact.replace(b"\xff\xc4", b"\xff\xfe"),
        "no quantisation tables": intact.replace(b"\xff\xdb", b"\xff\xfe"),
    }


def _check_loader(gpu_decoding: GpuDecoding | None, sizes: Sequence[tuple[int, int]], tolerance: float) -> None:
    """Load JPEGs of those sizes through the data loader, and compare them with decoding in this process."""
    files = _jpegs(sizes)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.jpg") for number in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        batches = list(read_batches(Finder(paths), DecodeOptions(SIDE), 4, 2, gpu=gpu_decoding))
    for failure in (failure for batch in batches for failure in batch.failures()):
        raise DisagreementError(f"an intact photo fails: {failure.reason}")
    expected = np.stack([decode(file, DecodeOptions(SIDE)).pixels for file in files])
    agree("pixels", np.concatenate([on_host(batch.pixels) for batch in batches]), expected, tolerance)


def _jpegs(sizes: Sequence[tuple[int, int]]) -> list[bytes]:
    """Return JPEGs of those sizes, with every orientation and subsampling, and some in grey or with restart markers."""
    files = []
    for number, size in enumerate(sizes):
        image = _with_orientation(picture(number, *size), 1 + number % 8).convert("L" if number % 4 == 3 else "RGB")
        options = {"subsampling": number % 4 % 3, "restart_marker_blocks": number % 3, "exif": image.getexif()}
        image.save(file := io.BytesIO(), "JPEG", quality=90, **options)
        files.append(file.getvalue())
    return files


def _with_orientation(pixels: np.ndarray, orientation: int) -> Image.Image:
    """Return the pixels as an image that has that EXIF orientation tag."""
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.info["exif"] = exif.tobytes()
    return image
