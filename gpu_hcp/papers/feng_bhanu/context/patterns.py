"""The hierarchy of co-occurrence patterns (Feng and Bhanu, Algorithm 2).

A pattern is a community of concepts. Louvain's method finds them, extended so that a node can belong to several.
"""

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

    ``primary`` int32 [nodes] is each node's main pattern; ``shared`` int32 [s, 2] lists further
    (node, pattern) memberships. ``modularity`` is that of the primary memberships.
    """

    primary: np.ndarray
    shared: np.ndarray
    modularity: float


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The levels of patterns. Concepts are level 1, ``levels`` are 2 to L - 1, and a virtual root is level L."""

    concepts: int
    levels: tuple[Level, ...]

    @property
    def height(self) -> int:
        """The number of levels including the concepts and the root, which the paper calls L."""
        return FIRST_PATTERN_LEVEL + len(self.levels)

    @cached_property
    def members(self) -> list[csr_array]:
        """For each of ``levels``, a bool matrix [V, patterns] that marks every pattern that a concept descends from."""
        below, result = eye_array(self.concepts, dtype=bool, format="csr"), []
        for primary, shared, _ in self.levels:
            nodes, patterns = np.r_[np.arange(len(primary)), shared[:, 0]], np.r_[primary, shared[:, 1]]
            below = below @ csr_array((np.ones(len(nodes), bool), (nodes, patterns)))
            result.append(below)
        return result

    def lowest(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the level of the lowest common ancestor of each pair of concepts, given as two index arrays [p]."""
        result = np.full(len(first), self.height)
        for level, members in reversed(list(enumerate(self.members, FIRST_PATTERN_LEVEL))):
            result[members[first].multiply(members[second]).sum(axis=1) > 0] = level
        return np.where(first == second, 1, result)

    def closeness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return ``(L - lowest + 1) / L`` for each pair, which falls from 1 for a concept and itself to 1 / L."""
        return (self.height - self.lowest(first, second) + 1) / self.height

    def state(self) -> Tree:
        return {str(number): level._asdict() for number, level in enumerate(self.levels, FIRST_PATTERN_LEVEL)}

    @classmethod
    def from_state(cls, concepts: int, tree: Tree) -> "Hierarchy":
        levels = (tree[number] for number in sorted(tree, key=int))
        return cls(concepts, tuple(Level(*(level[name] for name in Level._fields)) for level in levels))


def find_hierarchy(similarity: csr_array, seed: int = 0) -> Hierarchy:
    """Build the hierarchy of a similarity graph, level by level, until no node moves.

    Each level moves nodes between patterns, lets some belong to several, and merges each pattern into one node.
    """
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
        degree_fraction = coarse.sum(axis=1) / coarse.sum()
        terms = coarse.diagonal() / coarse.sum() - degree_fraction**2
        significant = terms >= MIN_QUALITY * degree_fraction
        shared = _shared_memberships(graph, links, primary, degree_fraction, significant)
        levels.append(Level(primary, shared, float(terms.sum())))
        graph = coarse


def _number_by_weight(labels: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """Renumber the patterns from 0, in descending order of their total degree."""
    _, dense = np.unique(labels, return_inverse=True)
    return np.argsort(np.argsort(-np.bincount(dense, degree), kind="stable"))[dense].astype(np.int32)


def _shared_memberships(
    graph: csr_array, links: csr_array, primary: np.ndarray, degree_fraction: np.ndarray, significant: np.ndarray
) -> np.ndarray:
    """Return the extra (node, pattern) memberships, as int32 [s, 2].

    A node also joins another pattern if both that and its main pattern are significant, and the modularity gain is at
    least half of that in its main pattern. A gain is that of joining from outside, times half the total degree.
    ``links`` [nodes, patterns] is the edge weight from each node into each pattern.
    """
    degree = graph.sum(axis=1)
    primary_link = links[np.arange(len(primary)), primary] - graph.diagonal()
    primary_gain = primary_link - degree * (degree_fraction[primary] - degree / degree.sum())
    entries = links.tocoo()
    node, pattern = entries.row, entries.col
    gain = entries.data - degree[node] * degree_fraction[pattern]
    keep = (pattern != primary[node]) & significant[pattern] & significant[primary[node]]
    keep &= (gain > 0) & (gain >= MIN_GAIN_RATIO * primary_gain[node])
    return np.stack([node[keep], pattern[keep]], axis=1).astype(np.int32)
