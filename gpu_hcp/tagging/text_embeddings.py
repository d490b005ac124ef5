"""Embeds concepts' names. The built-in words' embeddings for the presets ship with the package, and all others are
computed once and cached on disk.
"""

import hashlib
import json
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gpu_hcp.backbones.registry import SIGLIP_2, SIGLIP_2_384
from gpu_hcp.backbones.spec import BUILT_IN, ModelSpec
from gpu_hcp.core.arrays import unit
from gpu_hcp.core.cache import cache_file, keep, recall
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import FOLDER, everyday, senses
from gpu_hcp.tagging.everyday.languages import PHOTO_OF, is_english

PROMPTS = ("{}", "a photo of a {}.", "there is a {} in the scene.")
SHIPPED = FOLDER / "siglip2.npz"
_AT_ONCE = 32

Names = tuple[str, ...]
"""A concept's name and its synonyms, which share one embedding."""


def name_embeddings(
    backbone: Backbone, names: Sequence[Names], progress: bool = False, prompts: tuple[str, ...] = PROMPTS
) -> np.ndarray:
    """Return an embedding for each entry of ``names``, float16 [n, d], from the cache where possible."""
    files = [cache_file("texts", _text_settings(backbone.spec, prompts), entry) for entry in names]
    embeddings = [None if (content := recall(file)) is None else content.view("<f2") for file in files]
    uncached = [row for row, values in enumerate(embeddings) if values is None]
    with progress_bar("encoding words", len(uncached), progress and bool(uncached), "word") as bar:
        for start in range(0, len(uncached), _AT_ONCE):
            rows = uncached[start : start + _AT_ONCE]
            for row, values in zip(rows, embedded(backbone, [names[row] for row in rows], prompts), strict=True):
                embeddings[row] = values
                keep(files[row], values.tobytes())
            bar.update(len(rows))
    return np.array(embeddings)


def users_embeddings(
    backbone: Backbone, names: Sequence[Names], languages: dict[str, str], progress: bool
) -> np.ndarray:
    """Embed the user's ``names``. One that is also an English word is put into a prompt of its own language."""
    rows_by_prompts: dict[tuple[str, ...], list[int]] = {}
    for row, (name, *_) in enumerate(names):
        own_prompt = PHOTO_OF.get(languages.get(name, ""))
        rows_by_prompts.setdefault((own_prompt,) if own_prompt and is_english(name) else PROMPTS, []).append(row)
    parts = [
        name_embeddings(backbone, [names[row] for row in rows], progress, prompts)
        for prompts, rows in rows_by_prompts.items()
    ]
    return np.concatenate(parts)[np.argsort(np.concatenate(list(rows_by_prompts.values())))]


def embedded(backbone: Backbone, names: Sequence[Names], prompts: tuple[str, ...] = PROMPTS) -> np.ndarray:
    """Encode each entry's names in every prompt, and return their means at unit length, float16 [n, d]."""
    texts = backbone.embed_text([prompt.format(name) for entry in names for name in entry for prompt in prompts])
    starts = [0, *accumulate(len(prompts) * len(entry) for entry in names[:-1])]
    return unit(np.add.reduceat(texts, starts)).astype("<f2")


def everyday_names() -> list[Names]:
    """Return the texts that are embedded for each built-in concept: its name or sense, and its synonyms."""
    words, phrases = everyday(), {word: sense.phrase for word, sense in senses().items()}
    return [tuple(dict.fromkeys([phrases.get(name, name), *words.synonyms.get(name, ())])) for name in words.concepts]


def everyday_embeddings(backbone: Backbone, progress: bool = False) -> np.ndarray:
    """Return the built-in words' embeddings, float16 [t, d]: the shipped ones if they fit this backbone."""
    if not has_shipped_embeddings(backbone.spec):
        return name_embeddings(backbone, everyday_names(), progress)
    with np.load(SHIPPED) as shipped:
        return shipped["embeddings"]


def has_shipped_embeddings(spec: ModelSpec) -> bool:
    """Return whether the backbone reads text as SigLIP 2 does. Its two resolutions' text towers differ very little."""
    checkpoints = [(info.checkpoint, info.revision) for info in (SIGLIP_2, SIGLIP_2_384)]
    return spec.checkpoint in checkpoints and spec.lower_case and spec.text_masks


def everyday_digest() -> str:
    """Return a hash of everything that the shipped embeddings depend on."""
    return hashlib.sha256(json.dumps([_text_settings(BUILT_IN[SIGLIP_2.name]), everyday_names()]).encode()).hexdigest()


def _text_settings(spec: ModelSpec, prompts: tuple[str, ...] = PROMPTS) -> list[object]:
    """Return the settings that determine a word's embedding, for use in cache keys."""
    return [spec.checkpoint.text_space, spec.lower_case, spec.text_masks, prompts]
