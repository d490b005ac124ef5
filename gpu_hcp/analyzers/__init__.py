"""The registry of analyzers, which compute an index's columns other than the model's embeddings and tags."""

from collections.abc import Iterable, Mapping
from pkgutil import resolve_name

import numpy as np

from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.core.arrays import Array

_REGISTERED = (
    "gpu_hcp.analyzers.metadata:METADATA",
    "gpu_hcp.analyzers.sketch:SKETCH",
    "gpu_hcp.analyzers.pixel_statistics:PIXEL_STATISTICS",
    "gpu_hcp.analyzers.quality:QUALITY",
)
ANALYZERS: tuple[Analyzer, ...] = tuple(map(resolve_name, _REGISTERED))
"""The analyzers in the order in which they run, so one may take an earlier one's columns as inputs."""


def analyzed(columns: Mapping[str, Array], analyzers: Iterable[Analyzer], space: str | None) -> dict[str, np.ndarray]:
    """Run the analyzers in order on the host, and return their output and version columns.

    An analyzer is not run if its outputs are among the ``columns`` already, as they are after a CUDA graph has run it.
    ``space`` is the model's embedding space.
    """
    computed: dict[str, np.ndarray] = {}
    for analyzer in analyzers:
        if all(name in columns for name in analyzer.outputs):
            outputs = {name: columns[name] for name in analyzer.outputs}
        else:
            outputs = analyzer.run_on_host({**columns, **computed}, space)
        if outputs:
            computed |= outputs | analyzer.version_of(len(outputs[analyzer.outputs[0]]))
    return computed
