"""The options that say which kind of model to train, and their validation."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

from gpu_hcp.core.errors import UsageError

GROUNDS = ("network", "text", "flat", "auto")


class Recipe(NamedTuple):
    """The options of ``train`` that define a model. Cross-validation chooses those that are None."""

    method: str
    features: str
    refine: str | None = None
    alpha: float | None = None
    eta: Sequence[float] | None = None
    ground: str = "auto"

    def checked(self, has_text: bool, has_tags: bool, has_labels: bool) -> "Recipe":
        """Return the recipe with ``eta`` normalised, or raise UsageError. Giving ``alpha`` implies ``refine="walk"``.

        The flags say which sources the co-occurrence network has: a text corpus, a tag corpus and labels.
        """
        if self.ground not in GROUNDS:
            raise UsageError(f"unknown ground distance {self.ground!r}: use {', '.join(GROUNDS)}")
        if self.alpha is not None and not (isinstance(self.alpha, Real) and 0 <= self.alpha < 1):
            raise UsageError(f"alpha must be from 0 to below 1, not {self.alpha!r}")
        sources = has_text, has_tags, has_labels
        if not any(sources) and (self.alpha is not None or self.eta is not None or self.ground == "network"):
            raise UsageError("--alpha, --eta and --ground-distance network need a network. Give LABELS or a corpus")
        eta = None if self.eta is None else _normalised_eta(self.eta)
        if eta and not any(weight and is_present for weight, is_present in zip(eta, sources, strict=True)):
            raise UsageError("eta gives no share to a source that is there: --text-corpus, --tag-corpus or LABELS")
        return self._replace(eta=eta, refine=self.refine or (None if self.alpha is None else "walk"))


def _normalised_eta(eta: Sequence[float] | str) -> tuple[float, ...]:
    """Parse three non-negative weights, given as numbers or as text with commas, and scale them to sum to 1."""
    with suppress(TypeError, ValueError):
        weights = tuple(map(float, eta.split(",") if isinstance(eta, str) else eta))
        if len(weights) == 3 and all(weight >= 0 for weight in weights) and 0 < sum(weights) < float("inf"):
            return tuple(weight / sum(weights) for weight in weights)
    raise UsageError(f"eta is {eta!r}. Give the shares of NGD, NTD and ALA, from 0 up and not all 0, as in 1,1,1")
