"""Builds Feng and Bhanu's co-occurrence network, and its hierarchy of patterns, from a collection's own tags."""

import numpy as np
from scipy.sparse import csr_array

from gpu_hcp.papers.feng_bhanu.context import Context, Eta
from gpu_hcp.papers.feng_bhanu.context.network import Network, ala, pair_counts
from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from gpu_hcp.reporting.photos import Photos

MIN_CONCEPT_PHOTOS, MIN_CONCEPT_SHARE = 3, 0.005
"""Rarer concepts are left out of the network."""
NEIGHBOURS = 5
"""Each concept keeps only this many of its strongest edges. The many weak ones would merge distinct patterns."""


def common_concepts(tags: csr_array) -> np.ndarray:
    """Return the columns of ``tags`` [n, V] that are frequent enough for the network."""
    counts = np.bincount(tags.indices, minlength=tags.shape[1])
    return np.flatnonzero(counts >= max(MIN_CONCEPT_PHOTOS, MIN_CONCEPT_SHARE * tags.shape[0]))


def strongest_edges(tags: csr_array) -> csr_array:
    """Return the symmetric graph of Jaccard indices between the columns of ``tags`` (bool [n, V])."""
    graph = ala(tags).weights
    for edges in np.split(graph.data, graph.indptr[1:-1]):
        edges[np.argsort(-edges, kind="stable")[NEIGHBOURS:]] = 0
    graph.eliminate_zeros()
    return graph.maximum(graph.T).tocsr()


def context_of(photos: Photos) -> Context:
    """Return the network and the patterns of a sample's confident tags. Pairs are counted in all the photos."""
    sample = photos.tags[photos.sample()]
    if not len(common := common_concepts(sample)):
        return Context.without_cooccurrence([])
    tags = sample[:, common] > 0
    network = Network(strongest_edges(tags), pair_counts(photos.tags[:, common] > 0))
    names, frequency = [photos.model.concepts[concept] for concept in common], tags.mean(0).astype(np.float32)
    return Context(names, frequency, Eta(0.0, 0.0, 1.0), network, find_hierarchy(network.similarity))
