"""Scores concepts by their names alone, in the whole photo and in its cells, against the built-in words."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from gpu_hcp.backbones.registry import PRESETS
from gpu_hcp.core.arrays import (
    Array,
    DeviceCopies,
    beside,
    cast,
    group_sums,
    in_parts,
    library,
    mean_of_best_two,
    on_host,
)
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Features
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec, Patches, log_totals
from gpu_hcp.tagging.self_training import SelfTraining

if TYPE_CHECKING:
    from gpu_hcp.features.scorer import Examples, Options
    from gpu_hcp.tagging.zero_shot_format_1 import Shares

_CPU_CELLS, _GPU_CELLS = 1 << 20, 1 << 28
"""Pairs of a cell and a word at once: what fits the cache, and a gigabyte."""
_FEW_WORDS = 128
"""With fewer, unpacking a code takes more memory than its logits."""
_STORED_CODEC, _STORED_WEIGHTS = ("cells", "width", "regions"), ("whole", "cells", "common", "offset")
"""The keys that a model file has for the fields of ``PatchCodec`` and ``Weights``."""
_SMALLEST = float(np.finfo(np.float32).tiny)


class Weights(NamedTuple):
    """A word's log-odds are ``whole``·(its log-share in the photo) + ``patches``·(in its best cells) + the rest.

    Fitted by one logistic regression over the training photos of four collections. None belongs to a single word.
    """

    whole: float = 0.6
    patches: float = 1.1
    common: float = 1.7
    offset: float = 5.0


_COARSE = Weights(offset=5.4)
"""For under 14 cells a side, each of which holds more things."""
WHOLE_ONLY = Weights(whole=1.3, patches=0.0, offset=5.6)


class _Arrays(NamedTuple):
    """The lexicon on a device. ``used`` [u] are the rows that show some concept; the fields after it go by those."""

    texts: Array
    rows: Array
    used: Array
    used_texts: Array
    common: Array
    members: Array
    owners: Array


@dataclass(frozen=True, eq=False)
class ZeroShot:
    """A word's share is that in a softmax over the background, so no score depends on the other concepts listed."""

    lexicon: Lexicon
    weights: Weights
    sharpness: float
    coding: PatchCodec | None
    leaning: SelfTraining | None = None

    @classmethod
    def of(cls, vocabulary: Vocabulary, backbone: Backbone, progress: bool = False) -> Self:
        lexicon, grid = Lexicon.of(vocabulary, backbone, progress), backbone.spec.grid
        weights = WHOLE_ONLY if not grid else _COARSE if grid < 14 else Weights()
        if preset := backbone.spec.preset:
            weights = weights._replace(offset=PRESETS[preset].score_offset)
        return cls(lexicon, weights, LOGIT_SCALE, backbone.coding(lexicon.texts.shape[1]) if grid else None)

    @classmethod
    def fit(cls, examples: "Examples", options: "Options") -> Self:
        assert isinstance(examples.extractor, Backbone)
        return cls.of(options.vocabulary or Vocabulary(examples.concepts), examples.extractor, options.progress)

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> "Self | Shares":
        if "lexicon" not in tree:
            from gpu_hcp.tagging.zero_shot_format_1 import Shares

            return Shares.from_state(tree, device)
        coding = PatchCodec(*map(tree["coding"].get, _STORED_CODEC)) if tree["coding"] else None
        leaning = SelfTraining(**tree["leaning"]) if "leaning" in tree else None
        weights = Weights(*map(tree["weights"].get, _STORED_WEIGHTS))
        return cls(Lexicon.from_state(tree["lexicon"]), weights, tree["sharpness"], coding, leaning)

    def state(self) -> Tree:
        return {
            "lexicon": self.lexicon.state(),
            "weights": dict(zip(_STORED_WEIGHTS, self.weights, strict=True)),
            "sharpness": self.sharpness,
            "coding": self.coding and dict(zip(_STORED_CODEC, astuple(self.coding), strict=True)),
        } | ({"leaning": self.leaning._asdict()} if self.leaning else {})

    def score(self, features: Features) -> Array:
        shares, weights = self._log_shares(features), self.weights
        common = self._arrays(shares).common
        logits = (
            weights.whole * shares[:, 0] + weights.patches * shares[:, -1] + weights.common * common + weights.offset
        )
        logits = self._by_concept(logits)
        if self.leaning:
            towards, biases = self._leaning_copies.beside(logits)
            logits += features.whole @ towards + biases
        return cast(1 / (1 + library(logits).exp(-logits)), "float32").clip(_SMALLEST, 1)

    def evidence(self, features: Features) -> Array:
        """float32 [n, e, V]: each concept's log-share in the whole photo and, if there are cells, in its best ones."""
        shares = self._log_shares(features)
        return cast(self._by_concept(shares.reshape(-1, shares.shape[2])), "float32").reshape(*shares.shape[:2], -1)

    def logits(self, values: Array) -> Array:
        """[n, V], from embeddings [n, d]."""
        own = self._arrays(values)
        return (values @ own.texts.T)[:, own.rows]

    def heat(self, patches: Patches, concepts: list[int]) -> np.ndarray:
        """[len(concepts), C]: each one's log-share in each cell of one photo."""
        texts = self._arrays(patches.vectors).texts
        shares = ((patches.along(texts[self.lexicon.members_of(each)]) - patches.totals)[0] for each in concepts)
        return np.array([np.logaddexp.reduce(each) for each in shares])

    def _log_shares(self, features: Features) -> Array:
        """[n, 1 or 2, u]: of each used row in the whole photo, and the mean of its two best cells."""
        whole, patches, codes = features.whole, features.patches, features.codes
        if not isinstance(whole, np.ndarray) and whole.is_cpu:
            arrays = (None if part is None else on_host(part) for part in (codes, patches))
            return beside(self._log_shares(Features.of_whole(on_host(whole), *arrays)), whole)
        xp, own, coding = library(whole), self._arrays(whole), self.coding
        budget = _CPU_CELLS if xp is np else _GPU_CELLS

        def shares(logits: Array) -> Array:
            logits -= log_totals(logits[:, : self.lexicon.background])
            return logits

        def in_best_cells(rows: slice) -> Array:
            if patches is not None:
                return mean_of_best_two(shares(own.texts @ patches[rows].mT))[:, own.used]
            assert coding is not None
            assert codes is not None
            decoded = coding.decode(codes[rows])
            logits = decoded.along(own.used_texts)
            logits -= decoded.totals
            return mean_of_best_two(logits)

        def in_whole(rows: slice) -> Array:
            return shares((whole[rows] @ own.texts.T)[..., None])[:, own.used, 0]

        found = [in_parts(in_whole, whole, max(1, budget // len(own.texts) // 4))]
        if coding:
            words = len(own.used if patches is None else own.texts)
            found.append(in_parts(in_best_cells, whole, max(1, budget // (max(words, _FEW_WORDS) * coding.patches))))
        return xp.stack(found, 1)

    def _by_concept(self, logits: Array) -> Array:
        """float64 [n, V] from [n, u]. Odds add as squares, so that many unlikely kinds do not make a likely concept."""
        xp, own = library(logits), self._arrays(logits)
        squares = xp.exp(2 * cast(logits, "float64"))[:, own.members]
        return xp.log(group_sums(squares, own.owners, len(self.lexicon.rows))) / 2

    def _arrays(self, like: Array) -> _Arrays:
        return _Arrays(*self._copies.beside(like))

    @cached_property
    def _leaning_copies(self) -> DeviceCopies:
        assert self.leaning is not None
        return DeviceCopies(self.leaning.weights.astype(np.float32), self.leaning.biases)

    @cached_property
    def _copies(self) -> DeviceCopies:
        words = self.lexicon
        texts, (used, members) = self.sharpness * words.texts.astype(np.float32), np.unique_inverse(words.members)
        common = words.common[used].astype(np.float32)
        return DeviceCopies(*_Arrays(texts, words.rows, used, texts[used], common, members, words.owners))
