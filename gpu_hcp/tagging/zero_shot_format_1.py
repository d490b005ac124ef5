"""The zero-shot scorer that models of format 1 hold: a concept's share in the whole photo alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpu_hcp.features.extractor import Features
from gpu_hcp.features.scorer import TensorFields


@dataclass(frozen=True, eq=False)
class Shares(TensorFields):
    texts: Tensor
    """float16 [t, d]: the background's embeddings, then those of the concepts that it lacks."""
    rows: Tensor
    """int64 [V]: each concept's row in ``texts``."""
    background: Tensor
    """bool [t]."""
    sharpness: Tensor

    def score(self, features: Features) -> Tensor:
        shares = self.evidence(features)[:, 0]
        return torch.where(self.background[self.rows], shares.exp().clamp(max=1), shares.sigmoid())

    def logits(self, values: Tensor) -> Tensor:
        """[n, V], from embeddings [n, d]."""
        return self.sharpness * values @ self.texts[self.rows].float().T

    def evidence(self, features: Features) -> Tensor:
        """[n, 1, V]: the logits, less the logarithm of the background's total."""
        logits = self.sharpness * torch.as_tensor(features.whole) @ self.texts.float().T
        total = logits.masked_fill(~self.background, -torch.inf).logsumexp(1, keepdim=True)
        return (logits.index_select(1, self.rows) - total)[:, None]
