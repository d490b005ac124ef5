"""The distances that search offers, between queries and rows of any kind."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.transport import Ground, Signatures, nearest, signatures_of

METRICS = ("emd", "sinkhorn", "cosine", "fused")
COSINE_WEIGHT = 0.25
"""The fused distance is the EMD plus this times the cosine distance. Chosen on both sets' held-out training photos."""
_CELLS_AT_ONCE = 1 << 25
_CPU_EMBEDDINGS_AT_ONCE = 512  # as float32 they stay in the cache


class Rows(Protocol):
    def __len__(self) -> int: ...

    @property
    def signatures(self) -> Signatures: ...

    def cosine_distances(self, queries: np.ndarray, device: str) -> np.ndarray:
        """float32 [queries, rows], from embeddings [queries, d]."""


@dataclass(frozen=True, eq=False)
class Points:
    """Photos in memory: scores [n, V] and, if the model has them, embeddings [n, d]. Texts have no scores."""

    scores: np.ndarray
    embeddings: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def signatures(self) -> Signatures:
        return signatures_of(self.scores)

    def cosine_distances(self, queries: np.ndarray, device: str) -> np.ndarray:
        assert self.embeddings is not None
        return cosine_distances(queries, self.embeddings, device)


def check_embeddings(metric: str, space: str | None) -> None:
    if metric in ("cosine", "fused") and space is None:
        raise UsageError(
            f"the {metric} distance needs embeddings, which only a linear or zero-shot model on a backbone "
            "gives. Search by --like with --metric emd, or use such a model"
        )


def cosine_distances(queries: np.ndarray, rows: np.ndarray, device: str) -> np.ndarray:
    """One less the cosine. Stored embeddings are rounded, so they are scaled to length 1 again."""
    import torch

    first, second = (torch.from_numpy(part).to(resolve_device(device)) for part in (queries, rows))
    first = torch.nn.functional.normalize(first.float())
    blocks = (block.float() for block in second.split(_CPU_EMBEDDINGS_AT_ONCE if second.is_cpu else len(second)))
    cosines = torch.cat([first @ block.T / block.norm(dim=1) for block in blocks], 1)
    return (1 - cosines).clamp_(min=0).cpu().numpy()


def nearest_by(
    metric: str,
    queries: Points,
    rows: Rows,
    ground: Ground,
    top: int,
    allowed: np.ndarray | None,
    device: str,
) -> tuple[np.ndarray, np.ndarray]:
    """As ``transport.nearest``, for every metric. All are exact."""
    if metric in ("emd", "sinkhorn"):
        return nearest(queries.signatures, rows.signatures, ground, top, metric=metric, device=device, allowed=allowed)
    assert queries.embeddings is not None
    step, parts = max(1, _CELLS_AT_ONCE // len(rows)), []
    for start in range(0, len(queries), step):
        distances = rows.cosine_distances(queries.embeddings[start : start + step], device)
        if metric == "cosine":
            parts.append(_smallest(distances, top, allowed))
        else:
            distances *= COSINE_WEIGHT
            some = queries.signatures[start : start + step]
            parts.append(nearest(some, rows.signatures, ground, top, device=device, allowed=allowed, extra=distances))
    found, distances = map(np.concatenate, zip(*parts, strict=True))
    return found, distances


def _smallest(distances: np.ndarray, top: int, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Ties go to the lower row."""
    rows = np.arange(distances.shape[1]) if allowed is None else np.flatnonzero(allowed)
    found = np.empty((len(distances), min(top, len(rows))), np.int64)
    for best, values in zip(found, distances[:, rows] if len(rows) else [], strict=False):
        close = np.flatnonzero(values <= np.partition(values, len(best) - 1)[len(best) - 1])
        best[:] = rows[close[np.argsort(values[close], kind="stable")[: len(best)]]]
    return found, np.take_along_axis(distances, found, 1).astype(np.float64)
