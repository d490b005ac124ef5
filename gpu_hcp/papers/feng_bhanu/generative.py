"""HCP-Gen: a kernel density over prototypes of regions (equation 3)."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.extractor import Features
from gpu_hcp.features.kmeans import kmeans
from gpu_hcp.features.scorer import Examples, Options, TensorFields

PROTOTYPES = 2048
REGIONS_PER_PROTOTYPE = 8
CLUSTERED_REGIONS = 50_000
BANDWIDTH = 0.1
"""The kernel's variance, as a share of the mean squared distance between a region and the mean region."""
PRIOR_REGIONS = 0.5
"""The smoothing: each prototype also holds this many regions with the concepts' overall shares."""
WHOLE_SHARE = 0.5
"""How much of a picture's probability goes to the whole picture; its segments share the rest."""
AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Generative(TensorFields):
    weights: Tensor
    """[g, d]. With ``biases`` [g], they give the kernel's logarithm, up to a term that all prototypes share."""
    biases: Tensor
    concepts: Tensor
    """[g, V]: equation 3's sum over the training regions, for each prototype. Rows sum to 1."""

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        features, boxes, truth = examples.features, examples.boxes, examples.truth
        regions = torch.cat([features.values[features.used], boxes.values])
        order = torch.randperm(len(regions), generator=torch.Generator().manual_seed(options.seed))
        regions = regions[order[:CLUSTERED_REGIONS]]
        count = min(PROTOTYPES, -(-len(regions) // REGIONS_PER_PROTOTYPE))
        centres = kmeans(regions, count, options.seed, rounds=4)
        variance = BANDWIDTH * regions.var(0, correction=0).sum().clamp(min=1e-12)
        weights, biases = 2 * centres / variance, -centres.square().sum(1) / variance

        # A picture's regions split their mass among its tags; a box gives all of its own to its concept.
        shares = F.normalize(truth.float(), p=1)
        mass = centres.new_zeros(count, truth.shape[1])
        for part in torch.arange(len(truth)).split(AT_ONCE):
            mass += features.used.shape[1] * _assignment(features[part], weights, biases).T @ shares[part]
        for values, concept in zip(boxes.values.split(AT_ONCE), boxes.concept.split(AT_ONCE), strict=True):
            mass.index_add_(1, concept, F.linear(values, weights, biases).softmax(1).T)
        overall = F.normalize(mass.sum(0) + 1e-3, p=1, dim=0)
        return cls(weights, biases, F.normalize(mass + PRIOR_REGIONS * overall, p=1))

    def score(self, features: Features) -> Tensor:
        return (_assignment(features, self.weights, self.biases) @ self.concepts).clamp(max=1)


def _assignment(features: Features, weights: Tensor, biases: Tensor) -> Tensor:
    """[n, g]: each picture as a distribution over the prototypes."""
    share = features.used / features.used.sum(1, keepdim=True) * (1 - WHOLE_SHARE)
    share[:, 0] += WHOLE_SHARE
    return (share[:, None] @ F.linear(features.values, weights, biases).softmax(2))[:, 0]
