import hashlib
import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from gpu_hcp.core.errors import UsageError
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Finder, Source, read_batches
from gpu_hcp.readers.worker_jobs import read_file
from gpu_hcp.workers import WorkerPool
from sample_pictures import STORED

SIDE = 32
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"]


def scene(width=128, height=96, noise=0):
    y, x = np.mgrid[:height, :width]
    smooth = np.dstack([255 * x / width, 255 * y / height, 128 + 90 * np.sin(5 * x / width)])
    return np.clip(smooth + np.random.default_rng(0).normal(0, noise, smooth.shape), 0, 255).astype(np.uint8)


def shrunk(array):
    """The mean of each block."""
    height, width = array.shape[:2]
    return array.reshape(SIDE, height // SIDE, SIDE, width // SIDE, -1).mean((1, 3))


def distance(pixels, expected):
    return np.abs(pixels - np.asarray(expected, float)).mean()


def encoded(image, format, **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, format, **options)
    return stream.getvalue()


def read_one(item, side=SIDE):
    (batch,) = read_batches(Finder(item), DecodeOptions(side), 4, 1)
    (photo,) = batch.photos()
    assert len(batch.pixels) == (photo.error is None)
    return photo, None if photo.error else batch.pixels[0]


@pytest.fixture(scope="module")
def read_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoding") / "photo.JPG"

    def read(data, side=SIDE):
        path.write_bytes(data)
        return read_one(path, side)

    return read


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [(format, "RGB", {}) for format in FORMATS]
    + [("JPEG", "RGB", {"progressive": True}), ("JPEG", "CMYK", {}), ("PNG", "P", {})]
    + [("TIFF", "CMYK", {"compression": "tiff_lzw"}), ("TIFF", "P", {}), ("TIFF", "LAB", {})],
)
def test_every_format_is_decoded_by_content(read_bytes, format, mode, options):
    photo, pixels = read_bytes(encoded(Image.fromarray(scene()).convert(mode), format, **options))
    assert photo.size == (128, 96)
    assert distance(pixels, shrunk(scene())) < 4


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_orientation_is_applied_once(read_bytes, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(STORED[orientation](scene()), format, exif=exif.tobytes())
    for photo, pixels in (read_bytes(data), read_one(Image.open(io.BytesIO(data)))):
        assert photo.size == (128, 96)
        assert distance(pixels, shrunk(scene())) < 4


def test_damaged_exif_does_not_fail_the_photo(read_bytes):
    _, pixels = read_bytes(encoded(scene(), "PNG", exif=b"Exif\0\0not a TIFF header"))
    assert distance(pixels, shrunk(scene())) < 2


def test_shrinking_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (160, 80))
    assert np.abs(read_one(stripes)[1].astype(int) - 128).max() < 20


@pytest.mark.parametrize(
    ("format", "dtype", "gain", "offset"),
    [("PNG", "u2", 257, 0), ("PNG", "u2", 2, 30000), ("TIFF", ">u2", 16, 0), ("TIFF", "f4", 1 / 255, 0)],
)
def test_deep_grey_shows_the_picture(read_bytes, format, dtype, gain, offset):
    grey = scene()[..., 0]
    _, pixels = read_bytes(encoded((grey.astype(float) * gain + offset).astype(dtype), format))
    assert distance(pixels, shrunk(grey)) < 3


def test_deep_grey_with_ordinary_contrast_equals_its_8_bit_copy(read_bytes):
    grey = scene()[..., 0] // 2 + 40
    assert distance(read_bytes(encoded(grey.astype(np.uint16) * 257, "PNG"))[1], shrunk(grey)) < 1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L"])
def test_transparency_is_composited_on_white(read_bytes, mode):
    image = Image.new(mode, (SIDE, SIDE), 0)
    if mode == "P":
        image.putpalette([0, 0, 0, 0, 0, 0])
    image.paste({"RGBA": (0, 0, 0, 255), "LA": (0, 255)}.get(mode, 1), (0, 0, 16, SIDE))
    _, pixels = read_bytes(encoded(image, "PNG", **({"transparency": 0} if len(mode) == 1 else {})))
    assert pixels[:, :16].max() <= 1
    assert pixels[:, 16:].min() == 255


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO", "AVIF"])
def test_the_first_frame_counts(read_bytes, format):
    red, blue = (Image.new("RGB", (40, 30), colour) for colour in ("red", "blue"))
    _, pixels = read_bytes(encoded(red, format, save_all=True, append_images=[blue]))
    assert distance(pixels, (255, 0, 0)) < 3


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True, "subsampling": 0}]


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_jpeg_needs_no_end_marker(read_bytes, options):
    data = encoded(scene(noise=20), "JPEG", **options)
    _, whole = read_bytes(data)
    for variant in (data[:-2], data[:-1], data + b"\xff\xda a video follows", data + bytes(999)):
        np.testing.assert_array_equal(read_bytes(variant)[1], whole)


@pytest.mark.parametrize("lenient_host", [False, True])
@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_cut_jpeg_is_refused(read_bytes, monkeypatch, options, lenient_host):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_host)
    data = encoded(scene(noise=20), "JPEG", **options)
    assert read_bytes(data)[0].error is None
    before_markers = [data.rindex(marker) for marker in (b"\xff\xda", b"\xff\xd1") if marker in data]
    for length in [*range(len(data) // 2, len(data) - 60, 97), *before_markers]:
        assert read_bytes(data[:length], side=8)[0].error, length
    half = data[: len(data) // 2]
    assert read_bytes(half)[0].error == "the file is truncated"
    assert read_bytes(half + bytes(len(half) * 9))[0].error == "the file is truncated"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("lenient_host", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_half_a_file_is_refused(read_bytes, monkeypatch, format, lenient_host):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_host)
    data = encoded(scene(noise=20), format)
    assert read_bytes(data)[0].error is None
    assert read_bytes(data[: len(data) // 2])[0].error


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FORMATS[:-1]), st.integers(30, 400), st.binary(min_size=1, max_size=3))
def test_damage_gives_pixels_or_a_reason(read_bytes, format, at, junk):
    data = encoded(scene(40, 30, noise=20), format)
    photo, pixels = read_bytes(data[:at] + junk + data[at + len(junk) :])
    assert photo.error or pixels.shape == (SIDE, SIDE, 3)


@pytest.mark.parametrize("size", [(1, 1), (10_000, 20), (3, 700)])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_odd_shapes(read_bytes, size, format):
    photo, pixels = read_bytes(encoded(Image.new("RGB", size, (200, 90, 10)), format))
    assert photo.size == size
    assert distance(pixels, (200, 90, 10)) < 2


@pytest.mark.filterwarnings("error")
def test_a_panorama_is_decoded_at_reduced_size(read_bytes):
    # In a flat mid-grey JPEG each block is the same six bits, so a large one can be written directly.
    small = encoded(Image.new("L", (32, 8), 128), "JPEG")
    frame, scan = small.index(b"\xff\xc0") + 5, small.index(b"\xff\xda") + 10
    header = small[:frame] + struct.pack(">HH", 5_000, 44_000) + small[frame + 4 : scan]
    photo, pixels = read_bytes(header + small[scan:-2] * (625 * 1375) + small[-2:])
    assert photo.size == (44_000, 5_000)
    assert (pixels == 128).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP"])
def test_the_hosts_pixel_limit_is_neither_used_nor_changed(read_bytes, monkeypatch, format):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    assert read_bytes(encoded(scene(), format))[0].error is None
    assert Image.MAX_IMAGE_PIXELS == 2000


def test_too_many_pixels_are_refused_from_the_header(read_bytes):
    data = encoded(scene(), "PNG")
    chunk = b"IHDR" + struct.pack(">II", 20_000, 15_001) + data[24:29]
    photo, _ = read_bytes(data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])
    assert "20000x15001 is over the limit of 300 megapixels" in photo.error


def test_failures_are_named_and_the_rest_keep_their_own_pixels(tmp_path):
    for name, grey in (("a", 10), ("d", 20), ("z", 30)):
        Image.new("L", (9, 9), grey).save(tmp_path / f"{name}.png")
    (tmp_path / "b.jpg").touch()
    (tmp_path / "c.jpg").write_text("<html>404</html>")
    (tmp_path / "e.jpg").symlink_to("gone.jpg")
    os.mkfifo(tmp_path / "f.jpg")
    (tmp_path / "g.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    for name, size in (("h.tif", 2**30 + 1), ("i.jpg", 2**29)):
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, size)
    batches = list(read_batches(Finder([tmp_path, tmp_path / "typo.jpg"]), DecodeOptions(SIDE), 2, 3))
    errors = {photo.source.path: photo.error for batch in batches for photo in batch.photos() if photo.error}
    reasons = [
        "empty",
        "not a JPEG",
        "a link",
        "not a regular",
        "damaged",
        "1 GiB",
        "not a JPEG",
        "no such file",
    ]
    assert [name[0] for name in errors] == list("bcefghit")
    assert all(reason in error for reason, error in zip(reasons, errors.values(), strict=True))
    assert [batch.pixels[:, 0, 0, 0].tolist() for batch in batches] == [[10], [20], [], [], [30], []]


def test_no_permission(tmp_path, monkeypatch):
    """Root may read any file, so it reads as another user here, and in this process."""
    (tmp_path / "a.jpg").write_bytes(encoded(scene(), "JPEG"))
    monkeypatch.setattr(WorkerPool, "_assign", lambda *_: None)
    assert read_one(tmp_path / "a.jpg")[0].error is None
    (tmp_path / "a.jpg").chmod(0)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        error = read_one(tmp_path / "a.jpg")[0].error
    finally:
        os.seteuid(user)
    assert "Permission denied" in error


@given(st.lists(st.integers(0, 255), max_size=12), st.integers(1, 5), st.integers(1, 4))
def test_batches_keep_the_input_order(tmp_path_factory, greys, batch_size, workers):
    folder = tmp_path_factory.mktemp("order")
    for grey in greys:
        Image.new("L", (5, 5), grey).save(folder / f"{grey}.png")
    sources = [Source.of_file(folder / f"{grey}.png") for grey in greys]
    batches = list(read_batches(sources, DecodeOptions(4), batch_size, workers))
    assert [photo.source for batch in batches for photo in batch.photos()] == sources
    assert [row[0, 0, 0] for batch in batches for row in batch.pixels] == greys
    assert all(batch.input_count == batch_size for batch in batches[:-1])
    assert all(batch.pixels.flags.c_contiguous and batch.pixels.flags.writeable for batch in batches)


def test_the_hash_is_of_the_files_own_bytes(tmp_path):
    path, data = tmp_path / "a.jpg", encoded(scene(), "JPEG")[:-2]
    path.write_bytes(data)
    (batch,) = read_batches(Finder(path), DecodeOptions(SIDE, read_metadata=True), 1, 1)
    assert batch.content_hash.tobytes() == hashlib.sha256(data).digest()[:16]


def test_a_file_that_comes_in_parts_is_read_whole(tmp_path, monkeypatch):
    (tmp_path / "a.jpg").write_bytes(data := encoded(scene(), "JPEG"))
    monkeypatch.setattr(os, "read", lambda descriptor, size, read=os.read: read(descriptor, min(size, 100)))
    monkeypatch.setattr(
        os, "preadv", lambda descriptor, rooms, at, read=os.preadv: read(descriptor, [rooms[0][:100]], at)
    )
    for room in (0, 10**6):
        assert read_file(str(tmp_path / "a.jpg"), None, memoryview(bytearray(room))) == data


def test_reading_ahead_is_bounded(tmp_path):
    Image.fromarray(scene()).save(tmp_path / "a.jpg")
    sources = iter([Source.of_file(tmp_path / "a.jpg")] * 1000)
    batches = read_batches(sources, DecodeOptions(SIDE), 10, 2)
    next(batches)
    batches.close()
    assert 900 < len(list(sources)) < 990


def test_a_buffer_that_the_caller_reuses():
    def frames():
        frame = np.zeros((8, 8, 3), np.uint8)
        for grey in range(9):
            frame[...] = grey
            yield frame

    assert [row[0, 0, 0] for b in read_batches(Finder(frames()), DecodeOptions(4), 2, 2) for row in b.pixels] == [
        *range(9)
    ]


@pytest.mark.parametrize("array", [np.zeros((8, 8)), np.zeros((5, 8, 8), "u1"), np.zeros((0, 8), "u1")])
def test_unusable_arrays_fail_with_a_reason(array):
    error = read_one(array)[0].error
    assert "must be uint8" in error or "no pixels" in error


def test_no_workers_is_wrong_usage():
    with pytest.raises(UsageError, match="at least 1"):
        next(read_batches([], DecodeOptions(SIDE), 4, 0))


def test_reading_needs_neither_torch_nor_numba():
    code = "import sys, gpu_hcp.readers, gpu_hcp.labels; print({'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_real_files(data):
    folders = [data / "formats" / name for name in ("images", "orientation")]
    (batch,) = read_batches(Finder(folders), DecodeOptions(SIDE), 100, 2)
    assert [photo.error for photo in batch.photos()] == [None] * 34
    pixels = {photo.source.path: row for photo, row in zip(batch.photos(), batch.pixels, strict=True)}
    assert all(distance(pixels[f"Landscape_{n}.jpg"], pixels["Landscape_1.jpg"]) < 2 for n in range(9))
    assert distance(pixels["hopper_orientation_6.webp"], pixels["hopper.webp"]) < 4
    assert pixels["16bit.MM.cropped.tif"].std() > 10
