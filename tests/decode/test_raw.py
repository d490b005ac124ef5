import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode import formats
from gpu_hcp.decode.decoder import decode, open_header
from gpu_hcp.decode.metadata import capture_of
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Finder, read_batches
from sample_pictures import LARGE, STORED, TAKEN, error, exif, raw, saved

PHOTO = LARGE
OTHER = 255 - PHOTO


@pytest.mark.parametrize("orientation", STORED)
def test_the_sensors_data_is_developed_upright(orientation):
    data = raw(STORED[orientation](PHOTO), orientation=orientation)
    assert error(data, PHOTO) < 4
    assert decode(data, DecodeOptions(8, read_metadata=True))[2:4] == (orientation, (TAKEN, None))


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_a_large_preview_is_used(orientation, compression):
    turn = STORED[orientation]
    assert error(raw(turn(OTHER), turn(PHOTO), orientation, compression=compression), PHOTO) < 2


def test_a_preview_that_is_upright_already():
    assert error(raw(STORED[6](OTHER), PHOTO, 6, compression="jpeg"), PHOTO) < 2


@pytest.mark.parametrize("preview", [OTHER[::3, ::3], 0 * OTHER], ids=["small", "black"])
def test_a_poor_preview_is_not(preview):
    assert error(raw(PHOTO, preview, compression="jpeg"), PHOTO) < 4


def test_a_dim_exposure_is_brightened():
    assert error(raw(exposure=0.1), PHOTO) < 15


def test_a_makers_own_tiff_is_no_thumbnail():
    data = raw(PHOTO, OTHER[::3, ::3], marks=[], make="NIKON CORPORATION")
    found = decode(data, DecodeOptions(32))
    assert found.size == (384, 288)
    assert np.corrcoef(found.pixels.ravel(), decode(saved(PHOTO, "PNG"), DecodeOptions(32)).pixels.ravel())[0, 1] > 0.8


def test_a_cameras_ordinary_tiff_is_no_raw():
    tifffile.imwrite(stream := io.BytesIO(), PHOTO.astype("u2") * 257, extratags=[(271, "s", 0, "NIKON")])
    assert error(stream.getvalue(), PHOTO) < 1.5


def test_each_makers_place_for_exif():
    tiff, whole = exif()[6:], Image.Exif()
    whole.load(tiff)
    boxes = b""
    for name, directory in ((b"CMT2", 0x8769), (b"CMT4", 0x8825)):
        part = Image.Exif()
        part.update(whole.get_ifd(directory))
        boxes += struct.pack(">I4s", len(part.tobytes()) + 2, name) + part.tobytes()[6:]
    canon, olympus, minolta = b"\0\0\0\x0cftypcrx " + boxes, b"MMOR" + tiff[4:], b"\0MRM\0\0\0\0\0TTW\0\0\0\0" + tiff
    for data in (canon, olympus, minolta):
        assert capture_of(open_header(io.BytesIO(data))) == (TAKEN, (48.5, -2.25))


def test_damaged_and_oversized_files_fail_in_silence(monkeypatch, capfd):
    for data in (raw()[:-50_000], raw(PHOTO, OTHER[::3, ::3])[:-50_000], b"FUJIFILMCCD-RAW " + bytes(999)):
        with pytest.raises(InputError, match="RAW"):
            decode(data, DecodeOptions(32))
    monkeypatch.setattr(formats, "MAX_PIXELS", 5000)
    with pytest.raises(InputError, match="over the limit"):
        decode(raw(), DecodeOptions(32))
    assert capfd.readouterr() == ("", "")


def test_both_files_of_a_pair_are_read_however_large(tmp_path):
    (tmp_path / "a.DNG").write_bytes(raw() + bytes(1 << 25))
    (tmp_path / "a.jpg").write_bytes(saved(PHOTO, "JPEG"))
    (batch,) = read_batches(Finder(tmp_path), DecodeOptions(32), 4, 1)
    assert [photo.size for photo in batch.photos()] == [(384, 288)] * 2
    assert np.abs(np.diff(batch.pixels.astype(int), axis=0)).mean() < 4
