"""Times the network and hierarchy of 5,800 concepts, against networkx's Louvain on the same graph.

The tag lists are generated, at the size of the paper's largest set (SUN'09: 12,000 photos, 7 labels each). Our time
includes building the network and sharing nodes between patterns, whereas networkx is given the finished graph.
"""

import networkx as nx
import numpy as np

from benchmarks.support.harness import at_least, at_most, finish, race
from gpu_hcp.papers.feng_bhanu.context.distance import path_distances
from gpu_hcp.papers.feng_bhanu.context.network import Network, ala, pair_counts
from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from gpu_hcp.papers.feng_bhanu.context.walk import fold, transitions

CONCEPTS, PHOTOS, TAGS_PER_PHOTO = 5800, 12000, 7
SCENES, SCENES_PER_FAMILY = 200, 10
SEEDS = (0, 1, 2)


def generate_tags(seed: int = 0) -> np.ndarray:
    """Return bool [photos, concepts], drawn by Zipf's law from a photo's scene, its family, or all concepts."""
    random = np.random.default_rng(seed)
    photo = np.repeat(np.arange(PHOTOS), 1 + random.poisson(TAGS_PER_PHOTO - 0.5, PHOTOS))
    scene = random.integers(SCENES, size=PHOTOS)[photo]
    pools = random.choice([SCENES, SCENES // SCENES_PER_FAMILY, 1], len(photo), p=[0.55, 0.25, 0.2])
    rank = ((CONCEPTS // pools + 1) ** random.random(len(photo))).astype(int) - 1
    tags = np.zeros((PHOTOS, CONCEPTS), bool)
    tags[photo, rank * pools + scene % pools] = True
    # As in a real vocabulary, every concept occurs.
    unused = np.flatnonzero(~tags.any(0))
    tags[random.integers(PHOTOS, size=len(unused)), unused] = True
    return tags


def main() -> None:
    tags = generate_tags()
    network = Network(ala(tags).weights, pair_counts(tags))
    graph = nx.from_scipy_sparse_array(network.similarity.astype(np.float64))

    ours, theirs = [], []
    for seed in SEEDS:
        hierarchy = find_hierarchy(network.similarity, seed)
        top = np.arange(CONCEPTS)
        for level in hierarchy.levels:
            top = level.primary[top]
        ours.append(nx.community.modularity(graph, [set(np.flatnonzero(top == p)) for p in np.unique(top)]))
        theirs.append(nx.community.modularity(graph, nx.community.louvain_communities(graph, seed=seed)))

    seconds = race(
        {
            "ours": lambda: find_hierarchy(ala(tags).weights),
            "networkx": lambda: nx.community.louvain_communities(graph, seed=0),
        },
        rounds=3,
    )
    seconds |= race(
        {
            "ground_distance": lambda: path_distances(network.similarity),
            "fold_walk": lambda: fold(transitions(network, hierarchy, "counts", 1), 0.5),
        },
        rounds=1,
    )
    figures = {
        "concepts": CONCEPTS,
        "photos": PHOTOS,
        "tags_per_photo": tags.sum() / PHOTOS,
        "edges": graph.number_of_edges(),
        "patterns_by_level": [members.shape[1] for members in hierarchy.members],
        "modularity_by_seed": {"ours": ours, "networkx": theirs},
        "seconds": seconds,
    }
    targets = [
        at_least("speed over networkx's Louvain", seconds["networkx"]["median"] / seconds["ours"]["median"], 1),
        at_most("modularity below networkx's", np.mean(theirs) - np.mean(ours), 0.01),
    ]
    finish("patterns", figures, targets, peers=("networkx",))


if __name__ == "__main__":
    main()
