"""Scores concepts by their names alone, against the everyday vocabulary as background."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.io.labels.everyday import EVERYDAY
from gpu_hcp.methods.embedding.prompts import concept_embeddings
from gpu_hcp.methods.extractor import Embedder, Features
from gpu_hcp.methods.scorer import Examples, Options, TensorFields

SHARPNESS = 50.0
"""What cosines are multiplied by: half of what the backbones train with, as a photo has several concepts."""
CONFIDENT_SHARE = 0.02
"""The share of best F1 on Corel5k's training photos."""


@dataclass(frozen=True, eq=False)
class ZeroShot(TensorFields):
    """A score is the concept's share in a softmax over itself and the background.

    So it does not depend on which other concepts the user has listed.
    """

    texts: Tensor
    """float16 [t, d]: the background's embeddings, then those of the concepts that it lacks."""
    rows: Tensor
    """int64 [V]: each concept's row in ``texts``."""
    background: Tensor
    """bool [t]."""
    sharpness: Tensor

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        assert isinstance(examples.extractor, Embedder)
        rows = {word: row for row, word in enumerate(dict.fromkeys([*EVERYDAY, *examples.concepts]))}
        lists = filter(None, (EVERYDAY, list(rows)[len(EVERYDAY) :]))
        texts = torch.cat([concept_embeddings(examples.extractor, words) for words in lists])
        fields = (
            texts,
            torch.tensor([rows[concept] for concept in examples.concepts]),
            torch.arange(len(texts)) < len(EVERYDAY),
            torch.tensor(SHARPNESS),
        )
        return cls(*(field.to(examples.truth.device) for field in fields))

    def score(self, features: Features) -> Tensor:
        shares = self.log_shares(features.whole)
        return torch.where(self.background[self.rows], shares.exp().clamp(max=1), shares.sigmoid())

    def logits(self, values: Tensor) -> Tensor:
        """[n, V], from embeddings [n, d]."""
        return self.sharpness * values @ self.texts[self.rows].float().T

    def log_shares(self, values: Tensor) -> Tensor:
        """[n, V]: the logits, less the logarithm of the background's total."""
        logits = self.sharpness * values @ self.texts.float().T
        total = logits.masked_fill(~self.background, -torch.inf).logsumexp(1, keepdim=True)
        return logits.index_select(1, self.rows) - total

    def angles(self) -> np.ndarray:
        """[V, V] between the concepts' embeddings: a metric."""
        texts = F.normalize(self.texts[self.rows].cpu().double())
        return (texts @ texts.T).clamp_(-1, 1).acos_().numpy()
