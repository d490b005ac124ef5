"""Learns from labelled boxes what each concept's cells look like: a linear discriminant against all cells."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gpu_hcp.core.arrays import mean_of_best_two
from gpu_hcp.features.scorer import Boxes
from gpu_hcp.tagging.patch_codes import PatchCodec, Patches

SAMPLE_PHOTOS = 256
SHRINKAGE = 0.3
"""Added to the cells' covariance, in mean variances."""
NAME_PHOTOS = 3.0
"""A concept's name weighs as much as this many photos with a box of it."""
_AT_ONCE = 1 << 23


class Detectors(NamedTuple):
    """``directions @ (cell - centre)`` is in deviations over all cells."""

    directions: Tensor
    """[V, d]."""
    centre: Tensor

    def evidence(self, codes: Tensor, coding: PatchCodec) -> Tensor:
        """[n, V]: the mean of each concept's two best cells."""
        best = [
            mean_of_best_two(patches.along(self.directions))
            for patches in _decoded(codes, coding, len(self.directions))
        ]
        return torch.cat(best) - self.directions @ self.centre


def fit_detectors(codes: Tensor, coding: PatchCodec, boxes: Boxes, names: Tensor) -> tuple[Detectors, Tensor]:
    """From photos' ``codes``, their boxes' mean cells, and the names' embeddings [V, d].

    Also gives those photos' evidence [n, V], each as if its own boxes had not been seen.
    """
    sample = coding.decode(codes[:: -(-len(codes) // SAMPLE_PHOTOS)])
    patches = (sample.shares @ sample.vectors).flatten(0, 1)
    centre = patches.mean(0)
    spread = (patches - centre).T @ (patches - centre) / len(patches)
    ridge = SHRINKAGE * spread.diagonal().mean() + 1e-9
    whitening = torch.linalg.inv(spread + ridge * torch.eye(len(spread), device=spread.device))

    def scaled(directions: Tensor) -> Tensor:
        return directions / (((directions @ spread) * directions).sum(1, keepdim=True).clamp(min=0).sqrt() + 1e-6)

    def directions(sums: Tensor, counts: Tensor, names: Tensor) -> Tensor:
        return scaled(counts * scaled(sums @ whitening) + NAME_PHOTOS * scaled(names))

    # A photo counts once for a concept, however many boxes of it it has.
    pairs, pair_of, sizes = (boxes.owner * len(names) + boxes.concept).unique(return_inverse=True, return_counts=True)
    photo, concept = pairs // len(names), pairs % len(names)
    looks = centre.new_zeros(len(pairs), len(centre)).index_add_(0, pair_of, boxes.values) / sizes[:, None] - centre
    sums, counts = (
        torch.zeros_like(names).index_add_(0, concept, looks),
        concept.bincount(minlength=len(names))[:, None],
    )
    detectors = Detectors(directions(sums, counts, names), centre)
    evidence = detectors.evidence(codes, coding)
    for part in torch.arange(len(pairs), device=pairs.device).split(SAMPLE_PHOTOS):
        own = concept[part]
        without = directions(sums[own] - looks[part], counts[own] - 1, names[own])
        found = mean_of_best_two(coding.decode(codes[photo[part]]).along(without[:, None]))
        evidence[photo[part], own] = found[:, 0] - without @ centre
    return detectors, evidence


def _decoded(codes: Tensor, coding: PatchCodec, concepts: int) -> Iterator[Patches]:
    return map(coding.decode, codes.split(max(1, _AT_ONCE // (coding.patches * max(concepts, SAMPLE_PHOTOS)))))
