"""A photo's size, date and position.

The decoder reads these while it has the file open, so there is nothing left to compute. Declaring them as an analyzer
gets them filled in for rows that lack them.
"""

import numpy as np

from gpu_hcp.analyzers.analyzer import Analyzer

_COLUMNS = "dimensions", "taken", "position"


def _as_decoded(_pixels: np.ndarray, *columns: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(_COLUMNS, columns, strict=True))


METADATA = Analyzer("metadata", inputs=("pixels", *_COLUMNS), outputs=_COLUMNS, compute=_as_decoded)
