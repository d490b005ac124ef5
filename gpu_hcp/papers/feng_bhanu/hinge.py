"""Trains exemplar SVMs together, as one weight matrix against shared negatives (equation 4).

Each exemplar minimises ``|w|^2 / 2 + C1 h(w . x) + C2 sum_j h(-w . x_j)`` with ``h(t) = max(0, 1 - t)``.
The bias is the weight of a constant feature 1, regularised like the rest, as in liblinear.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp_kernels.hinge import MINED, cpu
from gpu_hcp_kernels.simd import LANES

TOLERANCE = 0.008
"""Training ends when the duality gap proves that the objective is within this fraction of its minimum."""

MAX_ROUNDS = 100
SCORES_AT_ONCE = {True: 1 << 22, False: 1 << 25}  # Keyed by ``fused``: the CPU is fastest within its cache.
GRADIENT_STEPS = 150


def train_exemplars(
    features: Tensor,
    exemplars: Tensor,
    groups: Tensor,
    negatives: Tensor,
    costs: tuple[float, float],
    fused: bool,
) -> Tensor:
    """Train an SVM for each row ``exemplars`` [e] of ``features`` [n, d], and return [e, d + 1]: weights, then bias.

    Exemplar ``i`` is trained against the rows where bool ``negatives[groups[i]]`` [n] is true, which must not include
    its own row. ``costs`` are C1 and C2. ``fused`` selects the compiled CPU kernel.
    """
    size = features.shape[1] + 1
    rows = F.pad(F.pad(features, (0, 1), value=1), (0, -size % LANES))
    exclusion = torch.where(negatives, 0.0, -torch.inf)
    blocks = []
    for block in torch.arange(len(exemplars), device=rows.device).split(max(64, SCORES_AT_ONCE[fused] // len(rows))):
        blocks.append(_train_block(rows, exemplars[block], exclusion[groups[block]], costs, fused)[:, :size])
    return torch.cat(blocks)


def _train_block(rows: Tensor, exemplars: Tensor, exclusion: Tensor, costs: tuple[float, float], fused: bool) -> Tensor:
    """Train a block of exemplars by rounds of hard-negative mining, and return their weights.

    ``exclusion`` [e, n] is added to the scores. It is 0 for an exemplar's negatives and -inf for all other rows.
    """
    result = torch.zeros_like(rows[exemplars])
    active = torch.arange(len(result), device=rows.device)
    weights, duals = result.clone(), torch.zeros_like(exclusion)
    # The first hard negatives are those of the whitened exemplar itself.
    scores = torch.addmm(exclusion, rows[exemplars], rows.T)
    for _ in range(MAX_ROUNDS):
        if fused:
            arrays = rows.numpy(), exemplars.numpy(), scores.numpy()
            cpu.improve(*arrays, costs, duals.numpy(), weights.numpy(), TOLERANCE / 4)
        else:
            _improve(rows, exemplars, scores, costs, duals, weights)
        result[active] = weights
        scores = torch.addmm(exclusion, weights, rows.T, out=scores)
        norm = weights.square().sum(1) / 2
        positive_loss = (1 - (weights * rows[exemplars]).sum(1)).relu()
        primal = norm + costs[0] * positive_loss + costs[1] * (scores + 1).relu_().sum(1)
        unconverged = primal > (1 + TOLERANCE) * (duals.sum(1) - norm)
        if not unconverged.any():
            break
        active, exemplars, exclusion, scores, duals, weights = (
            part[unconverged] for part in (active, exemplars, exclusion, scores, duals, weights)
        )
    return result


def _improve(
    rows: Tensor,
    exemplars: Tensor,
    scores: Tensor,
    costs: tuple[float, float],
    duals: Tensor,
    weights: Tensor,
) -> None:
    """Do the step of ``gpu_hcp_kernels.hinge`` for a whole block in torch, by accelerated projected gradient."""
    priority = torch.where(duals > 0, torch.inf, scores).scatter_(1, exemplars[:, None], torch.inf)
    priority, chosen = priority.topk(min(len(rows), int((duals > 0).sum(1).max()) + 1 + MINED))
    positive, usable = chosen == exemplars[:, None], priority > -torch.inf
    signed = rows[chosen] * (torch.where(positive, 1.0, -1.0) * usable)[..., None]
    upper_bound = torch.where(positive, costs[0], costs[1]) * usable

    # Steps are scaled by the costs, so that the one positive moves as freely as the many negatives.
    probe = -signed.sum(1, keepdim=True)
    for _ in range(4):
        probe = (F.normalize(probe, dim=2) @ signed.mT * upper_bound[:, None]) @ signed
    rate = (upper_bound / (1.1 * probe.norm(dim=2)))[:, None]

    current = lookahead = duals.gather(1, chosen)[:, None]
    streak = torch.zeros_like(current[..., :1])
    for _ in range(GRADIENT_STEPS):
        slack = 1 - lookahead @ signed @ signed.mT
        updated = torch.minimum((lookahead + rate * slack).relu(), upper_bound[:, None])
        streak = torch.where((slack * (updated - current)).sum(2, keepdim=True) > 0, streak + 1, 0)
        current, lookahead = updated, updated + streak / (streak + 3) * (updated - current)
    duals.scatter_(1, chosen, current[:, 0])
    weights.copy_((current @ signed)[:, 0])
