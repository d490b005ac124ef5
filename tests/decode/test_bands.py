"""A huge picture is reduced a band at a time, to the very pixels that it would give whole."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from gpu_hcp.decode import pixels
from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.pixels import DecodeOptions

SMOOTH = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 4), dtype=np.uint8)).resize((301, 203))


def saved(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def with_late_exif(png):
    exif = Image.Exif()
    exif[0x0112], exif[0x8769] = 6, {0x9003: "2024:06:30 18:05:09"}
    chunk = b"eXIf" + exif.tobytes()[6:]
    return png[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[-12:]


FILES = {
    **{mode: saved(SMOOTH.convert(mode)) for mode in ("RGBA", "RGB", "LA", "L", "P", "1")},
    "colour key": saved(SMOOTH.convert("RGB").point(lambda value: value & 128), transparency=(0, 0, 0)),
    "16 bits": cv2.imencode(".png", np.asarray(SMOOTH).astype(np.uint16) * 251)[1].tobytes(),
    "late EXIF": with_late_exif(saved(SMOOTH)),
    "animated": saved(SMOOTH, save_all=True, append_images=[SMOOTH.rotate(9)]),
    "TIFF": saved(SMOOTH, "TIFF", tiffinfo={0x0112: 6}),
    "WebP": saved(SMOOTH, "WEBP"),
}


@pytest.fixture
def as_huge(monkeypatch):
    def decoded(data):
        monkeypatch.setattr(pixels, "LARGE_PIXELS", 1000)
        monkeypatch.setattr(pixels, "_BAND_PIXELS", 5000)
        return decode(data, DecodeOptions(16, read_metadata=True))

    return decoded


@pytest.mark.parametrize("name", FILES)
def test_bands_give_the_same_photo(name, as_huge):
    whole, banded = decode(FILES[name], DecodeOptions(16, read_metadata=True)), as_huge(FILES[name])
    np.testing.assert_array_equal(banded.pixels, whole.pixels)
    assert banded[1:] == whole[1:]


def test_a_png_is_never_decoded_whole_and_one_cut_short_fails(as_huge, monkeypatch):
    monkeypatch.setattr(Image, "_getdecoder", lambda *how, real=Image._getdecoder: decoders.append(how) or real(*how))
    decoders = []
    assert (as_huge(FILES["RGBA"]).size, len(decoders)) == ((301, 203), 14)
    with pytest.raises(Exception, match=r"truncated|unpack"):
        as_huge(FILES["RGBA"][:-2000])
