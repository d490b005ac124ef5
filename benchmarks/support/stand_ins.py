"""Generates photos, labels and backbones that cost as much to process as real ones, with no data and no network.

They are only good for measuring speed, as the tags and the backbones' weights are random.
"""

import json
import os
import string
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models

import gpu_hcp
from benchmarks.support.altered_photos import name_of
from benchmarks.support.generated_signatures import generate_tags
from gpu_hcp.index.copies import SeenContent

SIZE = (640, 480)


def from_tests(module: str) -> Any:
    """Import one of the tests' helper modules."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    return import_module(module)


def simulated_gpu(*arguments: Any) -> Any:
    """Return the tests' context manager that runs the GPU path without a GPU."""
    return from_tests("cuda_offline.simulated_gpu").simulated_gpu(*arguments)


def scoring_copies() -> Any:
    """Return a context in which ``index`` looks for copies as always, but scores them like any other file."""
    add = SeenContent.add
    return mock.patch.object(SeenContent, "add", lambda *arguments: np.zeros_like(add(*arguments)))


def write_photos(folder: Path, count: int, size: tuple[int, int] = SIZE, real: Sequence[Path] = ()) -> list[Path]:
    """Write JPEG files of the ``real`` photos, resized and with a sensor's noise.

    Without any, they show coloured blocks under multi-scale noise, which have segments, edges and a realistic size.
    """

    def write(number: int) -> Path:
        random = np.random.default_rng(number)

        def layer(cells: int, resample: Image.Resampling) -> np.ndarray:
            grid = random.integers(256, size=(cells * 3 // 4, cells, 3), dtype=np.uint8)
            return np.asarray(Image.fromarray(grid).resize(size, resample), np.float32) - 128

        if real:
            resized = Image.open(real[number % len(real)]).convert("RGB").resize(size, Image.Resampling.BILINEAR)
            pixels = np.asarray(resized) + 4 * random.standard_normal((*size[::-1], 1), np.float32)
        else:
            pixels = 128 + 0.5 * layer(4, Image.Resampling.NEAREST)
            for cells in (8, 32, 128, size[0] * 4 // 5):
                pixels += layer(cells, Image.Resampling.BILINEAR) * cells**-0.3
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path := folder / f"{number}.jpg", quality=90)
        return path

    folder.mkdir()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(write, range(count)))


def write_links(folder: Path, photos: list[Path], count: int) -> list[Path]:
    """Create ``count`` hard links to the photos. Each is read and decoded as a separate file."""
    paths = [folder / name_of(number) for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(photos[number % len(photos)])
    return paths


def write_labels(path: Path, photos: list[Path], concepts: int) -> Path:
    """Write a CSV file of random tags for the photos."""
    tags = generate_tags(len(photos), np.random.default_rng(0))
    names = (";".join(f"concept {number % concepts}" for number in np.flatnonzero(row)) for row in tags)
    path.write_text("image,tags\n" + "".join(f"{photo},{row}\n" for photo, row in zip(photos, names, strict=True)))
    return path


def write_backbone(folder: Path, name: str) -> str:
    """Write a random SigLIP with a full-sized image tower, and return its value for ``--features``.

    With the name ``tiny siglip``, it has the same number of patches but costs almost nothing to run. With
    ``shallow siglip``, it has the full width and one layer.
    """
    text = {"num_hidden_layers": 1, "vocab_size": 128, "max_position_embeddings": 32}
    text |= {"bos_token_id": None, "eos_token_id": None}
    tiny = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape = {"siglip": {}, "shallow siglip": {"num_hidden_layers": 1}, "tiny siglip": tiny}[name]
    config = transformers.SiglipConfig(text_config=text | shape, vision_config=shape)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 224, "image_mean": 0.5, "image_std": 0.5}))
    vocabulary = {letter: number for number, letter in enumerate(["<pad>", *string.printable])}
    letters = Tokenizer(models.BPE(vocabulary, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>").save_pretrained(folder)
    return f"hf:{folder}"


def walking(model: gpu_hcp.Model) -> gpu_hcp.Model:
    """Return the model with the fixed walk turned on. Validation turns the walk off when tags are random."""
    record = replace(model.record, context=model.context.with_fixed_walk().state(), refine="walk")
    return gpu_hcp.Model(record, model.device, extractor=model.pipeline.extractor)
