"""Trains exemplar SVMs together, as one weight matrix against shared negatives (equation 4).

Each exemplar minimises ``|w|^2 / 2 + C1 h(w . x) + C2 sum_j h(-w . x_j)`` with ``h(t) = max(0, 1 - t)``.
The bias is the weight of a constant feature 1, regularised like the rest, as in liblinear.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp_kernels.hinge import MINED, cpu
from gpu_hcp_kernels.simd import LANES

TOLERANCE = 0.008
"""Training ends when the duality gap proves an objective within this fraction of the least possible."""

MAX_ROUNDS = 100
SCORES_AT_ONCE = {True: 1 << 22, False: 1 << 25}  # by ``fused``: the CPU does best within its cache
GRADIENT_STEPS = 150


def train_exemplars(
    features: Tensor,
    exemplars: Tensor,
    groups: Tensor,
    negatives: Tensor,
    costs: tuple[float, float],
    fused: bool,
    advance: Callable[[int], object] = lambda count: None,
) -> Tensor:
    """[e, d + 1]: the weights, then the bias, of the SVM for each row ``exemplars`` [e] of ``features`` [n, d].

    Exemplar ``i`` is trained against the rows where bool ``negatives[groups[i]]`` [n] holds; its own row
    must not be one. ``costs`` are C1 and C2. ``advance`` is told how many exemplars have just finished.
    """
    size = features.shape[1] + 1
    rows = F.pad(F.pad(features, (0, 1), value=1), (0, -size % LANES))
    barred = torch.where(negatives, 0.0, -torch.inf)
    blocks = []
    for block in torch.arange(len(exemplars), device=rows.device).split(max(64, SCORES_AT_ONCE[fused] // len(rows))):
        blocks.append(_train_block(rows, exemplars[block], barred[groups[block]], costs, fused)[:, :size])
        advance(len(block))
    return torch.cat(blocks)


def _train_block(rows: Tensor, exemplars: Tensor, barred: Tensor, costs: tuple[float, float], fused: bool) -> Tensor:
    result = torch.zeros_like(rows[exemplars])
    open_, weights, duals = (
        torch.arange(len(result), device=rows.device),
        result.clone(),
        torch.zeros_like(barred),
    )
    # The first hard negatives are those of the whitened exemplar itself.
    scores = torch.addmm(barred, rows[exemplars], rows.T)
    for _ in range(MAX_ROUNDS):
        if fused:
            arrays = rows.numpy(), exemplars.numpy(), scores.numpy()
            cpu.improve(*arrays, costs, duals.numpy(), weights.numpy(), TOLERANCE / 4)
        else:
            _improve(rows, exemplars, scores, costs, duals, weights)
        result[open_] = weights
        scores = torch.addmm(barred, weights, rows.T, out=scores)
        norm = weights.square().sum(1) / 2
        missed = (1 - (weights * rows[exemplars]).sum(1)).relu()
        primal = norm + costs[0] * missed + costs[1] * (scores + 1).relu_().sum(1)
        unproven = primal > (1 + TOLERANCE) * (duals.sum(1) - norm)
        if not unproven.any():
            break
        open_, exemplars, barred, scores, duals, weights = (
            part[unproven] for part in (open_, exemplars, barred, scores, duals, weights)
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
    """``gpu_hcp_kernels.hinge``'s step for the whole block, by accelerated projected gradient."""
    priority = torch.where(duals > 0, torch.inf, scores).scatter_(1, exemplars[:, None], torch.inf)
    priority, chosen = priority.topk(min(len(rows), int((duals > 0).sum(1).max()) + 1 + MINED))
    positive, usable = chosen == exemplars[:, None], priority > -torch.inf
    signed = rows[chosen] * (torch.where(positive, 1.0, -1.0) * usable)[..., None]
    ceiling = torch.where(positive, costs[0], costs[1]) * usable

    # Steps are scaled by the costs, so that the one positive moves as freely as the many negatives.
    probe = -signed.sum(1, keepdim=True)
    for _ in range(4):
        probe = (F.normalize(probe, dim=2) @ signed.mT * ceiling[:, None]) @ signed
    rate = (ceiling / (1.1 * probe.norm(dim=2)))[:, None]

    current = ahead = duals.gather(1, chosen)[:, None]
    streak = torch.zeros_like(current[..., :1])
    for _ in range(GRADIENT_STEPS):
        slack = 1 - ahead @ signed @ signed.mT
        moved = torch.minimum((ahead + rate * slack).relu(), ceiling[:, None])
        streak = torch.where((slack * (moved - current)).sum(2, keepdim=True) > 0, streak + 1, 0)
        current, ahead = moved, moved + streak / (streak + 3) * (moved - current)
    duals.scatter_(1, chosen, current[:, 0])
    weights.copy_((current @ signed)[:, 0])
