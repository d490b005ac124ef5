"""Writes the hierarchy of concept patterns as a directed graph, for Gephi, yEd, Cytoscape or networkx."""

import networkx as nx

from gpu_hcp.core.files import StrPath, replacing
from gpu_hcp.core.text import NOT_XML
from gpu_hcp.papers.feng_bhanu.context import Context
from gpu_hcp.papers.feng_bhanu.context.patterns import FIRST_PATTERN_LEVEL

NAMING_CONCEPTS = 3


def pattern_name(concepts: list[str]) -> str:
    """Name a pattern after its first few ``concepts``, which are its most frequent ones."""
    return ", ".join(concepts[:NAMING_CONCEPTS])


def write_graphml(path: StrPath, context: Context) -> None:
    """Write the graph, whose edges lead from the root through the patterns to the concepts.

    An edge from a node's second parent has the attribute ``shared``.
    """
    graph = nx.DiGraph()
    concepts = list(map(_escaped, context.concepts))
    below = [f"concept:{concept}" for concept in concepts]
    for node, concept, frequency in zip(below, concepts, context.frequency.tolist(), strict=True):
        graph.add_node(node, kind="concept", label=concept, level=1, frequency=frequency)
    for row in context.patterns():
        node, label = f"pattern:{row['level']}:{row['pattern']}", _escaped(pattern_name(row["concepts"]))
        graph.add_node(node, kind="pattern", label=label, level=row["level"], concepts=len(row["concepts"]))
    for number, level in enumerate(context.hierarchy.levels, FIRST_PATTERN_LEVEL):
        above = [f"pattern:{number}:{pattern}" for pattern in range(level.primary.max() + 1)]
        graph.add_edges_from(((above[p], below[n]) for n, p in enumerate(level.primary)), shared=False)
        graph.add_edges_from(((above[p], below[n]) for n, p in level.shared), shared=True)
        below = above
    graph.add_node("root", kind="root", label="all concepts", level=context.hierarchy.height)
    graph.add_edges_from((("root", node) for node in below), shared=False)
    with replacing(path) as stream:
        nx.write_graphml(graph, stream)


def _escaped(name: str) -> str:
    """Escape the characters that XML cannot hold, which a stored model's names may have.

    The result is a plain ``str``, since networkx accepts no subclass of it.
    """
    return NOT_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", str(name))
