"""The hierarchy of co-occurrence patterns (Feng and Bhanu, Algorithm 2): Louvain with shared nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from gpu_hcp.core.hdf5 import Tree

FIRST_PATTERN_LEVEL = 2
MIN_QUALITY = 0.3
MIN_GAIN_RATIO = 0.5


class Level(NamedTuple):
    """How the nodes of the level below (concepts, or smaller patterns) form this level's patterns.

    ``primary`` int32 [nodes] is each node's own pattern; ``shared`` int32 [s, 2] lists further
    (node, pattern) memberships. ``modularity`` is that of the primary memberships.
    """

    primary: np.ndarray
    shared: np.ndarray
    modularity: float


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Concepts are level 1, ``levels`` are 2 to L - 1, and a virtual root is level L."""

    concepts: int
    levels: tuple[Level, ...]

    @property
    def height(self) -> int:
        """The paper's L."""
        return FIRST_PATTERN_LEVEL + len(self.levels)

    @cached_property
    def members(self) -> list[csr_array]:
        """For each of ``levels``, bool [V, patterns]: every pattern that a concept descends from."""
        below, result = eye_array(self.concepts, dtype=bool, format="csr"), []
        for primary, shared, _ in self.levels:
            nodes, patterns = np.r_[np.arange(len(primary)), shared[:, 0]], np.r_[primary, shared[:, 1]]
            below = below @ csr_array((np.ones(len(nodes), bool), (nodes, patterns)))
            result.append(below)
        return result

    def lowest(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The level of the lowest common ancestor of each pair of concepts, given as two arrays [p]."""
        result = np.full(len(first), self.height)
        for level, members in reversed(list(enumerate(self.members, FIRST_PATTERN_LEVEL))):
            result[members[first].multiply(members[second]).sum(axis=1) > 0] = level
        return np.where(first == second, 1, result)

    def closeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """``(L - lowest + 1) / L``: from 1 for a concept and itself down to 1 / L."""
        return (self.height - self.lowest(first, second) + 1) / self.height

    def state(self) -> Tree:
        return {str(number): level._asdict() for number, level in enumerate(self.levels, FIRST_PATTERN_LEVEL)}

    @classmethod
    def from_state(cls, concepts: int, tree: Tree) -> "Hierarchy":
        levels = (tree[number] for number in sorted(tree, key=int))
        return cls(concepts, tuple(Level(*(level[name] for name in Level._fields)) for level in levels))


def find_hierarchy(similarity: csr_array, seed: int = 0) -> Hierarchy:
    """Moves nodes, shares some, and merges each pattern into one node, until nothing moves."""
    from gpu_hcp_kernels.louvain.cpu import move_nodes

    random = np.random.default_rng(seed)
    graph = similarity.astype(np.float64)
    levels: list[Level] = []
    while True:
        nodes = graph.shape[0]
        labels = move_nodes(
            graph.indptr.astype(np.int64),
            graph.indices.astype(np.int64),
            graph.data,
            random.permutation(nodes),
        )
        primary = _number_by_weight(labels, graph.sum(axis=1))
        if len(np.unique(primary)) == nodes:
            return Hierarchy(similarity.shape[0], tuple(levels))
        membership = csr_array((np.ones(nodes), (np.arange(nodes), primary)))
        links = graph @ membership
        coarse = (membership.T @ links).tocsr()
        # Equation 1, term by term.
        degree_share = coarse.sum(axis=1) / coarse.sum()
        terms = coarse.diagonal() / coarse.sum() - degree_share**2
        significant = terms >= MIN_QUALITY * degree_share
        shared = _share(graph, links, primary, degree_share, significant)
        levels.append(Level(primary, shared, float(terms.sum())))
        graph = coarse


def _number_by_weight(labels: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """Numbers the patterns from 0, heaviest first."""
    _, dense = np.unique(labels, return_inverse=True)
    return np.argsort(np.argsort(-np.bincount(dense, degree), kind="stable"))[dense].astype(np.int32)


def _share(
    graph: csr_array, links: csr_array, primary: np.ndarray, degree_share: np.ndarray, significant: np.ndarray
) -> np.ndarray:
    """(node, pattern) where both patterns are significant and the gain is at least half that at home.

    ``links`` [nodes, patterns] is the weight from each node into each pattern. A gain is that of
    joining from outside, times half the total degree.
    """
    degree = graph.sum(axis=1)
    link_home = links[np.arange(len(primary)), primary] - graph.diagonal()
    gain_home = link_home - degree * (degree_share[primary] - degree / degree.sum())
    entries = links.tocoo()
    node, pattern = entries.row, entries.col
    gain = entries.data - degree[node] * degree_share[pattern]
    keep = (pattern != primary[node]) & significant[pattern] & significant[primary[node]]
    keep &= (gain > 0) & (gain >= MIN_GAIN_RATIO * gain_home[node])
    return np.stack([node[keep], pattern[keep]], axis=1).astype(np.int32)
