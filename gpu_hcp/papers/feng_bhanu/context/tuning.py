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
MAX_SCORES = 2_000_000
MIN_PHOTOS = 500


def eta_candidates(has_text: bool, has_tags: bool) -> list[Eta]:
    """Return the weightings of the measures to try, given which corpora there are.

    The paper's equal weights come first. Then come no corpus, a little of each corpus, and each corpus without the
    other.
    """
    ratios = [(1, 1, 1), (0, 0, 1), (1, 1, 4), (1, 0, 1), (0, 1, 1)]
    usable = np.array(ratios) * [has_text, has_tags, True]
    return list(dict.fromkeys(Eta(*(row / row.sum()).tolist()) for row in usable))


def choose_walk(
    networks: dict[Eta, Network], scores: np.ndarray, truth: np.ndarray, seed: int
) -> tuple[Eta, WalkSettings]:
    """Return the settings with the best F0.5 at 5 tags, among those that gain significantly and preserve the mAP.

    ``scores`` and bool ``truth`` are [m, V]. If no setting qualifies, the result is the first eta with alpha 0. The
    best of many settings looks good by luck alone, so the significance test has a Bonferroni correction.
    """
    sample = np.random.default_rng(seed).permutation(len(scores))[: max(MIN_PHOTOS, MAX_SCORES // scores.shape[1])]
    scores, truth = scores[sample], truth[sample]
    best = next(iter(networks)), WalkSettings(alpha=0.0)
    if not truth.any():
        return best
    trials = len(networks) * len(WEIGHTS) * len(EXPONENTS) * len(ALPHAS)
    min_z_score = NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / trials)
    baseline = np.stack(image_precision_recall(scores, truth))
    best_f05 = f_measure(*baseline.mean(1))
    min_map = mean_average_precision(scores, truth) - MAX_MAP_LOSS

    for eta, network in networks.items():
        hierarchy = find_hierarchy(network.similarity, seed)
        for weight, exponent in product(WEIGHTS, EXPONENTS):
            for alpha, walked in _walks(scores, transitions(network, hierarchy, weight, exponent)):
                outcomes = np.stack(image_precision_recall(walked, truth))
                f05 = f_measure(*outcomes.mean(1))
                if (
                    f05 > best_f05
                    and _z_score(outcomes, baseline) > min_z_score
                    and mean_average_precision(walked, truth) >= min_map
                ):
                    best, best_f05 = (eta, WalkSettings(alpha, weight, exponent)), f05
    return best


def _walks(scores: np.ndarray, steps: csr_array) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each alpha with its walked scores. All come from one series ``s0·Pᵏ``, which saves a V³ inversion each.

    The last term stands in for all later ones, because by then the walk has almost converged.
    """
    transposed = steps.T.tocsr().astype(np.float32)
    terms = np.empty((STEPS + 1, *scores.T.shape), np.float32)
    terms[0] = scores.T
    for step in range(STEPS):
        terms[step + 1] = transposed @ terms[step]
    for alpha in ALPHAS:
        coefficients = alpha ** np.arange(STEPS + 1)
        coefficients[:-1] *= 1 - alpha
        used = coefficients[coefficients > 1e-9].astype(np.float32)
        yield alpha, np.ascontiguousarray(np.tensordot(used, terms[: len(used)], 1).T)


def _z_score(outcomes: np.ndarray, baseline: np.ndarray) -> float:
    """Return the gain in F0.5 in standard errors, from each photo's precision and recall [2, m] under both settings.

    The standard error is that of a sign-flip test, so a handful of photos is never significant, even if all gain.
    """
    precision, recall = (outcomes + baseline).mean(1)
    gains = np.array([recall**2, 0.25 * precision**2]) @ (outcomes - baseline)  # F0.5's gradient, up to scale
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-12))
