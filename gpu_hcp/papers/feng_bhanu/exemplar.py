"""HCP-Dis: an ensemble of exemplar SVMs for each concept, calibrated and fused (equation 4)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.kernels import place_of
from gpu_hcp.core.logistic import fit_platt
from gpu_hcp.core.stages import Stage
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.kmeans import kmeans, nearest_centres
from gpu_hcp.features.scorer import Examples, Options, TensorFields
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars

COSTS = (10.0, 0.1)
"""Of the exemplar's hinge, and of each negative's."""
PER_CONCEPT = (16, 128)
"""A concept's share of EXEMPLARS lies between these. A quarter of it goes to boxes, if there are any."""
EXEMPLARS = 12_000
CANDIDATES = 4_000
NEGATIVES = 20_000
FUSION_PHOTOS = 10_000
"""With the concept, and as many without."""
RIDGE = 1.0


class ExemplarProblem(NamedTuple):
    """The first arguments of ``train_exemplars``, and the picture [e] that each exemplar comes from."""

    rows: Tensor
    exemplars: Tensor
    concept: Tensor
    negatives: Tensor
    picture: Tensor


@dataclass(frozen=True, eq=False)
class ExemplarEnsembles(TensorFields):
    weights: Tensor
    """[e, d]. With ``biases`` [e], they give calibrated margins."""
    biases: Tensor
    concept: Tensor
    """int64 [e], ascending."""
    fusion: Tensor
    """[2, e]: the ALNN's weights for an exemplar's response to the whole picture, and for its mean one."""
    offsets: Tensor
    """[V]: with the weighted responses, they give each concept's logit."""

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        generator = torch.Generator().manual_seed(options.seed)
        problem = exemplar_problem(examples, generator)
        place = place_of(Stage.EXEMPLAR_TRAINING, str(problem.rows.device))
        rows, exemplars, groups, negatives = (part.to(place) for part in problem[:4])
        trained = train_exemplars(rows, exemplars, groups, negatives, COSTS, fused=rows.is_cpu).to(problem.rows.device)
        sample = _some(torch.ones_like(examples.truth[:, 0]), FUSION_PHOTOS, generator)
        weights, biases = _calibrated(trained, examples.features[sample])
        counts = problem.concept.bincount(minlength=len(examples.concepts)).tolist()
        ensembles = zip(*(part.split(counts) for part in (weights, biases, problem.picture)), strict=True)
        sides = zip(examples.truth.T, examples.absent.T, strict=True)
        fused = [
            _fit_fusion(own_weights, own_biases, picture, examples.features, truth, absent, generator)
            for (own_weights, own_biases, picture), (truth, absent) in zip(ensembles, sides, strict=True)
        ]
        fusion, offsets = zip(*fused, strict=True)
        return cls(weights, biases, problem.concept, torch.cat(fusion, 1), torch.stack(offsets))

    def score(self, features: Features) -> Tensor:
        votes = (_responses(features, self.weights, self.biases) * self.fusion).sum(1)
        return self.offsets.repeat(len(votes), 1).index_add_(1, self.concept, votes).sigmoid()


def exemplar_problem(examples: Examples, generator: torch.Generator) -> ExemplarProblem:
    """Chooses the exemplars and their shared negatives among the labelled boxes and the whole pictures."""
    boxes, truth = examples.boxes, examples.truth
    rows = torch.cat([boxes.values, examples.features.whole])
    picture = torch.cat([boxes.owner, torch.arange(len(truth), device=rows.device)])
    box_concept = F.pad(boxes.concept, (0, len(truth)), value=-1)
    share = min(max(EXEMPLARS // truth.shape[1], PER_CONCEPT[0]), PER_CONCEPT[1])
    chosen = []
    for concept, present in enumerate(truth.T):
        from_boxes = _diverse(rows, box_concept == concept, share // 4, generator)
        from_whole = _diverse(rows, F.pad(present, (len(boxes.owner), 0)), share - len(from_boxes), generator)
        chosen.append(torch.cat([from_boxes, from_whole]))
    concepts = torch.cat([torch.full_like(found, concept) for concept, found in enumerate(chosen)])
    exemplars = torch.cat(chosen)

    kept = torch.cat([exemplars, _some(picture >= 0, NEGATIVES, generator)]).unique()
    # Few pictures lack a very common concept, so the boxes of other concepts are its negatives too.
    common, every = truth.float().mean(0) > 0.5, torch.arange(truth.shape[1], device=rows.device)
    other_box = (box_concept[kept] >= 0) & (box_concept[kept] != every[:, None])
    negatives = examples.absent[picture[kept]].T | (other_box & common[:, None])
    places = torch.searchsorted(kept, exemplars)
    return ExemplarProblem(rows[kept], places, concepts, negatives, picture[exemplars])


def _some(among: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to ``count`` of the positions where bool ``among`` holds, ascending."""
    places = among.nonzero()[:, 0]
    return places[torch.randperm(len(places), generator=generator)[:count].sort().values]


def _diverse(rows: Tensor, among: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to ``count`` rows that cover those ``among``: the nearest to each k-means centre."""
    places = _some(among, CANDIDATES, generator)
    if len(places) <= count:
        return places
    centres = kmeans(rows[places], count, generator.initial_seed(), rounds=5)
    return places[nearest_centres(centres, rows[places], fused=rows.is_cpu).unique()]


def _calibrated(trained: Tensor, features: Features) -> tuple[Tensor, Tensor]:
    """Rescales each SVM so that its margins on the pictures' regions have mean -1 and deviation 1."""
    regions, weights = features.values[features.used], trained[:, :-1]
    mean = regions.mean(0)
    covariance = (regions - mean).T @ (regions - mean) / len(regions)
    weights = weights / ((weights @ covariance) * weights).sum(1, keepdim=True).clamp(min=1e-8).sqrt()
    return weights, -1 - weights @ mean


def _responses(features: Features, weights: Tensor, biases: Tensor) -> Tensor:
    """[n, 2, e]: each exemplar's response to the whole picture, and its mean over the regions."""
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
    """One concept's ALNN, a linear unit at its least-squares optimum, scaled to give a logit."""
    positives, negatives = _some(truth, FUSION_PHOTOS, generator), _some(absent, FUSION_PHOTOS, generator)
    if not len(weights) or not len(negatives):
        return weights.new_zeros(2, len(weights)), ((truth.sum() + 0.5) / (absent.sum() + 0.5)).log()
    pictures = torch.cat([positives, negatives])
    x, y = _responses(features[pictures], weights, biases), truth[pictures].float()
    # An exemplar fires on its own picture whatever it is worth, so there it gets its usual response.
    own = (pictures[:, None] == picture)[:, None]
    others = ~own & truth[pictures, None, None]
    usual = torch.where(others.any(0), (x * others).sum(0) / others.sum(0), x[len(positives) :].mean(0))
    x = torch.where(own, usual, x).flatten(1)

    centre, spread = x.mean(0), x.std(0) + 1e-4
    x, y = (x - centre) / spread, y - y.mean()
    gram = x.T @ x + RIDGE * len(x) * torch.eye(x.shape[1], device=x.device)
    influence = torch.linalg.solve(gram, x.T)
    unit, leverage = influence @ y, (x * influence.T).sum(1)
    left_out = (x @ unit - leverage * y) / (1 - leverage)
    slope, offset = fit_platt(left_out[:, None].cpu().numpy(), truth[pictures, None].cpu().numpy())
    sampling = (truth.sum() / len(positives) * len(negatives) / absent.sum()).log()
    unit = slope.item() * unit / spread
    return unit.view(2, -1), offset.item() + sampling - unit @ centre
