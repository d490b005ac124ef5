"""A model's context: the co-occurrence network, its patterns, the random walk over them, and the final calibration."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from scipy.sparse import csr_array, triu

from gpu_hcp.core.arrays import DeviceCopies, library
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.transport.ground import DENSE_CONCEPTS, Ground
from gpu_hcp.papers.feng_bhanu.context.calibration import SMALLEST_SCORE, Calibration
from gpu_hcp.papers.feng_bhanu.context.distance import as_pairs, from_pairs, path_distances
from gpu_hcp.papers.feng_bhanu.context.learned import Learned
from gpu_hcp.papers.feng_bhanu.context.network import Eta, Network, ala, mix, ngd, ntd, pair_counts
from gpu_hcp.papers.feng_bhanu.context.patterns import FIRST_PATTERN_LEVEL, Hierarchy, find_hierarchy
from gpu_hcp.papers.feng_bhanu.context.tuning import choose_walk, eta_candidates
from gpu_hcp.papers.feng_bhanu.context.walk import WalkSettings, fold, sparse_on, take_steps, transitions

if TYPE_CHECKING:
    import networkx

REFINEMENTS = ("none", "walk", "learned")
FIXED_ALPHA = 0.6

Scores = TypeVar("Scores")
"""A NumPy array or a torch tensor [n, V], with values in [0, 1]. They are not checked here."""


@dataclass(frozen=True, eq=False)
class Context:
    """The co-occurrence statistics of a model's concepts, and the refinements of scores that use them.

    ``frequency`` [V] is the fraction of training photos that contain each concept.

    ``distances`` is the upper triangle of ``ground``, and ``matrix`` [V, V] is the walk in closed form. Both only save
    time, and are None if there are many concepts or no edges. ``calibrations`` holds the calibration of the refinements
    ``none`` and ``walk``, if one was fitted.
    """

    concepts: list[str]
    frequency: np.ndarray
    eta: Eta
    network: Network
    hierarchy: Hierarchy
    distances: np.ndarray | None = None
    settings: WalkSettings = field(default_factory=lambda: WalkSettings(alpha=0.0))
    matrix: np.ndarray | None = None
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    learned: Learned | None = None
    _walks: dict[WalkSettings, "Context"] = field(default_factory=dict, init=False, repr=False)
    _sparse_copies: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def fit(
        cls,
        concepts: list[str],
        tags: np.ndarray | csr_array,
        held_out_scores: np.ndarray,
        held_out_truth: np.ndarray,
        *,
        tuning_tags: np.ndarray | csr_array | None = None,
        tuning_photos: int | None = None,
        tag_corpus: Iterable[Sequence[str]] | None = None,
        text_corpus: Iterable[str] | None = None,
        eta: Sequence[float] | None = None,
        alpha: float | None = None,
        seed: int = 0,
    ) -> "Context":
        """Build the network from the training labels, and tune and calibrate the walk on held-out photos.

        ``tags`` (bool [n, V]) are the labels of all training photos. ``eta`` weights the measures (NGD, NTD, ALA), and
        is tuned if None. Giving ``alpha`` selects the paper's walk over the mixed similarities, with no tuning.

        The held-out scores and bool truth, both [m, V], choose the settings and fit the calibration. Settings are tried
        on the first ``tuning_photos`` of them, with a network built from ``tuning_tags``, which exclude those photos.
        If no held-out photo has a tag, the fixed walk is used and scores stay uncalibrated.
        """
        scores = np.asarray(held_out_scores, np.float32)
        if not ((scores >= 0) & (scores <= 1)).all():
            raise InputError("held-out scores must lie between 0 and 1: pass probabilities, not logits")
        if eta is not None and not (len(eta) == 3 and min(eta) >= 0 and 0 < sum(eta) < np.inf):
            raise InputError(f"eta is {eta}: give three shares (NGD, NTD, ALA) from 0 up, not all 0")
        from_text = None if text_corpus is None else ngd(concepts, text_corpus)
        from_tags = None if tag_corpus is None else ntd(concepts, tag_corpus)

        def networks(photos: np.ndarray | csr_array, etas: list[Eta]) -> dict[Eta, Network]:
            local, counts = ala(photos), pair_counts(photos)
            return {candidate: Network(mix(from_text, from_tags, local, candidate), counts) for candidate in etas}

        etas = eta_candidates(bool(from_text), bool(from_tags)) if eta is None else [Eta(*map(float, eta))]
        validated = held_out_truth.any()
        settings: WalkSettings | None
        if alpha is not None:
            chosen, settings = etas[0], WalkSettings(alpha, "similarity")
        elif validated:
            trials = networks(tags if tuning_tags is None else tuning_tags, etas)
            chosen, settings = choose_walk(trials, scores[:tuning_photos], held_out_truth[:tuning_photos], seed)
        else:
            chosen, settings = etas[0], None

        network = networks(tags, [chosen])[chosen]
        frequency = (tags.sum(0) / max(tags.shape[0], 1)).astype(np.float32)
        context = cls(list(concepts), frequency, chosen, network, find_hierarchy(network.similarity, seed))
        if settings is None:
            return context.with_fixed_walk()
        context = context.with_walk(settings)
        if not validated:
            return context
        calibrations = {
            how: Calibration.fit(context._uncalibrated(scores, how), held_out_truth) for how in context.refinements
        }
        return replace(context, calibrations=calibrations)

    @classmethod
    def without_cooccurrence(cls, concepts: list[str]) -> "Context":
        """Return a context that changes no score, for a model in whose training no two concepts occurred together."""
        no_edges, frequency = csr_array((len(concepts),) * 2, dtype=np.float32), np.zeros(len(concepts), np.float32)
        parts = Network(no_edges, no_edges), Hierarchy.from_state(len(concepts), {})
        return cls(list(concepts), frequency, Eta(0.0, 0.0, 1.0), *parts).with_fixed_walk()

    def with_distances(self) -> "Context":
        """Return a context with the ground distances precomputed, for a model that searches by them."""
        dense = self.has_edges and len(self.concepts) <= DENSE_CONCEPTS
        return replace(self, distances=as_pairs(self.ground)) if dense else self

    def with_walk(self, settings: WalkSettings) -> "Context":
        """Return the same network with other walk settings. The new walk is uncalibrated."""
        calibrations = {how: fitted for how, fitted in self.calibrations.items() if how != "walk"}
        context = replace(self, settings=settings, matrix=None, calibrations=calibrations)
        if context.walks and len(self.concepts) <= DENSE_CONCEPTS:
            return replace(context, matrix=fold(context._transposed_transitions.T, settings.alpha))
        return context

    def with_fixed_walk(self, alpha: float | None = None) -> "Context":
        """Return the context with the default walk, which is for scores that no settings have been validated on."""
        fixed = WalkSettings(FIXED_ALPHA, "counts" if self.network.counts.nnz else "similarity")
        settings = fixed if alpha is None else replace(fixed, alpha=alpha)
        if settings not in self._walks:
            self._walks.clear()
            self._walks[settings] = self.with_walk(settings)
        return self._walks[settings]

    @property
    def refinements(self) -> list[str]:
        """The names of the refinements that this context can apply."""
        return [how for how in REFINEMENTS if how != "learned" or self.learned]

    def checked(self, how: str) -> str:
        """Return the refinement's name, or raise UsageError if it is unknown or was not fitted."""
        check_refinement(how)
        if how not in self.refinements:
            raise UsageError("the learned context needs ten labelled photos or more in training. Use walk or none")
        return how

    @property
    def calibrated(self) -> bool:
        return "walk" in self.calibrations

    @cached_property
    def ground(self) -> Ground:
        """The ground distance between concepts: a metric whose mean over pairs of different concepts is 1."""
        if self.distances is None:
            return path_distances(self.network.similarity)
        return from_pairs(self.distances, len(self.concepts))

    @property
    def has_edges(self) -> bool:
        return bool(self.network.similarity.nnz)

    @property
    def walks(self) -> bool:
        """Whether the walk changes any score."""
        return bool(self.settings.alpha) and self.has_edges

    def refine(self, scores: Scores, how: str, device: str = "cpu") -> Scores:
        """Apply the refinement ``how`` to scores [n, V], and return calibrated float32 scores in (0, 1].

        A NumPy array is processed on ``device``, and a tensor on its own device.
        """
        if isinstance(scores, np.ndarray) and device != "cpu":
            import torch

            tensor = torch.from_numpy(np.array(scores, np.float32, order="C")).to(device)
            return self.refine(tensor, how).cpu().numpy()  # type: ignore[return-value]
        refined, xp = self._uncalibrated(scores, how), library(scores)
        if how == "learned" and self.learned:
            return Learned(*self._learned_copies.beside(refined)).apply(refined, xp)
        if how in self.calibrations:
            return self.calibrations[how].apply(refined, xp)
        return xp.clip(refined, SMALLEST_SCORE, 1)

    def walk(self, scores: Scores) -> Scores:
        """Return the scores after the random walk, uncalibrated, as float32 in [0, 1].

        A well-connected concept can accumulate a score above 1. One increasing function, which leaves small scores
        almost unchanged, therefore maps the largest score that any concept could reach to 1.
        """
        xp, walked = library(scores), _float32(scores)
        if not self.walks:
            return xp.clip(walked, 0, 1)
        walked = xp.asarray(self._walk_limit(walked), dtype=xp.float64)
        return xp.clip(_float32(walked / (1 + walked * (1 - 1 / self._max_walk_score))), 0, 1)

    def _walk_limit(self, scores: Any) -> Any:
        """Return the scores that the walk converges to, which may exceed 1."""
        if self.matrix is not None:
            return scores @ self._matrix_copies.beside(scores)[0]
        if isinstance(scores, np.ndarray):
            return take_steps(scores, self._transposed_transitions, self.settings.alpha)
        if scores.device not in self._sparse_copies:
            self._sparse_copies[scores.device] = sparse_on(scores.device, self._transposed_transitions.sorted_indices())
        return take_steps(scores, self._sparse_copies[scores.device], self.settings.alpha)

    @cached_property
    def _transposed_transitions(self) -> csr_array:
        steps = transitions(self.network, self.hierarchy, self.settings.weight, self.settings.exponent)
        return steps.T.tocsr().astype(np.float32)

    @cached_property
    def _matrix_copies(self) -> DeviceCopies:
        assert self.matrix is not None
        return DeviceCopies(self.matrix)

    @cached_property
    def _learned_copies(self) -> DeviceCopies:
        assert self.learned is not None
        return DeviceCopies(*self.learned)

    @cached_property
    def _max_walk_score(self) -> float:
        """The largest score that the walk can give any concept, which it does when all scores are 1."""
        if self.matrix is None:
            return float(self._walk_limit(np.ones((1, len(self.concepts)), np.float32)).max())
        return float(self.matrix.sum(0, dtype=np.float64).max())

    def _uncalibrated(self, scores: Any, how: str) -> Any:
        return self.walk(scores) if self.checked(how) == "walk" else _float32(scores)

    def patterns(self) -> list[dict[str, Any]]:
        """Return one JSON-ready record for each pattern, from the finest level (2) up.

        ``parent`` is None at the top level. ``shared`` names those of the pattern's concepts that also belong to
        another pattern of the same level.
        """
        levels, records = self.hierarchy.levels, []
        by_frequency = np.argsort(-self.frequency, kind="stable")
        names = np.array(self.concepts, object)[by_frequency]
        for depth, members in enumerate(self.hierarchy.members):
            ranked = members[by_frequency].tocsc().sorted_indices()
            shared = ranked.sum(axis=1) > 1
            for pattern, indices in enumerate(np.split(ranked.indices, ranked.indptr[1:-1])):
                records.append(
                    {
                        "level": FIRST_PATTERN_LEVEL + depth,
                        "pattern": pattern,
                        "parent": int(levels[depth + 1].primary[pattern]) if depth + 1 < len(levels) else None,
                        "concepts": names[indices].tolist(),
                        "shared": names[indices[shared[indices]]].tolist(),
                        "modularity": levels[depth].modularity,
                    }
                )
        return records

    def graph(self, concepts: Sequence[str]) -> "networkx.Graph":
        """Return the network as a graph over ``concepts``, which must begin with this context's own concepts."""
        import networkx

        graph, names = networkx.Graph(eta=tuple(self.eta), alpha=self.settings.alpha), list(map(str, concepts))
        graph.add_nodes_from(names, frequency=0.0)
        networkx.set_node_attributes(graph, dict(zip(names, self.frequency.tolist(), strict=False)), "frequency")
        if self.hierarchy.levels:
            networkx.set_node_attributes(
                graph, dict(zip(names, self.hierarchy.levels[0].primary.tolist(), strict=False)), "pattern"
            )
        edges = triu(self.network.similarity, 1, format="coo")
        photos = self.network.counts[edges.row, edges.col].astype(int).tolist() if edges.nnz else []
        for first, second, weight, count in zip(edges.row, edges.col, edges.data.tolist(), photos, strict=True):
            graph.add_edge(names[first], names[second], weight=weight, photos=count)
        return graph

    def state(self) -> Tree:
        """Return everything to save except the concepts' names. docs/model-format.md lists the fields."""
        return {
            "frequency": self.frequency,
            "eta": self.eta._asdict(),
            "network": self.network.state(),
            "hierarchy": self.hierarchy.state(),
            **({} if self.distances is None else {"ground_distance": self.distances}),
            "walk": asdict(self.settings) | ({} if self.matrix is None else {"matrix": self.matrix}),
            "calibration": {how: fitted._asdict() for how, fitted in self.calibrations.items()},
        } | ({"learned": self.learned._asdict()} if self.learned else {})

    @classmethod
    def from_state(cls, concepts: list[str], tree: Tree) -> "Context":
        """Load a saved context. It covers the leading ``concepts``; any later ones were added to the model by name."""
        walk, concepts = tree["walk"], concepts[: len(tree["frequency"])]
        return cls(
            list(concepts),
            tree["frequency"],
            Eta(*(tree["eta"][name] for name in Eta._fields)),
            Network.from_state(len(concepts), tree["network"]),
            Hierarchy.from_state(len(concepts), tree["hierarchy"]),
            tree.get("ground_distance"),
            WalkSettings(walk["alpha"], walk["weight"], walk["exponent"]),
            walk.get("matrix"),
            {how: Calibration(fitted["slope"], fitted["offset"]) for how, fitted in tree["calibration"].items()},
            Learned(**tree["learned"]) if "learned" in tree else None,
        )


def check_refinement(how: str) -> None:
    if how not in REFINEMENTS:
        raise UsageError(f"unknown refinement {how!r}: use {', '.join(REFINEMENTS)}")


def _float32(scores: Any) -> Any:
    return scores.astype(np.float32, copy=False) if isinstance(scores, np.ndarray) else scores.detach().float()
