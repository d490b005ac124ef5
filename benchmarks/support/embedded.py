"""Photos' embeddings and exact patch embeddings, which are computed once for each preset and cached in ``.cache``."""

import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support.drawn_pictures import drawn
from benchmarks.support.harness import CACHE, data_folder
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.features.extractor import Features
from gpu_hcp.model.pipeline import photo_batches
from gpu_hcp.readers import Finder, LoaderOptions
from gpu_hcp.tagging.backbone import Backbone


@cache
def backbone_of(preset: str) -> Backbone:
    return Backbone(PRESETS[preset], "cpu")


def file_of(photo: str) -> Path:
    """Return the file of a path inside the data folder, of a crop ``PATH#X,Y,W,H``, or of the picture ``drawn/N``."""
    path, _, box = photo.partition("#")
    if not (box or photo.startswith("drawn/")):
        return data_folder() / photo
    if not (file := CACHE / "pictures" / f"{photo}.png").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        if box:
            x, y, width, height = map(int, box.split(","))
            Image.open(data_folder() / path).crop((x, y, x + width, y + height)).save(file)
        else:
            drawn(int(photo.removeprefix("drawn/"))).save(file)
    return file


def embedded(photos: Sequence[str], preset: str) -> Features:
    """Return the features of ``photos``, which are named as for ``file_of``."""
    files = [CACHE / "embedded" / preset / f"{photo}.npy" for photo in photos]
    if missing := {photo: file for photo, file in zip(photos, files, strict=True) if not file.exists()}:
        _embed(missing, backbone_of(preset))
    stacked = np.stack([np.load(file) for file in files], dtype=np.float32)
    return Features.of_whole(stacked[:, 0].copy(), None, stacked[:, 1:])


def _embed(files: dict[str, Path], backbone: Backbone) -> None:
    spec, targets = backbone.spec, iter(files.values())
    decoding = DecodeOptions(spec.input_side, spec.resample, spec.managed)
    photos = Finder(list(map(file_of, files)))
    for batch in photo_batches(photos, decoding, "cpu", LoaderOptions()):
        for photo, reason in batch.failures():
            sys.exit(f"Cannot read {photo}: {reason}")
        whole, patches = backbone.runtime.encode_image(batch.pixels)
        for rows in np.concatenate([whole[:, None], patches], 1, dtype=np.float16):
            file = next(targets)
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(file, rows)
