"""Graphical models of context, which refine calibrated scores [n, V] with bool training ``tags`` [m, V]."""

import networkx as nx
import numpy as np
from scipy.special import expit, logit, rel_entr
from sklearn.linear_model import LogisticRegression


def pairwise_crf(held_out: np.ndarray, tags: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the mean-field marginals of a fully connected CRF, fitted by pseudo-likelihood on held-out scores."""
    count = tags.shape[1]
    slopes, biases, links = np.ones(count), np.zeros(count), np.zeros((count, count))
    for concept in np.flatnonzero(tags.any(0) & ~tags.all(0)):
        inputs = tags.astype(float)
        inputs[:, concept] = _logit(held_out[:, concept])
        fitted = LogisticRegression(C=0.3, max_iter=500).fit(inputs, tags[:, concept])
        links[concept], biases[concept], slopes[concept] = (
            fitted.coef_[0],
            fitted.intercept_[0],
            fitted.coef_[0, concept],
        )
    np.fill_diagonal(links, 0)
    beliefs = scores
    for _ in range(30):
        beliefs = (beliefs + expit(slopes * _logit(scores) + biases + beliefs @ (links + links.T) / 2)) / 2
    return beliefs


def chow_liu(tags: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the exact marginals on the Chow-Liu tree, which the paper calls Context (Choi et al.)."""
    sides = np.stack([~tags, tags]).astype(float)
    joint = (np.einsum("ani,bnj->ijab", sides, sides) + 0.25) / (len(tags) + 1)
    single = joint[:, 0].sum(2)
    independent = single[:, None, :, None] * single[None, :, None, :]
    information = rel_entr(joint, independent).sum((2, 3)) + 1e-9
    edges = list(nx.bfs_edges(nx.maximum_spanning_tree(nx.from_numpy_array(information)), 0))
    # A score is already a posterior, so it serves as a node's whole potential, and edges hold only dependence.
    beliefs, upward = np.stack([1 - scores.T, scores.T], 2).astype(float).clip(1e-9), {}
    for parent, child in reversed(edges):
        upward[child] = beliefs[child] @ (joint / independent)[child, parent]
        beliefs[parent] *= upward[child]
    for parent, child in edges:
        beliefs[child] *= beliefs[parent] / upward[child] @ (joint / independent)[parent, child]
    return (beliefs[..., 1] / beliefs.sum(2)).T


def _logit(scores: np.ndarray) -> np.ndarray:
    return logit(scores.astype(float).clip(1e-6, 1 - 1e-6))
