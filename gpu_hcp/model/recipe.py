"""Which kind of model is to be trained."""

from typing import NamedTuple


class Recipe(NamedTuple):
    """As the options of ``train``. With no ``refine``, validation chooses."""

    method: str
    features: str
    refine: str | None = None
