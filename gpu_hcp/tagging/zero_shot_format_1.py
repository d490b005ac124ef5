"""The zero-shot scorer of models that are stored in format 1, which uses the whole photo and no patches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpu_hcp.features.extractor import Features
from gpu_hcp.features.scorer import TensorFields


@dataclass(frozen=True, eq=False)
class Format1ZeroShot(TensorFields):
    """Scores a concept by a softmax over the background words. The fields' names are keys in model files."""

    texts: Tensor
    """float16 [t, d]: the embeddings of the background words, then those of the other concepts."""
    rows: Tensor
    """int64 [V]: each concept's row in ``texts``."""
    background: Tensor
    """bool [t]: which texts the softmax is normalised over."""
    sharpness: Tensor
    """The logit scale."""

    def score(self, features: Features) -> Tensor:
        """Return softmax probabilities [n, V]. A concept outside the background is added to its own denominator."""
        log_probs = self.evidence(features)[:, 0]
        return torch.where(self.background[self.rows], log_probs.exp().clamp(max=1), log_probs.sigmoid())

    def logits(self, values: Tensor) -> Tensor:
        """Return the concepts' logits [n, V], for embeddings [n, d]."""
        return self.sharpness * values @ self.texts[self.rows].float().T

    def evidence(self, features: Features) -> Tensor:
        """Return the concepts' logits minus the log-sum-exp of the background's, [n, 1, V]."""
        logits = self.sharpness * torch.as_tensor(features.whole) @ self.texts.float().T
        total = logits.masked_fill(~self.background, -torch.inf).logsumexp(1, keepdim=True)
        return (logits.index_select(1, self.rows) - total)[:, None]
