"""Names as text embeddings. The built-in words' are shipped, and all others are made once and cached."""

import hashlib
import json
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gpu_hcp.core.arrays import unit
from gpu_hcp.core.cache import cache_file, keep, recall
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.everyday import FOLDER, everyday
from gpu_hcp.runtimes.spec import ModelSpec

PROMPTS = ("{}", "a photo of a {}.", "there is a {} in the scene.")
SHIPPED = FOLDER / "siglip2.npz"
_AT_ONCE = 32

Names = tuple[str, ...]
"""A concept and its synonyms, which share one embedding."""


def name_embeddings(backbone: Backbone, names: Sequence[Names], progress: bool = False) -> np.ndarray:
    """float16 [n, d]: the mean over each concept's names and prompts, at length 1."""
    recipe = _recipe(backbone.spec)
    files = [cache_file("texts", recipe, each) for each in names]
    found = [None if (content := recall(file)) is None else content.view("<f2") for file in files]
    lacking = [row for row, values in enumerate(found) if values is None]
    with progress_bar("reading words", len(lacking), progress and bool(lacking), "word") as bar:
        for start in range(0, len(lacking), _AT_ONCE):
            rows = lacking[start : start + _AT_ONCE]
            for row, values in zip(rows, embedded(backbone, [names[row] for row in rows]), strict=True):
                found[row] = values
                keep(files[row], values.tobytes())
            bar.update(len(rows))
    backbone.runtime.stop_reading()
    return np.array(found)


def embedded(backbone: Backbone, names: Sequence[Names]) -> np.ndarray:
    texts = backbone.embed_text([prompt.format(name) for each in names for name in each for prompt in PROMPTS])
    starts = [0, *accumulate(len(PROMPTS) * len(each) for each in names[:-1])]
    return unit(np.add.reduceat(texts, starts)).astype("<f2")


def everyday_names() -> list[Names]:
    words = everyday()
    return [(name, *words.synonyms.get(name, ())) for name in words.concepts]


def everyday_embeddings(backbone: Backbone, progress: bool = False) -> np.ndarray:
    with np.load(SHIPPED) as shipped:
        if shipped["made_of"] == everyday_digest(backbone.spec):
            return shipped["embeddings"]
    return name_embeddings(backbone, everyday_names(), progress)


def everyday_digest(spec: ModelSpec) -> str:
    """Of everything that the built-in words' embeddings depend on."""
    return hashlib.sha256(json.dumps([_recipe(spec), everyday_names()]).encode()).hexdigest()


def _recipe(spec: ModelSpec) -> list[object]:
    return [spec.checkpoint.text_space, spec.lower_case, spec.text_masks, PROMPTS]
