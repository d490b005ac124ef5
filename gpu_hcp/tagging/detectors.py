"""Learns from labelled boxes what each concept's patches look like, as a linear discriminant against all patches."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gpu_hcp.core.arrays import mean_of_best_two
from gpu_hcp.features.scorer import Boxes
from gpu_hcp.tagging.patch_codes import PatchCodec, Patches

SAMPLE_PHOTOS = 256
SHRINKAGE = 0.3
"""The ridge that is added to the patches' covariance, in multiples of the mean variance."""
NAME_PHOTOS = 3.0
"""A concept's name has as much weight as this many photos with a box of it."""
_AT_ONCE = 1 << 23


class Detectors(NamedTuple):
    """A patch classifier for each concept. ``directions @ (patch - centre)`` has unit variance over all patches."""

    directions: Tensor
    """[V, d]."""
    centre: Tensor
    """[d]: the mean patch embedding."""

    def evidence(self, codes: Tensor, coding: PatchCodec) -> Tensor:
        """Return each concept's mean score [n, V] in the two best patches of each photo."""
        best = [
            mean_of_best_two(patches.along(self.directions))
            for patches in _decoded(codes, coding, len(self.directions))
        ]
        return torch.cat(best) - self.directions @ self.centre


def fit_detectors(codes: Tensor, coding: PatchCodec, boxes: Boxes, names: Tensor) -> tuple[Detectors, Tensor]:
    """Fit detectors to the photos' patch codes, their boxes' mean patch embeddings, and the names' embeddings [V, d].

    Also return those photos' evidence [n, V]. It is leave-one-out: each photo is scored without its own boxes.
    """
    sample = coding.decode(codes[:: -(-len(codes) // SAMPLE_PHOTOS)])
    patches = (sample.shares @ sample.vectors).flatten(0, 1)
    centre = patches.mean(0)
    covariance = (patches - centre).T @ (patches - centre) / len(patches)
    ridge = SHRINKAGE * covariance.diagonal().mean() + 1e-9
    whitening = torch.linalg.inv(covariance + ridge * torch.eye(len(covariance), device=covariance.device))

    def to_unit_variance(directions: Tensor) -> Tensor:
        return directions / (((directions @ covariance) * directions).sum(1, keepdim=True).clamp(min=0).sqrt() + 1e-6)

    def directions(sums: Tensor, counts: Tensor, names: Tensor) -> Tensor:
        return to_unit_variance(counts * to_unit_variance(sums @ whitening) + NAME_PHOTOS * to_unit_variance(names))

    # A photo counts once for a concept, however many boxes of it it has.
    pairs, pair_of, sizes = (boxes.owner * len(names) + boxes.concept).unique(return_inverse=True, return_counts=True)
    photo, concept = pairs // len(names), pairs % len(names)
    box_means = centre.new_zeros(len(pairs), len(centre)).index_add_(0, pair_of, boxes.values) / sizes[:, None] - centre
    sums = torch.zeros_like(names).index_add_(0, concept, box_means)
    counts = concept.bincount(minlength=len(names))[:, None]
    detectors = Detectors(directions(sums, counts, names), centre)
    evidence = detectors.evidence(codes, coding)
    for part in torch.arange(len(pairs), device=pairs.device).split(SAMPLE_PHOTOS):
        part_concepts = concept[part]
        left_out = directions(sums[part_concepts] - box_means[part], counts[part_concepts] - 1, names[part_concepts])
        best = mean_of_best_two(coding.decode(codes[photo[part]]).along(left_out[:, None]))
        evidence[photo[part], part_concepts] = best[:, 0] - left_out @ centre
    return detectors, evidence


def _decoded(codes: Tensor, coding: PatchCodec, concepts: int) -> Iterator[Patches]:
    """Decode the codes in chunks, so that the scores of ``concepts`` concepts in every patch fit in memory."""
    return map(coding.decode, codes.split(max(1, _AT_ONCE // (coding.patches * max(concepts, SAMPLE_PHOTOS)))))
