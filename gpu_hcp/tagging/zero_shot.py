"""Zero-shot scoring: scores concepts by their names alone, in the whole photo and in its patches."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from gpu_hcp.backbones.registry import PRESETS
from gpu_hcp.core.arrays import (
    Array,
    DeviceCopies,
    beside,
    cast,
    group_maxima,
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
from gpu_hcp.tagging.calibrator import Calibrator, Evidence, OwnWords, shipped_calibrator
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec, Patches, log_totals
from gpu_hcp.tagging.patch_evidence import evidence_of_codes, evidence_of_patches
from gpu_hcp.tagging.self_training import SelfTraining

if TYPE_CHECKING:
    from gpu_hcp.features.scorer import Examples, Options
    from gpu_hcp.tagging.zero_shot_format_1 import Format1ZeroShot

_CPU_LOGITS, _GPU_LOGITS = 1 << 20, 1 << 28
"""How many logits of a patch and a word are computed at once: what fits a CPU's cache, and a gigabyte on a GPU."""
_VALUES_PER_WORD = 64
"""About how many values the calibrator holds at once for each word of a photo."""
_FEW_WORDS = 128
"""With fewer words than this, decoding a patch code takes more memory than its logits do."""
_MANY_CODES = 512
"""With this many patch codes at once, the compiled kernel saves more time than loading numba takes."""
_STORED_CODEC, _STORED_WEIGHTS = ("cells", "width", "regions"), ("whole", "cells", "common", "offset")
"""The keys that a model file has for the fields of ``PatchCodec`` and ``Weights``."""
_SMALLEST = float(np.finfo(np.float32).tiny)


class Weights(NamedTuple):
    """The coefficients of a word's log-odds in the first stage, which all words share.

    The log-odds are ``whole`` times its log-probability in the photo, plus ``patches`` times that in its two best
    patches, plus ``common`` if it is a common word, plus ``offset``. The defaults were fitted by one logistic
    regression over the training photos of four collections.
    """

    whole: float = 0.6
    patches: float = 1.1
    common: float = 1.7
    offset: float = 5.0


_COARSE = Weights(offset=5.4)
"""The weights for grids of under 14 patches a side, where each patch covers more objects."""
WHOLE_ONLY = Weights(whole=1.3, patches=0.0, offset=5.6)
"""The weights for a backbone that gives no patch embeddings."""


class _Arrays(NamedTuple):
    """The arrays of a ``Lexicon`` on one device, with the texts multiplied by the logit scale.

    ``used`` [u] lists the rows of ``texts`` that are scored: those that are evidence for some concept and, for a
    calibrator, all built-in words. ``used_texts`` and ``common`` have one entry for each of those, and ``members``
    holds positions in ``used``.
    """

    texts: Array
    rows: Array
    used: Array
    used_texts: Array
    common: Array
    members: Array
    owners: Array


@dataclass(frozen=True, eq=False)
class ZeroShot:
    """The zero-shot scorer. docs/tagging.md describes its two stages.

    A word's softmax probability is normalised over the built-in words alone, so the other concepts in a list do
    not compete with it.
    """

    lexicon: Lexicon
    weights: Weights
    logit_scale: float
    coding: PatchCodec | None
    """The codec of the patch codes, or None if the backbone gives no patch embeddings."""
    self_training: SelfTraining | None = None
    calibrator: Calibrator | None = None
    """The second stage. Without it, a score is the first stage's."""

    @classmethod
    def of(cls, vocabulary: Vocabulary, backbone: Backbone, progress: bool = False) -> Self:
        """Build the scorer for a vocabulary."""
        return cls.of_lexicon(Lexicon.of(vocabulary, backbone, progress), backbone)

    @classmethod
    def of_lexicon(cls, lexicon: Lexicon, backbone: Backbone) -> Self:
        """Build the scorer for embedded words, with the weights and any calibrator that suit the backbone."""
        grid, preset = backbone.spec.grid, backbone.spec.preset
        if not grid:
            return cls(lexicon, WHOLE_ONLY, LOGIT_SCALE, None)
        weights = _COARSE if grid < 14 else Weights()
        if preset:
            weights = weights._replace(offset=PRESETS[preset].score_offset)
        coding = backbone.coding(lexicon.texts.shape[1])
        return cls(lexicon, weights, LOGIT_SCALE, coding, calibrator=shipped_calibrator(backbone.spec))

    @classmethod
    def fit(cls, examples: "Examples", options: "Options") -> Self:
        """Build the scorer from the concepts' names. Nothing is learned from the photos."""
        assert isinstance(examples.extractor, Backbone)
        return cls.of(options.vocabulary or Vocabulary(examples.concepts), examples.extractor, options.progress)

    def first_stage(self) -> Self:
        """Return the scorer without its calibrator, for a method that learns its own weights for the evidence."""
        return replace(self, calibrator=None)

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> "Self | Format1ZeroShot":
        if "lexicon" not in tree:
            from gpu_hcp.tagging.zero_shot_format_1 import Format1ZeroShot

            return Format1ZeroShot.from_state(tree, device)
        coding = PatchCodec(*map(tree["coding"].get, _STORED_CODEC)) if tree["coding"] else None
        self_training = SelfTraining(**tree["leaning"]) if "leaning" in tree else None
        weights = Weights(*map(tree["weights"].get, _STORED_WEIGHTS))
        calibrator = Calibrator.from_state(tree["calibrator"]) if "calibrator" in tree else None
        return cls(Lexicon.from_state(tree["lexicon"]), weights, tree["sharpness"], coding, self_training, calibrator)

    def state(self) -> Tree:
        tree: Tree = {
            "lexicon": self.lexicon.state(),
            "weights": dict(zip(_STORED_WEIGHTS, self.weights, strict=True)),
            "sharpness": self.logit_scale,
            "coding": dict(zip(_STORED_CODEC, astuple(self.coding), strict=True)) if self.coding else None,
        }
        if self.self_training:
            tree["leaning"] = self.self_training._asdict()
        if self.calibrator:
            tree["calibrator"] = self.calibrator.state()
        return tree

    def score(self, features: Features) -> Array:
        """Return scores, float32 [n, V], above 0 and up to 1."""
        if not isinstance(features.whole, np.ndarray) and features.whole.is_cpu:
            return beside(self.score(_on_host(features)), features.whole)
        if self.calibrator:
            logits = self._calibrated(features)
        else:
            log_probs = self._log_probabilities(features)
            logits = self._by_concept(self._first_log_odds(log_probs[:, 0], log_probs[:, -1]))
        if self.self_training:
            correction, biases = self._self_training_copies.beside(logits)
            logits += features.whole @ correction + biases
        return cast(1 / (1 + library(logits).exp(-logits)), "float32").clip(_SMALLEST, 1)

    def word_evidence(self, features: Features) -> Evidence:
        """Return the first stage's evidence [n, u] for a calibrator. All built-in words must be among those scored."""
        logits, whole = self._in_whole(features.whole)
        patches, sums = self._in_patches(features, with_sums=True).swapaxes(0, 1)
        area = sums - patches
        if self.calibrator and features.patches is None:
            patches, area = self._calibrator_copies.beside(whole)[0].code_correction.applied_to(whole, patches, area)
        return Evidence(logits, whole, patches, area, self._first_log_odds(whole, patches))

    def evidence(self, features: Features) -> Array:
        """Return each concept's log-probability in the whole photo and in its best patches, float32 [n, 2, V].

        Without patches, the shape is [n, 1, V].
        """
        log_probs = self._log_probabilities(features)
        by_concept = self._by_concept(log_probs.reshape(-1, log_probs.shape[2]))
        return cast(by_concept, "float32").reshape(*log_probs.shape[:2], -1)

    def logits(self, values: Array) -> Array:
        """Return the logits [n, V] of the concepts' own names, for embeddings [n, d]."""
        arrays = self._arrays(values)
        return (values @ arrays.texts.T)[:, arrays.rows]

    def heat(self, patches: Patches, concepts: list[int]) -> np.ndarray:
        """Return each concept's log-probability in each patch of one photo, [len(concepts), C]."""
        texts = self._arrays(patches.vectors).texts
        maps = []
        for concept in concepts:
            log_probs = patches.along(texts[self.lexicon.members_of(concept)]) - patches.totals
            maps.append(np.logaddexp.reduce(log_probs[0]))
        return np.array(maps)

    def _calibrated(self, features: Features) -> Array:
        """Return the concepts' calibrated log-odds, float64 [n, V]. A concept is as likely as its likeliest member."""
        evidence, arrays = self.word_evidence(features), self._arrays(features.whole)
        calibrator, own_words = self._calibrator_copies.beside(features.whole)

        def calibrate(rows: slice) -> Array:
            log_odds = calibrator.log_odds(
                Evidence(*(part[rows] for part in evidence)), features.whole[rows], own_words
            )
            return group_maxima(log_odds[:, arrays.members], arrays.owners, len(arrays.rows))

        chunk_size = max(1, _logits_at_once(features.whole) // (_VALUES_PER_WORD * len(arrays.used)))
        return cast(in_parts(calibrate, features.whole, chunk_size), "float64")

    def _first_log_odds(self, whole: Array, patches: Array) -> Array:
        """Return the first stage's log-odds [n, u], from the log-probabilities in the photo and in its best patches."""
        weights, common = self.weights, self._arrays(whole).common
        return weights.whole * whole + weights.patches * patches + weights.common * common + weights.offset

    def _log_probabilities(self, features: Features) -> Array:
        """Return the used texts' log-probabilities [n, 1 or 2, u]: in the whole photo, and in its two best patches."""
        if not isinstance(features.whole, np.ndarray) and features.whole.is_cpu:
            return beside(self._log_probabilities(_on_host(features)), features.whole)
        log_probs = [self._in_whole(features.whole)[1]]
        if self.coding:
            log_probs.append(self._in_patches(features, with_sums=False)[:, 0])
        return library(features.whole).stack(log_probs, 1)

    def _in_whole(self, whole: Array) -> tuple[Array, Array]:
        """Return the used texts' logits and log-probabilities, both [n, u], for the photos' embeddings [n, d]."""
        xp, arrays = library(whole), self._arrays(whole)

        def measure(rows: slice) -> Array:
            logits = whole[rows] @ arrays.texts.T
            return xp.stack([logits, logits - log_totals(logits[:, : self.lexicon.background])], 1)[..., arrays.used]

        measured = in_parts(measure, whole, max(1, _logits_at_once(whole) // len(arrays.texts) // 4))
        return measured[:, 0], measured[:, 1]

    def _in_patches(self, features: Features, with_sums: bool) -> Array:
        """Return the used texts' mean log-probabilities in their two best patches, as the first row of [n, 1 or 2, u].

        ``with_sums`` ensures a second row, the log of the probabilities' sum over all patches. Exact patch embeddings
        are used if the features have them, and patch codes otherwise.
        """
        whole, patches, codes, coding = features.whole, features.patches, features.codes, self.coding
        arrays, background = self._arrays(whole), self.lexicon.background
        compiled = isinstance(whole, np.ndarray) and len(whole) >= _MANY_CODES
        assert coding is not None

        def measure(rows: slice) -> Array:
            if patches is not None:
                return evidence_of_patches(arrays.texts, patches[rows], background)[..., arrays.used]
            assert codes is not None
            decoded = coding.decode(codes[rows])
            if with_sums:  # The calibrator scores all built-in words anyway, and older totals are over fewer.
                return evidence_of_codes(arrays.used_texts, decoded, background, compiled)
            logits = decoded.along(arrays.used_texts)
            logits -= decoded.totals
            return mean_of_best_two(logits)[:, None]

        words = len(arrays.used if patches is None else arrays.texts)
        if patches is None and with_sums and compiled:
            words //= coding.patches // coding.regions  # The kernel stores logits for the regions alone.
        return in_parts(measure, whole, max(1, _logits_at_once(whole) // (max(words, _FEW_WORDS) * coding.patches)))

    def _by_concept(self, logits: Array) -> Array:
        """Combine the used texts' log-odds [n, u] into the concepts', float64 [n, V].

        Odds are added in quadrature, so that many unlikely children do not add up to a likely parent.
        """
        xp, arrays = library(logits), self._arrays(logits)
        squares = xp.exp(2 * cast(logits, "float64"))[:, arrays.members]
        return xp.log(group_sums(squares, arrays.owners, len(self.lexicon.rows))) / 2

    def _arrays(self, like: Array) -> _Arrays:
        """Return the lexicon's arrays on the device of ``like``."""
        return _Arrays(*self._copies.beside(like))

    @cached_property
    def _self_training_copies(self) -> DeviceCopies:
        assert self.self_training is not None
        return DeviceCopies(self.self_training.weights.astype(np.float32), self.self_training.biases)

    @cached_property
    def _calibrator_copies(self) -> DeviceCopies:
        texts, background = self.lexicon.texts, self.lexicon.background
        own_rows = self._arrays(texts).used[background:]
        return DeviceCopies(self.calibrator, OwnWords.of(texts[own_rows], texts[:background]))

    @cached_property
    def _copies(self) -> DeviceCopies:
        lexicon = self.lexicon
        texts = self.logit_scale * lexicon.texts.astype(np.float32)
        is_used = np.arange(len(texts)) < (lexicon.background if self.calibrator else 0)
        is_used[lexicon.members] = True
        used = np.flatnonzero(is_used)
        members, common = np.searchsorted(used, lexicon.members), lexicon.common[used].astype(np.float32)
        return DeviceCopies(*_Arrays(texts, lexicon.rows, used, texts[used], common, members, lexicon.owners))


def _logits_at_once(like: Array) -> int:
    return _CPU_LOGITS if isinstance(like, np.ndarray) else _GPU_LOGITS


def _on_host(features: Features) -> Features:
    """Turn features that are tensors on the CPU into NumPy arrays, which are scored faster."""
    parts = features.whole, features.codes, features.patches
    return Features.of_whole(*(None if part is None else on_host(part) for part in parts))
