"""The concept co-occurrence network (Feng and Bhanu, Algorithm 1), with similarities as its weights.

A graph here is a symmetric float32 ``csr_array`` [V, V] with an empty diagonal and no stored zero.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, triu

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.papers.feng_bhanu.context.corpora import find_in_tag_lists, find_in_texts


class Eta(NamedTuple):
    """The weight of each similarity measure, in the paper's order. Only the ratios matter."""

    ngd: float = 1 / 3
    ntd: float = 1 / 3
    ala: float = 1 / 3


class Measure(NamedTuple):
    """The similarity graph from one source, and which concepts (bool [V]) occur in that source at all."""

    weights: csr_array
    known: np.ndarray


class Network(NamedTuple):
    """Two graphs over the concepts: the mixed similarities, and the number of training photos with both concepts."""

    similarity: csr_array
    counts: csr_array

    def state(self) -> Tree:
        return {name: _edge_list(graph) for name, graph in self._asdict().items()}

    @classmethod
    def from_state(cls, concepts: int, tree: Tree) -> "Network":
        edges = (tree[name] for name in cls._fields)
        return cls(*(_graph(e["pairs"][:, 0], e["pairs"][:, 1], e["weights"], concepts) for e in edges))


def pair_counts(tags: np.ndarray | csr_array) -> csr_array:
    """Return the graph that counts the rows of ``tags`` (bool [n, V]) that contain both concepts."""
    first, second, both, alone = _count(tags)
    return _graph(first, second, both, len(alone))


def ala(tags: np.ndarray | csr_array) -> Measure:
    """Return automatic local analysis (ALA): the Jaccard index of each pair of concepts in ``tags`` (bool [n, V])."""
    first, second, both, alone = _count(tags)
    return Measure(_graph(first, second, both / (alone[first] + alone[second] - both), len(alone)), alone > 0)


def ntd(concepts: Sequence[str], tag_corpus: Iterable[Sequence[str]]) -> Measure:
    """Return ``exp(-d)`` for the normalised tag distance (NTD) ``d``, counted in photos' tag lists."""
    return _normalised_distance(find_in_tag_lists(concepts, tag_corpus))


def ngd(concepts: Sequence[str], text_corpus: Iterable[str]) -> Measure:
    """Return ``exp(-d)`` for the normalised Google distance (NGD) ``d``, counted in text documents."""
    return _normalised_distance(find_in_texts(concepts, text_corpus))


def mix(ngd: Measure | None, ntd: Measure | None, ala: Measure, eta: Eta) -> csr_array:
    """Return the graph of each pair's ``eta``-weighted mean similarity over the sources that contain both concepts.

    The NGD and NTD similarities are first mapped by quantile onto those of ALA, because they lie in a narrow band that
    would drown ALA's contrast.
    """
    concepts = len(ala.known)
    sources = [(weight, source) for weight, source in zip(eta, (ngd, ntd, ala), strict=True) if source and weight]
    total = csr_array((concepts, concepts))
    for weight, source in sources:
        total += weight * (source.weights if source is ala else _by_quantile(source.weights, ala.weights))
    edges = triu(total, 1, format="coo")
    weight_sums = sum(weight * (source.known[edges.row] & source.known[edges.col]) for weight, source in sources)
    return _graph(edges.row, edges.col, edges.data / weight_sums, concepts)


def _normalised_distance(occurrences: csr_array) -> Measure:
    """Return ``exp(-d)`` for the normalised Google distance ``d`` in ``occurrences`` (bool [documents, V])."""
    first, second, both, alone = _count(occurrences)
    commoner, rarer = np.maximum(alone[first], alone[second]), np.minimum(alone[first], alone[second])
    # Two concepts that are in every document give 0 / 0; they always occur together, so the distance is 0.
    distance = np.log(commoner / both) / np.maximum(np.log(occurrences.shape[0] / rarer), 1e-12)
    return Measure(_graph(first, second, np.exp(-distance), len(alone)), alone > 0)


def _by_quantile(graph: csr_array, reference: csr_array) -> csr_array:
    """Replace each weight with the reference's weight at the same quantile.

    Equal weights stay equal. A reference without edges changes nothing.
    """
    if not reference.nnz:
        return graph
    _, value, counts = np.unique(graph.data, return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / graph.nnz
    mapped = np.interp(quantiles * reference.nnz - 0.5, np.arange(reference.nnz), np.sort(reference.data))
    return csr_array((mapped[value], graph.indices, graph.indptr), shape=graph.shape)


def _count(occurrences: np.ndarray | csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of co-occurring pairs (first < second), their counts, and each concept's count [V]."""
    occurrences = csr_array(occurrences).astype(np.int64)
    together = occurrences.T @ occurrences
    pairs = triu(together, 1, format="coo")
    return pairs.row, pairs.col, pairs.data, together.diagonal()


def _graph(first: np.ndarray, second: np.ndarray, weights: np.ndarray, concepts: int) -> csr_array:
    """Return the symmetric graph with the given edges, each of which is listed once."""
    upper = csr_array((weights.astype(np.float32), (first, second)), shape=(concepts, concepts))
    return upper + upper.T


def _edge_list(graph: csr_array) -> Tree:
    edges = triu(graph, 1, format="coo")
    return {"pairs": np.stack([edges.row, edges.col], axis=1).astype(np.int32), "weights": edges.data}
