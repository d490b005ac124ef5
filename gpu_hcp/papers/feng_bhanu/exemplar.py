"""The paper's discriminative scorer, HCP-Dis: an ensemble of exemplar SVMs for each concept (equation 4).

The SVMs' margins are calibrated, and then fused by what the paper calls an ALNN: one linear unit for each concept.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.kernels import device_for_stage
from gpu_hcp.core.logistic import fit_platt
from gpu_hcp.core.stages import Stage
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.kmeans import kmeans, nearest_centres
from gpu_hcp.features.scorer import Examples, Options, TensorFields
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars
from gpu_hcp_kernels.ensemble import cpu

COSTS = (10.0, 0.1)
"""The cost of the exemplar's hinge loss, and of each negative's."""
PER_CONCEPT = (16, 128)
"""The fewest and most of the EXEMPLARS that one concept is allotted. Up to a quarter go to its labelled boxes."""
EXEMPLARS = 12_000
CANDIDATES = 4_000
"""The most rows that are clustered to choose a concept's exemplars."""
NEGATIVES = 20_000
FUSION_PHOTOS = 10_000
"""The fusion is fitted on at most this many photos with the concept, and as many without."""
RIDGE = 1.0


class ExemplarProblem(NamedTuple):
    """The first four arguments of ``train_exemplars``, and the index [e] of the photo that each exemplar comes from."""

    rows: Tensor
    exemplars: Tensor
    concept: Tensor
    negatives: Tensor
    picture: Tensor


@dataclass(frozen=True, eq=False)
class ExemplarEnsembles(TensorFields):
    """A scorer with e exemplar SVMs in all, over V concepts."""

    weights: Tensor
    """[e, d]. Together with ``biases`` [e], they give calibrated margins."""
    biases: Tensor
    concept: Tensor
    """int64 [e], ascending: the concept of each exemplar."""
    fusion: Tensor
    """[2, e]: the ALNN's weights for an exemplar's response to the whole photo, and for its mean over the regions."""
    offsets: Tensor
    """[V]: the biases that are added to the weighted responses to give each concept's logit."""

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        generator = torch.Generator().manual_seed(options.seed)
        problem = exemplar_problem(examples, generator)
        device = device_for_stage(Stage.EXEMPLAR_TRAINING, str(problem.rows.device))
        rows, exemplars, groups, negatives = (part.to(device) for part in problem[:4])
        trained = train_exemplars(rows, exemplars, groups, negatives, COSTS, fused=rows.is_cpu).to(problem.rows.device)
        sample = _sample_indices(torch.ones_like(examples.truth[:, 0]), FUSION_PHOTOS, generator)
        weights, biases = _calibrated(trained, examples.features[sample])
        counts = problem.concept.bincount(minlength=len(examples.concepts)).tolist()
        ensembles = zip(*(part.split(counts) for part in (weights, biases, problem.picture)), strict=True)
        labels = zip(examples.truth.T, examples.absent.T, strict=True)
        fused = [
            _fit_fusion(svm_weights, svm_biases, picture, examples.features, truth, absent, generator)
            for (svm_weights, svm_biases, picture), (truth, absent) in zip(ensembles, labels, strict=True)
        ]
        fusion, offsets = zip(*fused, strict=True)
        return cls(weights, biases, problem.concept, torch.cat(fusion, 1), torch.stack(offsets))

    def score(self, features: Features) -> Tensor:
        if features.values.is_cpu:
            return (self.offsets + self._votes_on_cpu(features)).sigmoid()
        votes = (_responses(features, self.weights, self.biases) * self.fusion).sum(1)
        return self.offsets.repeat(len(votes), 1).index_add_(1, self.concept, votes).sigmoid()

    def _votes_on_cpu(self, features: Features) -> Tensor:
        """Return [n, V]: the weighted responses of each concept's exemplars, which a kernel sums region by region."""
        values, used = features.values.numpy(), features.used.numpy()
        weights, biases, fusion, concept = map(Tensor.numpy, (self.weights, self.biases, self.fusion, self.concept))
        votes = np.zeros((*used.shape, 2, len(self.offsets)), np.float32)
        votes[used] = cpu.votes(values[used], weights, biases, fusion, concept, len(self.offsets))
        return torch.from_numpy(votes[:, 0, 0] + votes[:, :, 1].sum(1) / used.sum(1, np.float32, keepdims=True))


def exemplar_problem(examples: Examples, generator: torch.Generator) -> ExemplarProblem:
    """Choose the exemplars and their shared negatives from the labelled boxes and the whole photos."""
    boxes, truth = examples.boxes, examples.truth
    rows = torch.cat([boxes.values, examples.features.whole])
    picture = torch.cat([boxes.owner, torch.arange(len(truth), device=rows.device)])
    box_concept = F.pad(boxes.concept, (0, len(truth)), value=-1)
    quota = min(max(EXEMPLARS // truth.shape[1], PER_CONCEPT[0]), PER_CONCEPT[1])
    chosen = []
    for concept, present in enumerate(truth.T):
        from_boxes = _diverse_indices(rows, box_concept == concept, quota // 4, generator)
        from_whole = _diverse_indices(rows, F.pad(present, (len(boxes.owner), 0)), quota - len(from_boxes), generator)
        chosen.append(torch.cat([from_boxes, from_whole]))
    concepts = torch.cat([torch.full_like(indices, concept) for concept, indices in enumerate(chosen)])
    exemplars = torch.cat(chosen)

    kept = torch.cat([exemplars, _sample_indices(picture >= 0, NEGATIVES, generator)]).unique()
    # Few photos lack a very common concept, so the boxes of other concepts are its negatives too.
    common, all_concepts = truth.float().mean(0) > 0.5, torch.arange(truth.shape[1], device=rows.device)
    other_box = (box_concept[kept] >= 0) & (box_concept[kept] != all_concepts[:, None])
    negatives = examples.absent[picture[kept]].T | (other_box & common[:, None])
    positions = torch.searchsorted(kept, exemplars)
    return ExemplarProblem(rows[kept], positions, concepts, negatives, picture[exemplars])


def _sample_indices(mask: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return up to ``count`` random indices at which the bool ``mask`` is true, in ascending order."""
    indices = mask.nonzero()[:, 0]
    return indices[torch.randperm(len(indices), generator=generator)[:count].sort().values]


def _diverse_indices(rows: Tensor, mask: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return up to ``count`` indices of rows that represent those in ``mask``: the nearest to each k-means centre."""
    indices = _sample_indices(mask, CANDIDATES, generator)
    if len(indices) <= count:
        return indices
    centres = kmeans(rows[indices], count, generator.initial_seed(), rounds=5)
    return indices[nearest_centres(centres, rows[indices], fused=rows.is_cpu).unique()]


def _calibrated(trained: Tensor, features: Features) -> tuple[Tensor, Tensor]:
    """Return the SVMs' weights and biases, rescaled so that margins on the regions have mean -1 and variance 1."""
    regions, weights = features.values[features.used], trained[:, :-1]
    mean = regions.mean(0)
    covariance = (regions - mean).T @ (regions - mean) / len(regions)
    weights = weights / ((weights @ covariance) * weights).sum(1, keepdim=True).clamp(min=1e-8).sqrt()
    return weights, -1 - weights @ mean


def _responses(features: Features, weights: Tensor, biases: Tensor) -> Tensor:
    """Return [n, 2, e]: each exemplar's response to the whole photo, and its mean response over the regions."""
    responses = F.softplus(F.linear(features.values, weights, biases))
    mean = (features.used / features.used.sum(1, keepdim=True))[:, None] @ responses
    return torch.cat([responses[:, :1], mean], 1)


def _fit_fusion(
    weights: Tensor,
    biases: Tensor,
    picture: Tensor,
    features: Features,
    truth: Tensor,
    absent: Tensor,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Fit one concept's ALNN, and return its weights [2, e] and bias.

    It is a linear unit fitted by ridge regression, and Platt-scaled on leave-one-out predictions to give a logit.
    """
    positives, negatives = (
        _sample_indices(truth, FUSION_PHOTOS, generator),
        _sample_indices(absent, FUSION_PHOTOS, generator),
    )
    if not len(weights) or not len(negatives):
        return weights.new_zeros(2, len(weights)), ((truth.sum() + 0.5) / (absent.sum() + 0.5)).log()
    pictures = torch.cat([positives, negatives])
    x, y = _responses(features[pictures], weights, biases), truth[pictures].float()
    # Even a useless exemplar fires on the photo that it came from, so that response is replaced by its typical one.
    is_source = (pictures[:, None] == picture)[:, None]
    others = ~is_source & truth[pictures, None, None]
    typical = torch.where(others.any(0), (x * others).sum(0) / others.sum(0), x[len(positives) :].mean(0))
    x = torch.where(is_source, typical, x).flatten(1)

    centre, spread = x.mean(0), x.std(0) + 1e-4
    x, y = (x - centre) / spread, y - y.mean()
    gram = x.T @ x + RIDGE * len(x) * torch.eye(x.shape[1], device=x.device)
    influence = torch.linalg.solve(gram, x.T)
    unit, leverage = influence @ y, (x * influence.T).sum(1)
    leave_one_out = (x @ unit - leverage * y) / (1 - leverage)
    slope, offset = fit_platt(leave_one_out[:, None].cpu().numpy(), truth[pictures, None].cpu().numpy())
    prior_correction = (truth.sum() / len(positives) * len(negatives) / absent.sum()).log()
    unit = slope.item() * unit / spread
    return unit.view(2, -1), offset.item() + prior_correction - unit @ centre
