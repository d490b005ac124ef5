"""Writes the page that draws the hierarchy of concept patterns as nested boxes."""

from collections.abc import Iterator

import numpy as np

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.graphml import pattern_name
from gpu_hcp.export.records import Record
from gpu_hcp.papers.feng_bhanu.context import Context
from gpu_hcp.papers.feng_bhanu.context.patterns import FIRST_PATTERN_LEVEL
from gpu_hcp.web.pages.render import write_page

COMPANIONS = 20
"""How many co-occurring concepts are listed for each concept."""


def write_patterns(path: StrPath, context: Context, name: str) -> None:
    rows = context.patterns()
    nodes: dict[tuple[int, int], Record] = {
        (r["level"], r["pattern"]): r | {"name": pattern_name(r["concepts"]), "children": []} for r in rows
    }
    tops: list[Record] = []
    for node in nodes.values():
        (tops if node["parent"] is None else nodes[node["level"] + 1, node["parent"]]["children"]).append(node)
    grouped = [node for node in tops if len(node["concepts"]) > 1]
    placed = {concept for node in grouped for concept in node["concepts"]}
    frequency = context.frequency / max(float(context.frequency.max(initial=0)), 1e-9)
    write_page(
        path,
        "patterns.html",
        name=name,
        tops=grouped,
        concepts=[(concept, None) for concept in sorted(context.concepts)],
        companions=list(_companions(context)),
        alone=[concept for concept in context.concepts if concept not in placed],
        weights=dict(zip(context.concepts, (frequency**0.5).tolist(), strict=True)),
        levels=list(enumerate((level.modularity for level in context.hierarchy.levels), FIRST_PATTERN_LEVEL)),
    )


def _companions(context: Context) -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """Yield each concept with those that most photos have with it, and the numbers of those photos.

    A concept that shares no photo gets its nearest neighbours in the network, which a corpus gave, each with 0.
    """
    similarity, counts = context.network
    for row, concept in enumerate(context.concepts):
        graph = counts if counts.indptr[row + 1] > counts.indptr[row] else similarity
        edges = range(*graph.indptr[row : row + 2])
        best = np.array(edges, int)[np.argsort(-graph.data[edges], kind="stable")[:COMPANIONS]]
        photos = graph.data[best].astype(int).tolist() if graph is counts else [0] * len(best)
        yield concept, list(zip((context.concepts[other] for other in graph.indices[best]), photos, strict=True))
