"""Text search in the photos' patches, which can find a small object in a busy photo.

A photo's distance is its cosine distance from the text, plus a penalty that vanishes if some patches clearly match the
text. The cosine distance is therefore a lower bound, and patch codes are read only for the rows that it cannot rule
out.
"""

import re
from collections.abc import Sequence

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread, unit
from gpu_hcp.core.ties import least
from gpu_hcp.index.columns import Rows
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.distances import Scope
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec
from gpu_hcp.tagging.patch_search import MANY_CODES, best_patches, load_kernel_early
from gpu_hcp.tagging.text_embeddings import PROMPTS

WEIGHT, NAME_WORDS = 1.8, 3
"""The penalty has the weight ``WEIGHT`` for a text of up to ``NAME_WORDS`` words.

A longer text tends to describe the whole photo, so its weight falls in proportion. Both were chosen on training photos.
"""
FIRST_ROWS = 512
"""The first pass computes exact distances for this many rows, or for as many as were requested if that is more."""
_DISTANCES_AT_ONCE = 1 << 25
_ARTICLE = re.compile(r"^(an?|the)\s+", re.IGNORECASE)
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Kana and Chinese characters.
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]+")


def nearest_to_texts(
    texts: Sequence[str], model: Model, catalogue: Catalogue, scope: Scope
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return, for each text, the nearest rows in order, and their distances."""
    assert model.spec is not None
    if len(catalogue) >= MANY_CODES:
        load_kernel_early()
    rows, distances, step = [], [], max(1, _DISTANCES_AT_ONCE // len(catalogue))
    allowed = np.arange(len(catalogue)) if scope.allowed is None else np.flatnonzero(scope.allowed)
    for start in range(0, len(texts), step):
        directions, weights = _encode_texts(texts[start : start + step], model)
        coding = PatchCodec(model.spec.grid**2, directions.shape[1])
        lower_bounds = catalogue.cosine_distances(directions, "cpu", scope.allowed)
        for direction, weight, bound in zip(directions, weights, lower_bounds, strict=True):
            exact = np.full(len(catalogue), np.inf, np.float32)
            # The first pass scores the nearest rows by cosine. Its results limit which rows the second must score.
            chosen = least(bound[allowed], allowed, max(FIRST_ROWS, scope.top), None)
            for _ in range(2):
                exact[chosen] = bound[chosen] + weight * _penalties(catalogue, chosen, coding, direction) / LOGIT_SCALE
                scored = np.flatnonzero(exact < np.inf)
                best = least(exact[scored], scored, scope.top, scope.tie_ranks)
                limit = exact[best[-1]] if len(best) == scope.top else np.inf
                chosen = allowed[(bound[allowed] <= limit) & (exact[allowed] == np.inf)]
            rows.append(best)
            distances.append(exact[best].astype(np.float64))
    return rows, distances


def without_article(text: str) -> str:
    return _ARTICLE.sub("", text.strip())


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


def _penalties(catalogue: Catalogue, rows: np.ndarray, coding: PatchCodec, direction: np.ndarray) -> np.ndarray:
    """Return each row's penalty, which is infinite if the row is damaged.

    It is minus the log of the text's softmax probability in the row's best patches, when the text is added to the
    built-in words.
    """
    penalties, chosen = np.full(len(catalogue), np.inf, np.float32), np.zeros(len(catalogue), bool)
    chosen[rows] = True

    def fill(numbers: np.ndarray | slice, chunk: Rows) -> None:
        log_probs = best_patches(chunk.code, coding, LOGIT_SCALE * direction, compiled=len(catalogue) >= MANY_CODES)
        penalties[numbers] = np.logaddexp(0, -log_probs)

    with one_blas_thread():
        catalogue.read_all(["code"], fill, chosen)
    return penalties[rows]
