"""Text search in the photos' patches, which can find a small object in a busy photo.

A photo's distance is its cosine distance from the text, plus a penalty that vanishes if some patches clearly match the
text. The cosine distance is therefore a lower bound, and patch codes are read only for the rows that it cannot rule
out, as ``bounded`` describes.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gpu_hcp.backbones.long_texts import readable, sentences_of
from gpu_hcp.core.arrays import one_blas_thread, unit
from gpu_hcp.core.ties import TieRanks, ordered
from gpu_hcp.index.column_file import as_slice
from gpu_hcp.model.model import Model
from gpu_hcp.search.bounded import exact_cosine_distances, is_worth_compiling, lower_bounds, nearest_within
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.distances import Scope
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec
from gpu_hcp.tagging.patch_search import MANY_CODES, best_patches
from gpu_hcp.tagging.text_embeddings import PROMPTS
from gpu_hcp.tagging.typed_text import clean_text

WEIGHT, NAME_WORDS = 1.8, 3
"""The penalty has the weight ``WEIGHT`` for a text of up to ``NAME_WORDS`` words.

A longer text tends to describe the whole photo, so its weight falls in proportion. Both were chosen on training photos.
"""
_AT_ONCE = 1024
_ARTICLE = re.compile(r"^(an?|the) ")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Kana and Chinese characters.
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]+")


def nearest_to_texts(
    texts: Sequence[str], model: Model, catalogue: Catalogue, scope: Scope
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield, for each clean text, the nearest rows in order, their distances, and the text's embedding."""
    assert model.spec is not None
    directions, weights = _encode_texts(texts, model)
    coding = PatchCodec(model.spec.grid**2, directions.shape[1])
    all_bounds = lower_bounds(directions, catalogue, scope.allowed)
    for direction, weight, bounds in zip(directions, weights, all_bounds, strict=True):
        yield *nearest_within(bounds, partial(_distances, catalogue, coding, direction, weight), scope), direction


def readings_of(text: str, model: Model) -> list[str]:
    """Return the texts to search for in place of one: itself and, if it is over the encoder's limit, its sentences.

    The mean of a long text's parts would drown the one sentence that says what the photo shows.
    """
    text = readable(clean_text(text))
    is_long = len(model.untaught.text_encoder.runtime.text_parts(text)) > 1
    return list(dict.fromkeys([text, *sentences_of(text)])) if is_long else [text]


def nearest_to_any(
    found: Sequence[tuple[np.ndarray, np.ndarray]], top: int, tie_ranks: TieRanks | None
) -> tuple[np.ndarray, np.ndarray]:
    """Merge several searches' nearest rows and distances. Each row gets its smallest distance."""
    if len(found) == 1:
        return found[0]
    rows, distances = map(np.concatenate, zip(*found, strict=True))
    order = ordered(rows, [distances], tie_ranks)
    best = order[np.sort(np.unique(rows[order], return_index=True)[1])[:top]]
    return rows[best], distances[best]


def without_article(text: str) -> str:
    """Return a text, normalised and without an English article at its start."""
    return _ARTICLE.sub("", clean_text(text))


def word_count(text: str) -> int:
    """Count a text's words after any article. Where a script has no spaces, two characters count as one word."""
    return len(_WORD.findall(without_article(text)))


def _encode_texts(texts: Sequence[str], model: Model) -> tuple[np.ndarray, list[float]]:
    """Return the texts' embeddings [q, d] and penalty weights.

    A short text is put into the prompts that tagging uses, and a longer one is encoded as it is.
    """
    names, lengths = list(map(without_article, texts)), list(map(word_count, texts))
    forms = [
        [prompt.format(name) for prompt in PROMPTS] if length <= NAME_WORDS else [text]
        for text, name, length in zip(texts, names, lengths, strict=True)
    ]
    embedded = model.embed_text([form for prompts in forms for form in prompts])
    directions = unit(np.add.reduceat(embedded, np.cumsum([0, *map(len, forms[:-1])])))
    return directions, [WEIGHT * min(1, NAME_WORDS / length) for length in lengths]


def _distances(
    catalogue: Catalogue, coding: PatchCodec, direction: np.ndarray, weight: float, rows: np.ndarray
) -> np.ndarray:
    """Return those rows' distances from a text. A damaged row's is infinite.

    The penalty is minus the log of the text's softmax probability in the row's best patches, when the text is added to
    the built-in words.
    """
    compiled = len(rows) >= MANY_CODES or is_worth_compiling(catalogue)

    def penalties_of(codes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        parts = (codes[as_slice(chosen[start : start + _AT_ONCE])] for start in range(0, len(chosen), _AT_ONCE))
        log_probs = [best_patches(part, coding, LOGIT_SCALE * direction, compiled) for part in parts]
        return np.logaddexp(0, -np.concatenate(log_probs))

    with one_blas_thread():
        penalties = catalogue.measure_rows("code", rows, penalties_of)
    return exact_cosine_distances(direction, catalogue, rows) + weight * penalties / LOGIT_SCALE
