"""The ground distances that Feng and Bhanu compare with. Each is [V, V], with a mean of 1 off the diagonal."""

import os
from pathlib import Path

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import shortest_path

WORDNET = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))


def latent_tree(tags: np.ndarray) -> np.ndarray:
    """Return SSG's distances: path lengths in a latent tree, built by neighbour joining on information distances."""
    count = tags.shape[1]
    with np.errstate(invalid="ignore"):
        distances = -np.log(np.nan_to_num(np.corrcoef(tags.T)).clip(0.01, 1))
    np.fill_diagonal(distances, 0)
    tree, nodes = nx.Graph(), list(range(count))
    for hidden in range(count, 2 * count - 2):
        totals = distances.sum(1) / (len(nodes) - 2)
        criterion = distances - totals - totals[:, None] + np.diag(np.full(len(nodes), np.inf))
        i, j = np.unravel_index(criterion.argmin(), criterion.shape)
        for near, far in ((i, j), (j, i)):
            tree.add_edge(nodes[near], hidden, weight=max(1e-3, (distances[i, j] + totals[near] - totals[far]) / 2))
        distances[i] = distances[:, i] = (distances[i] + distances[j] - distances[i, j]) / 2
        distances[i, i], nodes[i] = 0, hidden
        distances = np.delete(np.delete(distances, j, 0), j, 1)
        del nodes[j]
    tree.add_edge(*nodes, weight=max(1e-3, distances[0, 1]))
    return _mean_one(nx.floyd_warshall_numpy(tree, sorted(tree))[:count, :count])


def wordnet(concepts: list[str]) -> np.ndarray:
    """Return HSI's distances: the steps through WordNet's hypernyms between two words' nearest noun senses."""
    parents, senses = {}, {}
    for line in (WORDNET / "data.noun").read_text().splitlines():
        fields = line.partition("|")[0].split()
        parents[fields[0]] = [fields[at + 1] for at, field in enumerate(fields) if field in ("@", "@i")]
    for fields in map(str.split, (WORDNET / "index.noun").read_text().splitlines()):
        if fields[0] in concepts:
            senses[fields[0]] = fields[-int(fields[2]) :]
    graph = nx.DiGraph(parents)
    heights = [nx.multi_source_dijkstra_path_length(graph, senses[concept]) for concept in concepts]
    steps = [[min(a[node] + b[node] for node in a.keys() & b.keys()) + 0.5 for b in heights] for a in heights]
    return _mean_one(shortest_path(np.array(steps)))


def _mean_one(distances: np.ndarray) -> np.ndarray:
    return distances / (distances.sum() / (distances.size - len(distances)))
