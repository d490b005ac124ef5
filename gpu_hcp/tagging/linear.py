"""A logistic head for each concept, on top of its name's evidence and the tags of similar training photos."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.arrays import beside, on_host
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.heads import Priors, fit_heads
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.detectors import Detectors, fit_detectors
from gpu_hcp.tagging.patch_codes import Patches
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp.tagging.zero_shot_format_1 import Shares

NEIGHBOURS = 10_000
"""The training photos that the model keeps."""
NEIGHBOUR_SHARPNESS = 25.0
VOTE_FLOOR = 3e-3
PRIORS = Priors(weight=5.0, bias=3.0, trust=0.05)
PRIORS_WITH_CELLS = Priors(weight=3.0, bias=3.0, trust=0.01)
AT_ONCE = 2048
_PARTS = ("names", "detectors")


@dataclass(frozen=True, eq=False)
class Linear:
    """``logit = weights · x + biases + trust · evidence``, with x centred and of length 1.

    ``trust`` is shared by all concepts, so a rare one is judged mostly by its name and its neighbours.
    """

    mean: Tensor
    neighbours: Tensor
    """float16 [k, d], centred."""
    neighbour_tags: Tensor
    """bool [k, V]."""
    weights: Tensor
    """[d, V]."""
    biases: Tensor
    trust: Tensor
    """[e, 1, V]: in the neighbours' vote and, with ``names``, in the name's logit and in each of its log-shares."""
    names: ZeroShot | Shares | None
    detectors: Detectors | None = None
    """If the labels had boxes. Their evidence comes last."""

    @classmethod
    def prepared(cls, examples: Examples, options: Options) -> Examples:
        """With the names and their evidence, which are slow to find and the same in every fold."""
        if (names := _names(examples, options)) is None or not len(examples):
            return examples
        return replace(
            examples, features=replace(examples.features, named=names.evidence(examples.features)), names=names
        )

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        names = _names(examples, options)
        order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(options.seed))
        features, truth, mean = examples.features[order], examples.truth[order], examples.features.whole.mean(0)
        centred = F.normalize(features.whole - mean)
        unfitted = cls(mean, centred[:NEIGHBOURS].half(), truth[:NEIGHBOURS], mean, mean, mean, names)
        starts = range(0, len(features), AT_ONCE)
        evidence = torch.cat([unfitted._evidence(features[at : at + AT_ONCE], first_own=at) for at in starts], 1)
        if names is not None and names.coding and examples.features.codes is not None and len(examples.boxes.owner):
            meanings = beside(names.lexicon.meanings, mean)
            detectors, detected = fit_detectors(examples.features.codes, names.coding, examples.boxes, meanings)
            unfitted, evidence = replace(unfitted, detectors=detectors), torch.cat([evidence, detected[order][None]])
        priors = PRIORS if features.codes is None else PRIORS_WITH_CELLS
        unsure = None if examples.unsure is None else examples.unsure[order]
        return replace(unfitted, **fit_heads(centred, evidence, truth, priors, unsure)._asdict())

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
        """From the cells' codes, as in training, so that ``rescore`` gives what the photos would."""
        codes = None if features.codes is None else torch.as_tensor(features.codes)
        features = replace(Features.of_whole(torch.as_tensor(features.whole), codes), named=features.named)
        own = torch.addmm(self.biases, F.normalize(features.whole - self.mean), self.weights)
        return (own + (self.trust * self._evidence(features)).sum(0)).sigmoid()

    def heat(self, patches: Patches, concepts: list[int]) -> np.ndarray:
        """As ``ZeroShot.heat``. Cells lie in the photo's own space, so a head can judge each."""
        assert isinstance(self.names, ZeroShot)
        return patches.along(on_host(self.weights[:, concepts]).T)[0] + self.names.heat(patches, concepts)

    def _evidence(self, features: Features, first_own: int | None = None) -> Tensor:
        """[e, n, V]. In training the photos are the neighbours from ``first_own`` on, and none votes for itself."""
        centred = features.whole - self.mean
        similarity = NEIGHBOUR_SHARPNESS * F.normalize(centred) @ self.neighbours.float().T
        if first_own is not None:
            similarity.diagonal(first_own).fill_(-2 * NEIGHBOUR_SHARPNESS)
        vote = (similarity.softmax(1) @ self.neighbour_tags.float() + VOTE_FLOOR).log()
        if self.names is None:
            return vote[None]
        named = self.names.evidence(features) if features.named is None else features.named
        found = [vote, self.names.logits(centred), *named.unbind(1)]
        if self.detectors is not None:
            assert isinstance(self.names, ZeroShot)
            found.append(self.detectors.evidence(features.codes, self.names.coding))  # type: ignore[arg-type]
        return torch.stack(found)


def _names(examples: Examples, options: Options) -> ZeroShot | None:
    if isinstance(examples.names, ZeroShot):
        return examples.names
    reads = isinstance(examples.extractor, Backbone) and examples.extractor.spec.reads_text
    return ZeroShot.fit(examples, options) if reads else None
