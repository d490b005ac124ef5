"""The paper's generative scorer, HCP-Gen: a kernel density estimate over prototypes of regions (equation 3)."""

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
"""The kernel's variance, as a fraction of the mean squared distance between a region and the mean region."""
PRIOR_REGIONS = 0.5
"""For smoothing, each prototype also counts this many regions that have the overall distribution of concepts."""
WHOLE_WEIGHT = 0.5
"""The fraction of a photo's probability mass reserved for the whole photo. All its regions share the rest equally."""
BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Generative(TensorFields):
    """A scorer that softly assigns regions to g prototypes, each of which has a distribution over the V concepts."""

    weights: Tensor
    """[g, d]. With ``biases`` [g], they give the kernel's logarithm, up to a term that is the same for all prototypes.
    """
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

        # A photo's regions split their mass among its tags. A labelled box gives all of its mass to its concept.
        tag_weights = F.normalize(truth.float(), p=1)
        mass = centres.new_zeros(count, truth.shape[1])
        for part in torch.arange(len(truth)).split(BATCH_SIZE):
            mass += features.used.shape[1] * _assignment(features[part], weights, biases).T @ tag_weights[part]
        for values, concept in zip(boxes.values.split(BATCH_SIZE), boxes.concept.split(BATCH_SIZE), strict=True):
            mass.index_add_(1, concept, F.linear(values, weights, biases).softmax(1).T)
        overall = F.normalize(mass.sum(0) + 1e-3, p=1, dim=0)
        return cls(weights, biases, F.normalize(mass + PRIOR_REGIONS * overall, p=1))

    def score(self, features: Features) -> Tensor:
        return (_assignment(features, self.weights, self.biases) @ self.concepts).clamp(max=1)


def _assignment(features: Features, weights: Tensor, biases: Tensor) -> Tensor:
    """Return each photo's distribution over the prototypes, [n, g]."""
    region_weights = features.used / features.used.sum(1, keepdim=True) * (1 - WHOLE_WEIGHT)
    region_weights[:, 0] += WHOLE_WEIGHT
    return (region_weights[:, None] @ F.linear(features.values, weights, biases).softmax(2))[:, 0]
