"""Search by words in the photos' regions, which finds a small thing in a busy photo.

A photo's distance is its cosine distance from the text, plus a penalty that vanishes if some place in it shows the
text clearly. So the cosine distance is a lower bound, and only the codes of the rows that it leaves are read.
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
from gpu_hcp.tagging.lexicon import PROMPTS
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec
from gpu_hcp.tagging.patch_search import MANY_CODES, best_patches, load_kernel_early

WEIGHT, NAME_WORDS = 1.8, 3
"""Of the penalty, for a text of up to that many words. A longer one tends to describe the whole photo, and the weight
falls in proportion. Chosen on training photos."""
FIRST_ROWS = 512
_DISTANCES_AT_ONCE = 1 << 25
_ARTICLE = re.compile(r"^(an?|the)\s+", re.IGNORECASE)


def nearest_to_texts(
    texts: Sequence[str], model: Model, catalogue: Catalogue, scope: Scope
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each text: the rows, nearest first, and their distances."""
    assert model.spec is not None
    if len(catalogue) >= MANY_CODES:
        load_kernel_early()
    rows, distances, step = [], [], max(1, _DISTANCES_AT_ONCE // len(catalogue))
    allowed = np.arange(len(catalogue)) if scope.allowed is None else np.flatnonzero(scope.allowed)
    for start in range(0, len(texts), step):
        directions, weights = _read(texts[start : start + step], model)
        coding = PatchCodec(model.spec.grid**2, directions.shape[1])
        wholes = catalogue.cosine_distances(directions, "cpu", scope.allowed)
        for direction, weight, whole in zip(directions, weights, wholes, strict=True):
            exact, waiting = np.full(len(catalogue), np.inf, np.float32), allowed
            # The nearest few first, which gives a limit for all the others.
            chosen = least(whole[waiting], waiting, max(FIRST_ROWS, scope.top), None)
            for _ in range(2):
                exact[chosen] = whole[chosen] + weight * _penalties(catalogue, chosen, coding, direction) / LOGIT_SCALE
                known = np.flatnonzero(exact < np.inf)
                best = least(exact[known], known, scope.top, scope.tie_ranks)
                limit = exact[best[-1]] if len(best) == scope.top else np.inf
                chosen = waiting[(whole[waiting] <= limit) & (exact[waiting] == np.inf)]
            rows.append(best)
            distances.append(exact[best].astype(np.float64))
    return rows, distances


def _read(texts: Sequence[str], model: Model) -> tuple[np.ndarray, list[float]]:
    """A name is put into the prompts that tagging uses, and a sentence is read as it is."""
    names = [_ARTICLE.sub("", text.strip()) for text in texts]
    lengths = [len(name.split()) for name in names]
    forms = [
        [prompt.format(name) for prompt in PROMPTS] if length <= NAME_WORDS else [text]
        for text, name, length in zip(texts, names, lengths, strict=True)
    ]
    embedded = model.embed_text([form for each in forms for form in each])
    directions = unit(np.add.reduceat(embedded, np.cumsum([0, *map(len, forms[:-1])])))
    return directions, [WEIGHT * min(1, NAME_WORDS / length) for length in lengths]


def _penalties(catalogue: Catalogue, rows: np.ndarray, coding: PatchCodec, direction: np.ndarray) -> np.ndarray:
    """Minus the log of the text's share, beside the built-in words, in a row's best cells. Infinite if damaged."""
    found, chosen = np.full(len(catalogue), np.inf, np.float32), np.zeros(len(catalogue), bool)
    chosen[rows] = True

    def fill(at: np.ndarray | slice, some: Rows) -> None:
        shares = best_patches(some.code, coding, LOGIT_SCALE * direction, compiled=len(catalogue) >= MANY_CODES)
        found[at] = np.logaddexp(0, -shares)

    with one_blas_thread():
        catalogue.read_all(["code"], fill, chosen)
    return found[rows]
