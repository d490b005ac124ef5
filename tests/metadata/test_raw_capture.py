"""The date and position of a RAW file, without decoding."""

import io

import numpy as np
import tifffile

from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.metadata.description import read_capture
from sample_pictures import RGB, TAKEN, exif, saved


def test_a_raw_file_is_dated_by_its_preview(tmp_path):
    path, preview = tmp_path / "a.dng", saved(RGB, "JPEG", exif=exif())
    preview = preview[:2] + preview[preview.index(b"\xff\xe1") :]  # As in a camera, EXIF is the first segment.
    tags = [(271, "s", 0, "Maker"), (272, "s", 0, "One"), (50706, "B", 4, (1, 4, 0, 0))]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    layout = {"shape": RGB.shape, "dtype": "u1", "compression": "jpeg", "rowsperstrip": 999}
    with tifffile.TiffWriter(path) as writer:
        writer.write(iter([preview]), subfiletype=1, subifds=1, extratags=tags, metadata=None, **layout)
        writer.write(np.full((96, 128), 9999, "u2"), photometric="cfa", extratags=pattern, metadata=None)
    expected = (TAKEN, (48.5, -2.25))
    assert decode(path.read_bytes(), DecodeOptions(16, read_metadata=True)).capture == expected
    with path.open("rb") as stream:
        assert read_capture(stream) == read_capture(io.BytesIO(path.read_bytes())) == expected
