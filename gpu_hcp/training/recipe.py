"""Which kind of model is to be trained."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

from gpu_hcp.core.errors import UsageError

GROUNDS = ("network", "text", "flat", "auto")


class Recipe(NamedTuple):
    """As the options of ``train``. What is None, validation chooses."""

    method: str
    features: str
    refine: str | None = None
    alpha: float | None = None
    eta: Sequence[float] | None = None
    ground: str = "auto"

    def checked(self, has_text: bool, has_tags: bool, has_labels: bool) -> "Recipe":
        """The flags tell which of the network's sources there are. An ``alpha`` asks for the walk."""
        if self.ground not in GROUNDS:
            raise UsageError(f"unknown ground distance {self.ground!r}: use {', '.join(GROUNDS)}")
        if self.alpha is not None and not (isinstance(self.alpha, Real) and 0 <= self.alpha < 1):
            raise UsageError(f"alpha must be from 0 to below 1, not {self.alpha!r}")
        sources = has_text, has_tags, has_labels
        if not any(sources) and (self.alpha is not None or self.eta is not None or self.ground == "network"):
            raise UsageError("--alpha, --eta and --ground-distance network need a network. Give LABELS or a corpus")
        eta = None if self.eta is None else _shares(self.eta)
        if eta and not any(share and there for share, there in zip(eta, sources, strict=True)):
            raise UsageError("eta gives no share to a source that is there: --text-corpus, --tag-corpus or LABELS")
        return self._replace(eta=eta, refine=self.refine or (None if self.alpha is None else "walk"))


def _shares(eta: Sequence[float] | str) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        shares = tuple(map(float, eta.split(",") if isinstance(eta, str) else eta))
        if len(shares) == 3 and all(share >= 0 for share in shares) and 0 < sum(shares) < float("inf"):
            return tuple(share / sum(shares) for share in shares)
    raise UsageError(f"eta is {eta!r}. Give the shares of NGD, NTD and ALA, from 0 up and not all 0, as in 1,1,1")
