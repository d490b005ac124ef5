"""Generates many distinct JPEG files from OSR's photos."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support.harness import data_folder

PER_FOLDER = 1000


def originals() -> list[Path]:
    """Return OSR's photos in a seeded random order, so that every range of copies has the same mix of scenes."""
    paths = sorted((data_folder() / "osr/images").glob("*.jpg"))
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]


def name_of(number: int) -> str:
    return f"{number // PER_FOLDER:04}/{number:07}.jpg"


def write_copies(folder: Path, count: int, size: tuple[int, int] = (256, 256), grain: float = 0) -> Path:
    """Write random crops, resized to ``size``. ``grain`` adds noise, which gives a camera's file size."""
    paths, noise = originals(), np.random.default_rng(0).normal(0, grain, (size[1], size[0], 1)).astype(np.int16)

    def write(number: int) -> None:
        near, far = np.random.default_rng(number).uniform(0, 40, (2, 2))
        picture = Image.open(paths[number % len(paths)]).resize(size, Image.Resampling.BILINEAR, (*near, *(256 - far)))
        if grain:
            picture = Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))
        (folder / name_of(number)).parent.mkdir(parents=True, exist_ok=True)
        picture.save(folder / name_of(number), quality=90 if grain else 80)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(count)))
    return folder
