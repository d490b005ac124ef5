import io
import os

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Finder, read_batches


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_is_decoded_by_content_and_turned_once(orientation, photos, tmp_path):
    picture, exif, stream = Image.open(photos / "0.jpg"), Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    pillow_heif.from_pillow(picture).save(stream, exif=exif.tobytes(), quality=95)
    (tmp_path / "a.JPG").write_bytes(stream.getvalue())
    picture.save(tmp_path / "b.png", exif=exif)
    (batch,) = read_batches(Finder([tmp_path / "a.JPG", tmp_path / "b.png"]), DecodeOptions(32), 2, 1)
    assert len({photo.size for photo in batch.photos()}) == 1
    assert np.abs(np.diff(batch.pixels.astype(int), axis=0)).mean() < 4


def test_real_heic_files(data):
    photos = [
        photo
        for batch in read_batches(Finder(data / "formats/heif"), DecodeOptions(32), 8, 2)
        for photo in batch.photos()
    ]
    assert {os.path.basename(p.source.name): p.error for p in photos if p.error} == {}
    assert len(photos) == 8
