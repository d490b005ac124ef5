"""Chooses the walk's settings on held-out photos, and leaves the walk off unless it clearly helps."""

from collections.abc import Iterator
from itertools import product
from statistics import NormalDist

import numpy as np
from scipy.sparse import csr_array

from gpu_hcp.core.metrics import f_measure, image_precision_recall, mean_average_precision
from gpu_hcp.papers.feng_bhanu.context.network import Eta, Network
from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from gpu_hcp.papers.feng_bhanu.context.walk import WEIGHTS, WalkSettings, transitions

ALPHAS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.85)
EXPONENTS = (1.0, 0.0, 3.0)
FALSE_ALARM_RATE = 0.05
MAX_MAP_LOSS = 0.005
STEPS = 20
# Every step's scores are held at once, so a large vocabulary is tuned on a sample of the photos.
MAX_CELLS = 2_000_000
MIN_PHOTOS = 500


def eta_candidates(has_text: bool, has_tags: bool) -> list[Eta]:
    """The paper's equal shares come first. Then: no corpus, a little of each, and each without the other."""
    shares = [(1, 1, 1), (0, 0, 1), (1, 1, 4), (1, 0, 1), (0, 1, 1)]
    usable = np.array(shares) * [has_text, has_tags, True]
    return list(dict.fromkeys(Eta(*(row / row.sum()).tolist()) for row in usable))


def choose_walk(
    networks: dict[Eta, Network], scores: np.ndarray, truth: np.ndarray, seed: int
) -> tuple[Eta, WalkSettings]:
    """The best F0.5 at 5 tags among settings whose gain is beyond noise and that keep the mAP.

    ``scores`` and bool ``truth`` are [m, V]. If no setting qualifies: the first eta, and alpha 0.
    The best of many settings looks good by luck alone, so they share one false-alarm rate (Bonferroni).
    """
    sample = np.random.default_rng(seed).permutation(len(scores))[: max(MIN_PHOTOS, MAX_CELLS // scores.shape[1])]
    scores, truth = scores[sample], truth[sample]
    best = next(iter(networks)), WalkSettings(alpha=0.0)
    if not truth.any():
        return best
    trials = len(networks) * len(WEIGHTS) * len(EXPONENTS) * len(ALPHAS)
    needed = NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / trials)
    baseline = np.stack(image_precision_recall(scores, truth))
    best_f05 = f_measure(*baseline.mean(1))
    least_map = mean_average_precision(scores, truth) - MAX_MAP_LOSS

    for eta, network in networks.items():
        hierarchy = find_hierarchy(network.similarity, seed)
        for weight, exponent in product(WEIGHTS, EXPONENTS):
            for alpha, walked in _walks(scores, transitions(network, hierarchy, weight, exponent)):
                outcomes = np.stack(image_precision_recall(walked, truth))
                f05 = f_measure(*outcomes.mean(1))
                if (
                    f05 > best_f05
                    and _evidence(outcomes, baseline) > needed
                    and mean_average_precision(walked, truth) >= least_map
                ):
                    best, best_f05 = (eta, WalkSettings(alpha, weight, exponent)), f05
    return best


def _walks(scores: np.ndarray, steps: csr_array) -> Iterator[tuple[float, np.ndarray]]:
    """The walk for every alpha from one series ``s0·Pᵏ``, which spares a V³ inversion for each.

    The last term stands in for all later ones; by then the walk has all but mixed.
    """
    backward = steps.T.tocsr().astype(np.float32)
    terms = np.empty((STEPS + 1, *scores.T.shape), np.float32)
    terms[0] = scores.T
    for step in range(STEPS):
        terms[step + 1] = backward @ terms[step]
    for alpha in ALPHAS:
        shares = alpha ** np.arange(STEPS + 1)
        shares[:-1] *= 1 - alpha
        used = shares[shares > 1e-9].astype(np.float32)
        yield alpha, np.ascontiguousarray(np.tensordot(used, terms[: len(used)], 1).T)


def _evidence(outcomes: np.ndarray, baseline: np.ndarray) -> float:
    """The gain in F0.5 in standard errors, from each photo's precision and recall [2, m] under both.

    The error is that of a sign-flip test, so a handful of photos cannot be enough, even if all gain.
    """
    precision, recall = (outcomes + baseline).mean(1)
    gains = np.array([recall**2, 0.25 * precision**2]) @ (outcomes - baseline)  # F0.5's gradient, up to scale
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-12))
