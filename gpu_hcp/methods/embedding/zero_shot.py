"""Scores concepts by their names alone, in the whole photo and in its cells, against the built-in words."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from gpu_hcp.core.arrays import Array, Copies, beside, cast, group_sums, in_parts, library, mean_of_best_two, on_host
from gpu_hcp.io.labels import Vocabulary
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.cells import Cells, Coding
from gpu_hcp.methods.embedding.lexicon import Lexicon
from gpu_hcp.methods.extractor import Features

if TYPE_CHECKING:
    from gpu_hcp.methods.embedding.shares import Shares
    from gpu_hcp.methods.scorer import Examples, Options

SHARPNESS = 60.0
"""What cosines are multiplied by: less than the backbones train with, as a photo has several concepts."""
_CPU_CELLS, _GPU_CELLS = 1 << 19, 1 << 28
"""Pairs of a cell and a word at once: what fits the cache, and a gigabyte."""
_SMALLEST = float(np.finfo(np.float32).tiny)


class Weights(NamedTuple):
    """A word's log-odds are ``whole``·(its log-share in the photo) + ``cells``·(in its best cells) + the rest.

    Fitted by one logistic regression over the training photos of four collections. None belongs to a single word.
    """

    whole: float = 0.6
    cells: float = 1.1
    common: float = 1.7
    offset: float = 5.0


_COARSE = Weights(offset=5.4)
"""For under 14 cells a side, each of which holds more things."""
_WHOLE_ONLY = Weights(whole=1.3, cells=0.0, offset=5.6)


@dataclass(frozen=True, eq=False)
class ZeroShot:
    """A word's share is that in a softmax over the background, so no score depends on the other concepts listed."""

    lexicon: Lexicon
    weights: Weights
    sharpness: float
    coding: Coding | None

    @classmethod
    def of(cls, vocabulary: Vocabulary, backbone: Backbone, progress: bool = False) -> Self:
        lexicon, grid = Lexicon.of(vocabulary, backbone, progress), backbone.spec.grid
        weights = _WHOLE_ONLY if not grid else _COARSE if grid < 14 else Weights()
        return cls(lexicon, weights, SHARPNESS, backbone.coding(lexicon.texts.shape[1]) if grid else None)

    @classmethod
    def fit(cls, examples: "Examples", options: "Options") -> Self:
        assert isinstance(examples.extractor, Backbone)
        return cls.of(options.vocabulary or Vocabulary(examples.concepts), examples.extractor, options.progress)

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> "Self | Shares":
        if "lexicon" not in tree:
            from gpu_hcp.methods.embedding.shares import Shares

            return Shares.from_state(tree, device)
        coding = Coding(**tree["coding"]) if tree["coding"] else None
        return cls(Lexicon.from_state(tree["lexicon"]), Weights(**tree["weights"]), tree["sharpness"], coding)

    def state(self) -> Tree:
        return {
            "lexicon": self.lexicon.state(),
            "weights": self.weights._asdict(),
            "sharpness": self.sharpness,
            "coding": self.coding and asdict(self.coding),
        }

    def score(self, features: Features) -> Array:
        shares = self._log_shares(features)
        *_, common, _, _ = self._arrays.beside(shares)
        weights = self.weights
        logits = weights.whole * shares[:, 0] + weights.cells * shares[:, -1] + weights.common * common + weights.offset
        return cast(1 / (1 + library(logits).exp(-self._by_concept(logits))), "float32").clip(_SMALLEST, 1)

    def evidence(self, features: Features) -> Array:
        """float32 [n, e, V]: each concept's log-share in the whole photo and, if there are cells, in its best ones."""
        shares = self._log_shares(features)
        return cast(self._by_concept(shares.reshape(-1, shares.shape[2])), "float32").reshape(*shares.shape[:2], -1)

    def logits(self, values: Array) -> Array:
        """[n, V], from embeddings [n, d]."""
        scaled, rows, *_ = self._arrays.beside(values)
        return values @ scaled[rows].T

    def heat(self, cells: Cells, concepts: list[int]) -> np.ndarray:
        """[len(concepts), C]: each one's log-share in each cell of one photo."""
        logits = cells.along(self._arrays.beside(cells.vectors)[0])[0]
        shares = (logits - self._log_total(logits[None])[0]).astype(np.float64)
        return np.array([np.log(np.exp(shares[self.lexicon.members_of(each)]).sum(0)) for each in concepts])

    def _log_shares(self, features: Features) -> Array:
        """[n, 1 or 2, t]: of each row in the whole photo, and the mean of its two best cells."""
        whole, cells, codes = features.whole, features.cells, features.codes
        if not isinstance(whole, np.ndarray) and whole.is_cpu:
            arrays = (None if part is None else on_host(part) for part in (codes, cells))
            return beside(self._log_shares(Features.of_whole(on_host(whole), *arrays)), whole)
        xp, scaled = library(whole), self._arrays.beside(whole)[0]

        def compute(rows: slice) -> Array:
            logits = (whole[rows] @ scaled.T)[..., None]
            found = [(logits - self._log_total(logits))[..., 0]]
            if self.coding:
                assert cells is not None or codes is not None
                logits = (self.coding.decode(codes[rows]) if cells is None else Cells(cells[rows])).along(scaled)  # type: ignore[index]
                logits -= self._log_total(logits)
                found.append(mean_of_best_two(logits))
            return xp.stack(found, 1)

        pairs = len(scaled) * (self.coding.cells if self.coding else 1)
        return in_parts(compute, whole, max(1, (_CPU_CELLS if xp is np else _GPU_CELLS) // pairs))

    def _log_total(self, logits: Array) -> Array:
        """[n, 1, C] from [n, t, C]. A cosine is at most 1, so float32 holds the exponentials."""
        xp = library(logits)
        return xp.log(xp.exp(logits[:, : self.lexicon.background]).sum(1))[:, None]

    def _by_concept(self, logits: Array) -> Array:
        """float64 [n, V] from [n, t]. Odds add as squares, so that many unlikely kinds do not make a likely concept."""
        xp, (*_, members, owners) = library(logits), self._arrays.beside(logits)
        squares = xp.exp(2 * cast(logits, "float64"))[:, members]
        return xp.log(group_sums(squares, owners, len(self.lexicon.rows))) / 2

    @cached_property
    def _arrays(self) -> Copies:
        words = self.lexicon
        scaled, common = self.sharpness * words.texts.astype(np.float32), words.common.astype(np.float32)
        return Copies(scaled, words.rows, common, words.members, words.owners)
