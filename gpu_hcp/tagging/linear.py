"""The ``linear`` method: a logistic head for each concept, plus zero-shot evidence and a nearest-neighbour vote."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.arrays import beside, on_host
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.head_blocks import fit_heads_in_blocks
from gpu_hcp.core.heads import Priors
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.detectors import Detectors, fit_detectors
from gpu_hcp.tagging.patch_codes import Patches
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp.tagging.zero_shot_format_1 import Format1ZeroShot

NEIGHBOURS = 10_000
"""The most training photos that the model keeps for the nearest-neighbour vote."""
NEIGHBOUR_LOGIT_SCALE = 25.0
"""The factor from cosines to the logits of the softmax that weights the neighbours."""
VOTE_FLOOR = 3e-3
"""Added to a vote before its logarithm is taken."""
PRIORS = Priors(weight=5.0, bias=3.0, trust=0.05)
PRIORS_WITH_PATCHES = Priors(weight=3.0, bias=3.0, trust=0.01)
AT_ONCE = 2048
_PARTS = ("names", "detectors")


@dataclass(frozen=True, eq=False)
class Linear:
    """A scorer with ``logit = weights · x + biases + trust · evidence``, where x is the centred unit embedding.

    All concepts share ``trust``, so a rare one is scored mostly by its name and its neighbours. The fields' names are
    keys in model files.
    """

    mean: Tensor
    """[d]: the mean embedding of the training photos."""
    neighbours: Tensor
    """float16 [k, d]: training photos' embeddings, centred and at unit length."""
    neighbour_tags: Tensor
    """bool [k, V]."""
    weights: Tensor
    """[d, V]."""
    biases: Tensor
    trust: Tensor
    """[e, 1, V]: the weight of each source of evidence, in the order of ``_evidence``."""
    names: ZeroShot | Format1ZeroShot | None
    """The zero-shot scorer of the concepts' names, or None if there is no text encoder."""
    detectors: Detectors | None = None
    """The patch classifiers, if the labels had boxes."""

    @classmethod
    def prepared(cls, examples: Examples, options: Options) -> Examples:
        """Add the zero-shot scorer and its evidence to the examples. Both are slow, and the same in every fold."""
        if (names := _zero_shot_scorer(examples, options)) is None or not len(examples):
            return examples
        return replace(
            examples, features=replace(examples.features, named=names.evidence(examples.features)), names=names
        )

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        names = _zero_shot_scorer(examples, options)
        order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(options.seed))
        features, truth = examples.features[order], examples.truth[order]
        mean = examples.features.whole.mean(0)
        centred = F.normalize(features.whole - mean)
        # ``mean`` is also a placeholder for the weights, biases and trust, which are fitted last.
        unfitted = cls(mean, centred[:NEIGHBOURS].half(), truth[:NEIGHBOURS], mean, mean, mean, names)
        starts = range(0, len(features), AT_ONCE)
        chunks = [unfitted._evidence(features[start : start + AT_ONCE], first_neighbour=start) for start in starts]
        evidence = torch.cat(chunks, 1)
        if names is not None and names.coding and examples.features.codes is not None and len(examples.boxes.owner):
            meanings = beside(names.lexicon.meanings, mean)
            detectors, detected = fit_detectors(examples.features.codes, names.coding, examples.boxes, meanings)
            unfitted, evidence = replace(unfitted, detectors=detectors), torch.cat([evidence, detected[order][None]])
        priors = PRIORS if features.codes is None else PRIORS_WITH_PATCHES
        unsure = None if examples.unsure is None else examples.unsure[order]
        return replace(unfitted, **fit_heads_in_blocks(centred, evidence, truth, priors, unsure)._asdict())

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        def tensors(arrays: Tree) -> dict[str, Any]:
            return {name: torch.from_numpy(array).to(device) for name, array in arrays.items() if name not in _PARTS}

        names = ZeroShot.from_state(tree["names"], device) if "names" in tree else None
        detectors = Detectors(**tensors(tree["detectors"])) if "detectors" in tree else None
        return cls(**tensors(tree), names=names, detectors=detectors)

    def state(self) -> Tree:
        tree: Tree = {name: on_host(value) for name, value in vars(self).items() if name not in _PARTS}
        if self.names is not None:
            tree["names"] = self.names.state()
        if self.detectors is not None:
            tree["detectors"] = {name: on_host(value) for name, value in self.detectors._asdict().items()}
        return tree

    def score(self, features: Features) -> Tensor:
        """Return scores [n, V]. As in training, patches come from their codes, so ``rescore`` gives the same result."""
        codes = None if features.codes is None else torch.as_tensor(features.codes)
        features = replace(Features.of_whole(torch.as_tensor(features.whole), codes), named=features.named)
        head_logits = torch.addmm(self.biases, F.normalize(features.whole - self.mean), self.weights)
        return (head_logits + (self.trust * self._evidence(features)).sum(0)).sigmoid()

    def heat(self, patches: Patches, concepts: list[int]) -> np.ndarray:
        """Return the heat maps of ``ZeroShot.heat``, plus each head's logit in each patch.

        A head can score patches because their embeddings lie in the same space as the whole photo's.
        """
        assert isinstance(self.names, ZeroShot)
        return patches.along(on_host(self.weights[:, concepts]).T)[0] + self.names.heat(patches, concepts)

    def _evidence(self, features: Features, first_neighbour: int | None = None) -> Tensor:
        """Return the evidence [e, n, V] that ``trust`` weights.

        First comes the log of the neighbours' vote. With ``names``, the name's logit and its log-probabilities follow,
        and with ``detectors``, their scores come last.

        In training, the photos are themselves the neighbours from ``first_neighbour`` on, and none votes for itself.
        """
        centred = features.whole - self.mean
        similarity = NEIGHBOUR_LOGIT_SCALE * F.normalize(centred) @ self.neighbours.float().T
        if first_neighbour is not None:
            similarity.diagonal(first_neighbour).fill_(-2 * NEIGHBOUR_LOGIT_SCALE)
        vote = (similarity.softmax(1) @ self.neighbour_tags.float() + VOTE_FLOOR).log()
        if self.names is None:
            return vote[None]
        named = self.names.evidence(features) if features.named is None else features.named
        evidence = [vote, self.names.logits(centred), *named.unbind(1)]
        if self.detectors is not None:
            assert isinstance(self.names, ZeroShot)
            evidence.append(self.detectors.evidence(features.codes, self.names.coding))  # type: ignore[arg-type]
        return torch.stack(evidence)


def _zero_shot_scorer(examples: Examples, options: Options) -> ZeroShot | None:
    """Return the examples' zero-shot scorer, building it if needed, or None if there is no text encoder."""
    if isinstance(examples.names, ZeroShot):
        return examples.names
    has_text_encoder = isinstance(examples.extractor, Backbone) and examples.extractor.spec.reads_text
    return ZeroShot.fit(examples, options).first_stage() if has_text_encoder else None
