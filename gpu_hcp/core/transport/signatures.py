"""Signatures: an image's best concept scores as a sparse distribution, which is the form that search compares."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.core.transport.checks import as_array, refuse_bad_rows

SIGNATURE_SIZE = 16
_BLOCK_SCORES = 1 << 20
_SUM_ERROR = 2e-6  # float32's rounding error. More would exceed the margin that the lower bounds allow.


@dataclass(frozen=True, eq=False)
class Signatures:
    """Concept ``ids``, int32 [n, 16], and their ``mass``, float32 [n, 16], best first.

    Each row sums to 1, and padding has no mass. Validation results and GPU copies are cached on this object, so never
    change its arrays.
    """

    ids: np.ndarray
    mass: np.ndarray
    _placed: dict[str, tuple] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "ids", np.ascontiguousarray(self.ids, np.int32))
        object.__setattr__(self, "mass", np.ascontiguousarray(self.mass, np.float32))
        if self.ids.shape != self.mass.shape or self.ids.shape[1:] != (SIGNATURE_SIZE,):
            raise InputError(
                f"signatures need ids and mass of shape [n, {SIGNATURE_SIZE}], "
                f"not {self.ids.shape} and {self.mass.shape}"
            )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: int | slice | list[int] | np.ndarray) -> "Signatures":
        return Signatures(np.atleast_2d(self.ids[rows]), np.atleast_2d(self.mass[rows]))

    @cached_property
    def concepts_needed(self) -> int:
        """One more than the highest id. A negative id counts as a huge one, which no vocabulary covers."""
        return int(self.ids.view(np.uint32).max(initial=0)) + 1

    @cached_property
    def unusable(self) -> np.ndarray:
        """The numbers of the rows that are not distributions, such as empty ones."""
        with np.errstate(invalid="ignore", over="ignore"):
            good = np.abs(np.einsum("nk->n", self.mass) - 1) < _SUM_ERROR
        if not self.mass.min(initial=0) >= 0:
            good &= self.mass.min(axis=1) >= 0
        return np.flatnonzero(~good)

    def placed_on(self, device: str) -> tuple:
        """Return the arrays in the layout of the scan kernel on ``device``. They are cached with this object."""
        if device not in self._placed:
            self._placed[device] = load_kernel("bounds", "place", device)(self.ids, self.mass)
        return self._placed[device]


def signatures_of(scores: ArrayLike) -> Signatures:
    """Return the 16 best of each row of ``scores`` [n, V], scaled to sum 1. Ties go to the lower concept id."""
    scores = as_array("scores", scores)
    refuse_bad_rows("scores", scores)
    kept, step = min(scores.shape[1], SIGNATURE_SIZE), max(1, _BLOCK_SCORES // scores.shape[1])
    ids = np.empty((len(scores), kept), np.int32)
    for start in range(0, len(scores), step):
        ids[start : start + step] = _best_ids(scores[start : start + step], kept)
    return signatures_of_best(ids, np.take_along_axis(scores, ids, axis=1))


def signatures_of_best(ids: np.ndarray, scores: np.ndarray) -> Signatures:
    """Build signatures from up to 16 concept ids a row and their scores, best first. A row of zeros stays zero."""
    if scores.dtype != np.float32:  # Scale first, so that the sum cannot overflow.
        scores = scores / np.where(scores[:, :1] > 0, scores[:, :1], 1)
    totals = np.einsum("nk->n", scores, dtype=np.float64)[:, None]
    full, mass = (np.zeros((len(ids), SIGNATURE_SIZE), kind) for kind in (np.int32, np.float32))
    full[:, : ids.shape[1]] = ids
    np.divide(scores, np.where(totals > 0, totals, 1), out=mass[:, : ids.shape[1]], casting="same_kind")
    return Signatures(full, mass)


def _best_ids(scores: np.ndarray, kept: int) -> np.ndarray:
    """Return the first ``kept`` columns of a stable descending argsort, without sorting the rest."""
    threshold = np.partition(scores, -kept, axis=1)[:, -kept, None]
    chosen = scores >= threshold
    crowded = np.flatnonzero(chosen.sum(axis=1) > kept)
    better, tied = scores[crowded] > threshold[crowded], scores[crowded] == threshold[crowded]
    free_places = kept - better.sum(axis=1, keepdims=True)
    chosen[crowded] = better | (tied & (tied.cumsum(axis=1) <= free_places))
    ids = (np.flatnonzero(chosen) % scores.shape[1]).reshape(-1, kept)
    order = np.argsort(-np.take_along_axis(scores, ids, axis=1), axis=1, kind="stable")
    return np.take_along_axis(ids, order, axis=1)
