"""A logistic head for each concept, on top of the zero-shot logit and the tags of similar training photos."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.heads import Priors, fit_heads
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.zero_shot import ZeroShot
from gpu_hcp.methods.extractor import Embedder, Features
from gpu_hcp.methods.scorer import Examples, Options

NEIGHBOURS = 10_000
"""The training photos that the model keeps."""
NEIGHBOUR_SHARPNESS = 25.0
VOTE_FLOOR = 3e-3
PRIORS = Priors(weight=5.0, bias=3.0, trust=0.05)
AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Linear:
    """``logit = weights · x + biases + trust · evidence``, with x centred and of length 1.

    ``trust`` is shared by all concepts, so a rare one is judged mostly by its name and its neighbours.
    """

    mean: Tensor
    neighbours: Tensor
    """float16 [k, d], centred."""
    neighbour_tags: Tensor
    """bool [k, V]."""
    weights: Tensor
    """[d, V]."""
    biases: Tensor
    trust: Tensor
    """[e, 1, V]: in the neighbours' vote and, with ``names``, in the two zero-shot logits."""
    names: ZeroShot | None

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        values, truth, extractor = examples.features.whole, examples.truth, examples.extractor
        names = ZeroShot.fit(examples, options) if isinstance(extractor, Embedder) and extractor.reads_text else None
        order = torch.randperm(len(values), generator=torch.Generator().manual_seed(options.seed))
        values, truth, mean = values[order], truth[order], values.mean(0)
        centred = F.normalize(values - mean)
        unfitted = cls(mean, centred[:NEIGHBOURS].half(), truth[:NEIGHBOURS], mean, mean, mean, names)
        starts = range(0, len(values), AT_ONCE)
        evidence = torch.cat([unfitted._evidence(values[at : at + AT_ONCE], first_own=at) for at in starts], 1)
        return replace(unfitted, **fit_heads(centred, evidence, truth, PRIORS)._asdict())

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        tensors = {name: torch.from_numpy(array).to(device) for name, array in tree.items() if name != "names"}
        return cls(**tensors, names=ZeroShot.from_state(tree["names"], device) if "names" in tree else None)

    def state(self) -> Tree:
        arrays = {name: value.cpu().numpy() for name, value in vars(self).items() if name != "names"}
        return arrays if self.names is None else arrays | {"names": self.names.state()}

    def score(self, features: Features) -> Tensor:
        own = torch.addmm(self.biases, F.normalize(features.whole - self.mean), self.weights)
        return (own + (self.trust * self._evidence(features.whole)).sum(0)).sigmoid()

    def _evidence(self, values: Tensor, first_own: int | None = None) -> Tensor:
        """[e, n, V]. In training the values are the neighbours from ``first_own`` on, and none votes for itself."""
        similarity = NEIGHBOUR_SHARPNESS * F.normalize(values - self.mean) @ self.neighbours.float().T
        if first_own is not None:
            similarity.diagonal(first_own).fill_(-2 * NEIGHBOUR_SHARPNESS)
        vote = (similarity.softmax(1) @ self.neighbour_tags.float() + VOTE_FLOOR).log()
        if self.names is None:
            return vote[None]
        return torch.stack([vote, self.names.logits(values - self.mean), self.names.log_shares(values)])
