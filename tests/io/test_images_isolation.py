"""Photos that hang the decoder, and HEIC."""

import io
import os
import sys
import threading

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from gpu_hcp.io.images import Finder, batches, isolation, read_batches

HANG = """
import time
from gpu_hcp.io.images import decoder
decoder._decode = lambda data, *how, decode=decoder._decode: time.sleep(600) if b"hang" in data else decode(data, *how)
"""


def test_a_photo_that_hangs_the_decoder_fails_alone(photos, tmp_path, monkeypatch):
    (photos / "2.jpg").write_bytes((photos / "2.jpg").read_bytes() + b"hang")
    (tmp_path / "sitecustomize.py").write_text(HANG)
    released, decode = threading.Event(), batches.decode
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(
        batches, "decode", lambda data, *how: released.wait() if b"hang" in data else decode(data, *how)
    )
    monkeypatch.setattr(batches, "_WAITS_UNTIL_STUCK", 1)
    monkeypatch.setattr(isolation, "TIME_LIMIT_SECONDS", 1.0)
    try:
        (batch,) = read_batches(Finder(photos), 16, 8, 1)
    finally:
        released.set()
    assert [photo.error for photo in batch.photos] == [
        None,
        None,
        "the decoder did not finish within 1 seconds",
        *[None] * 3,
    ]
    assert len(batch.pixels) == 5


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_is_decoded_by_content_and_turned_once(orientation, photos, tmp_path):
    picture, exif, stream = Image.open(photos / "0.jpg"), Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    pillow_heif.from_pillow(picture).save(stream, exif=exif.tobytes(), quality=95)
    (tmp_path / "a.JPG").write_bytes(stream.getvalue())
    picture.save(tmp_path / "b.png", exif=exif)
    (batch,) = read_batches(Finder([tmp_path / "a.JPG", tmp_path / "b.png"]), 32, 2, 1)
    assert batch.photos[0].size == batch.photos[1].size
    assert np.abs(np.diff(batch.pixels.astype(int), axis=0)).mean() < 4


def test_real_heic_files(data):
    photos = [photo for batch in read_batches(Finder(data / "formats/heif"), 32, 8, 2) for photo in batch.photos]
    assert {os.path.basename(p.source.name): p.error for p in photos if p.error} == {}
    assert len(photos) == 8
